"""The mapping that `Model.params` gives."""

from collections.abc import Iterable
from typing import Any, NoReturn, Self

import jax

from npu_emu.errors import NpuEmuError


@jax.tree_util.register_pytree_with_keys_class
class Params(dict[str, Any]):
    """A dict of weights that refuses changes, since the model would not follow them."""

    def _refuse(self, *arguments: Any, **named: Any) -> NoReturn:
        raise NpuEmuError(
            "params cannot be changed in place; give a new mapping to model.apply, "
            "such as model.params | {name: array}"
        )

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        names = tuple(sorted(self))  # As JAX orders a plain dict.
        return [(jax.tree_util.DictKey(name), self[name]) for name in names], names

    def tree_flatten(self) -> tuple[list[Any], tuple[str, ...]]:
        names = tuple(sorted(self))
        return [self[name] for name in names], names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], arrays: Iterable[Any]) -> Self:
        return cls(zip(names, arrays))

"""An array in device order, together with its description."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from npu_emu._base.frozen import set_fields
from npu_emu._base.jax_internals import tuned_jit
from npu_emu.errors import NpuEmuError, require
from npu_emu.layout.desc import TensorDesc
from npu_emu.layout.formats import Format, as_format
from npu_emu.target.numerics.dtypes import held_as, scope_for


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False)
class Tensor:
    """A `Tensor` is an array in device order, with its description. It is a pytree with one leaf.

    Attributes:
        data: the leaf, whose shape is `desc.shape`.
        desc: the description, which is static under JAX's transformations.
    """

    data: Array
    desc: TensorDesc

    def __post_init__(self) -> None:
        data, desc = self.data, self.desc
        if not hasattr(data, "dtype") or not isinstance(desc, TensorDesc):
            raise NpuEmuError("a Tensor takes an array in device order and a TensorDesc")
        if data.shape != desc.shape or data.dtype not in (desc.dtype, held_as(desc.dtype)):
            raise NpuEmuError(
                f"{desc} needs device data {desc.dtype}{list(desc.shape)}, "
                f"not {data.dtype}{list(data.shape)}; pack() lays out an origin array"
            )

    def __repr__(self) -> str:
        return f"Tensor({self.desc})"

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise NpuEmuError(
            f"{self} is not an array: layout.unpack(tensor) gives its origin array, "
            "and tensor.data its device array"
        )

    def _repr_html_(self) -> str:
        return self.desc._repr_html_()

    @classmethod
    def like(cls, desc: TensorDesc, data: Array) -> Self:
        """Wrap `data`, whatever its dtype, as a Tensor in the layout of `desc`."""
        return cls(data, desc if data.dtype == desc.dtype else desc.replace(dtype=data.dtype))

    def tree_flatten(self) -> tuple[tuple[Array], TensorDesc]:
        """Split it for JAX into its one leaf and its static description."""
        return (self.data,), self.desc

    @classmethod
    def tree_unflatten(cls, desc: TensorDesc, leaves: tuple[Array]) -> Self:
        """Join a description and a leaf again."""
        # Transformations put batched arrays and placeholders here, so nothing is validated.
        tensor = object.__new__(cls)
        set_fields(tensor, data=leaves[0], desc=desc)
        return tensor


def as_tensor(x: Any) -> Tensor:
    """A Tensor as it is; an array as ND. Python numbers take JAX's default dtypes."""
    if isinstance(x, Tensor):
        return x
    if not isinstance(x, np.ndarray | Array):
        try:
            x = np.asarray(x) if isinstance(x, np.generic) else jnp.asarray(x)
        except (TypeError, ValueError, OverflowError) as error:
            raise NpuEmuError(f"expected an array or a Tensor: {error}") from None
    desc = TensorDesc(x.shape, x.dtype)
    return Tensor(x if x.dtype == desc.dtype else x.astype(desc.dtype), desc)


def abstract_tensor(desc: TensorDesc) -> Tensor:
    """A Tensor with no data, for `jax.eval_shape`."""
    return Tensor(jax.ShapeDtypeStruct(desc.shape, desc.dtype), desc)  # type: ignore[arg-type]


def pack(
    x: ArrayLike | Tensor,
    format: Format | str,
    origin_format: Format | str | None = None,
    c0: int | None = None,
    groups: int = 1,
    reshape_type: str = "",
) -> Tensor:
    """Lay the origin array `x` out in `format`, with zeros in the padding.

    `origin_format` names the axes of `x`. By default that is ND for a matrix, NCDHW for
    rank 5 and NCHW otherwise. The other arguments are those of `TensorDesc`.

    Examples:
        20 channels take two blocks of 16 lanes.

        >>> import numpy as np
        >>> from npu_emu import layout
        >>> layout.pack(np.ones((1, 20, 2, 3), np.float16), "NC1HWC0").data.shape
        (1, 2, 2, 3, 16)
    """
    require(not isinstance(x, Tensor), "pack takes an array; ops.TransData converts a Tensor")
    source, format = as_tensor(x), as_format(format)
    if origin_format is None:
        origin_format = usual_origin(format, source.desc.rank)
    desc = TensorDesc(
        source.desc.origin_shape, source.desc.dtype, origin_format, format, c0, groups, reshape_type
    )
    with scope_for(source):
        return relayout(source, desc)


def unpack(tensor: Tensor) -> Array:
    """Give the origin array of `tensor`. What the padding holds is ignored.

    Examples:
        >>> import numpy as np
        >>> from npu_emu import layout
        >>> layout.unpack(layout.pack(np.float16([[1, 2], [3, 4]]), "FRACTAL_NZ")).tolist()
        [[1.0, 2.0], [3.0, 4.0]]
    """
    require(isinstance(tensor, Tensor), f"unpack takes a Tensor, not {type(tensor).__name__}")
    require(
        tensor.data.shape == tensor.desc.shape,
        f"{tensor} holds data of shape {tensor.data.shape}; unpack a batched one under jax.vmap",
    )
    with scope_for(tensor):
        return relayout(tensor, tensor.desc.plain()).data


def to_numpy(tensor: Tensor) -> np.ndarray:
    """The origin array, unpacked by NumPy, which compiles nothing."""
    return np.asarray(tensor.desc.blocking.unpack(np.asarray(tensor.data)))


@partial(tuned_jit, static_argnums=(1,))
def relayout(tensor: Tensor, desc: TensorDesc) -> Tensor:
    """The same elements in the layout of `desc`. The dtype stays."""
    data = desc.blocking.pack(tensor.desc.blocking.unpack(tensor.data))
    return Tensor(data, desc.replace(dtype=tensor.desc.dtype))


def usual_origin(format: Format, rank: int) -> Format:
    if format in (Format.ND, Format.FRACTAL_NZ, Format.FRACTAL_ZZ):
        return Format.ND
    if format is Format.FRACTAL_Z and rank == 2:
        return Format.ND
    return Format.NCDHW if rank == 5 else Format.NCHW

"""Primitives with derivatives of their own, or that steer XLA's fusion and schedule."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

T = TypeVar("T")


def linear_cast(
    name: str, forward: Callable[..., Any], transpose: Callable[..., Any]
) -> Callable[..., Any]:
    """A cast of tangents that JAX takes to be linear, and that has a transpose of its own.

    The result, `forward` and `transpose` are all called as `f(x, source=dtype, target=dtype)`.
    A `custom_vjp` could state the transpose too, but would rule out `jax.jvp`.
    """
    primitive = Primitive(name)
    primitive.def_impl(forward)
    primitive.def_abstract_eval(lambda x, source, target: x.update(dtype=target, weak_type=False))
    mlir.register_lowering(primitive, mlir.lower_fun(forward, multiple_results=False))
    batching.defvectorized(primitive)
    ad.deflinear2(primitive, lambda cotangent, _, **dtypes: [transpose(cotangent, **dtypes)])
    return primitive.bind


def after(x: Array, anchor: Array) -> Array:
    """`x`, but what is computed from it is scheduled only once the float array `anchor` exists.

    An optimization barrier would do, but jax 0.10 drops those on a CPU.
    """
    return _AFTER.bind(x, anchor[(0,) * anchor.ndim])


def _after_impl(x: Array, anchor: Array) -> Array:
    return jnp.where(anchor > np.inf, jnp.zeros_like(x), x)


def _after_batch(operands: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int | None]:
    """A batch of anchors does not make a batch of `x`."""
    x, anchor = operands
    return (after(x, anchor) if anchor.size else x), axes[0]


def _after_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Any]:
    return _AFTER.bind(*primals), tangents[0]


_AFTER = Primitive("after")
_AFTER.def_impl(lambda x, anchor: x)
_AFTER.def_abstract_eval(lambda x, anchor: x)
mlir.register_lowering(_AFTER, mlir.lower_fun(_after_impl, multiple_results=False))
ad.primitive_jvps[_AFTER] = _after_jvp
batching.primitive_batchers[_AFTER] = _after_batch


def never_inlined(function: Callable[..., T]) -> Callable[..., T]:
    """`jax.jit(function)`, as a call that XLA keeps. Nothing fuses across it."""
    jitted = jax.jit(function)

    def call(*arguments: Any) -> T:
        with set_xla_metadata(inlineable="false"):
            return jitted(*arguments)

    return call


def materialised(x: Array) -> Array:
    """`x`, written to memory, as is its cotangent. XLA would compute it again for each reader."""
    return _MATERIALISED.bind(x)


_MATERIALISED = Primitive("materialised")
_MATERIALISED.def_impl(lambda x: x)
_MATERIALISED.def_abstract_eval(lambda x: x)
mlir.register_lowering(_MATERIALISED, mlir.lower_fun(lax.optimization_barrier, False))
# On a CPU, jax 0.10 drops barriers before it fuses.
mlir.register_lowering(_MATERIALISED, mlir.lower_fun(never_inlined(jnp.copy), False), "cpu")
ad.deflinear(_MATERIALISED, lambda cotangent: [materialised(cotangent)])
batching.defvectorized(_MATERIALISED)


class LinearFunction(NamedTuple):
    """`apply(x, *parameters)` is linear in x, and gives an array of `shape` in x's dtype."""

    apply: Callable[..., Array]
    shape: tuple[int, ...]


def linear_map(
    forward: LinearFunction, transpose: LinearFunction, x: Array, parameters: Any
) -> Array:
    """`forward.apply(x, parameters)`, whose cotangent is `transpose.apply(dy, parameters)`.

    `parameters` is a pytree of arrays, which get no gradient. JAX cannot itself transpose a loop
    whose length depends on data, and its `linear_call` has no rule for `jax.vmap`.
    """
    leaves, tree = jax.tree.flatten(parameters)

    def on_leaves(function: LinearFunction) -> LinearFunction:
        return function._replace(
            apply=lambda x, *leaves: function.apply(x, jax.tree.unflatten(tree, leaves))
        )

    return LINEAR_MAP.bind(x, *leaves, pair=(on_leaves(forward), on_leaves(transpose)))


_Pair = tuple[LinearFunction, ...]


def _linear_map_impl(*operands: Array, pair: _Pair) -> Array:
    return pair[0].apply(*operands)


def _linear_map_aval(x: Any, *_: Any, pair: _Pair) -> Any:
    return jax.core.ShapedArray(pair[0].shape, x.dtype)


def _linear_map_jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, pair: _Pair
) -> tuple[Array, Array]:
    tangent = LINEAR_MAP.bind(ad.instantiate_zeros(tangents[0]), *primals[1:], pair=pair)
    return LINEAR_MAP.bind(*primals, pair=pair), tangent


def _linear_map_transpose(
    cotangent: Any, _: Any, *leaves: Array, pair: _Pair
) -> list[Array | None]:
    dx = LINEAR_MAP.bind(ad.instantiate_zeros(cotangent), *leaves, pair=pair[::-1])
    return [dx, *(None for _ in leaves)]


def _linear_map_batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, pair: _Pair
) -> tuple[Array, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes) if axis is not None)
    x, axis = operands[0], axes[0]
    x = jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
    batched = tuple(
        LinearFunction(jax.vmap(function.apply, (0, *axes[1:])), (size, *function.shape))
        for function in pair
    )
    return LINEAR_MAP.bind(x, *operands[1:], pair=batched), 0


LINEAR_MAP = Primitive("linear_map")
LINEAR_MAP.def_impl(_linear_map_impl)
LINEAR_MAP.def_abstract_eval(_linear_map_aval)
mlir.register_lowering(LINEAR_MAP, mlir.lower_fun(_linear_map_impl, multiple_results=False))
ad.primitive_jvps[LINEAR_MAP] = _linear_map_jvp
ad.primitive_transposes[LINEAR_MAP] = _linear_map_transpose
batching.primitive_batchers[LINEAR_MAP] = _linear_map_batch

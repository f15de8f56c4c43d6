"""Narrowing and widening casts with a chip's overflow rule, for values and their cotangents."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu._base.jax_internals import linear_cast
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, held_as, is_float

_HALF_TYPES = (FLOAT16, BFLOAT16)


def round_to(x: Array, dtype: np.dtype, saturate: bool) -> Array:
    """Round to nearest even. Saturation turns overflow into the largest value and NaN into 0."""
    dtype = held_as(dtype)
    if x.dtype == dtype:
        return x
    if dtype not in _HALF_TYPES:
        return x.astype(dtype)
    wide = widen(x, saturate) if is_float(x.dtype) else x.astype(FLOAT32)
    return _saturating_cast(wide, wide.dtype, dtype) if saturate else _narrow(wide, dtype)


def widen(x: Array, saturate: bool) -> Array:
    """float32 for any narrower float; the cotangent is rounded back by the same overflow rule."""
    if not is_float(x.dtype) or x.dtype.itemsize >= 4:
        return x
    if saturate and x.dtype in _HALF_TYPES:
        return _saturating_cast(x, x.dtype, FLOAT32)
    return x.astype(FLOAT32)


def to_hf32(x: Array) -> Array:
    """float32's range with 11 stored mantissa bits."""
    return lax.reduce_precision(x, exponent_bits=8, mantissa_bits=11)


def _narrow(x: Array, dtype: np.dtype) -> Array:
    # XLA's GPU compiler may delete a narrowing cast together with the widening that follows.
    if jax.default_backend() != "cpu" and x.dtype == FLOAT32:
        x = snap_to_grid(x, dtype)
    return x.astype(dtype)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def snap_to_grid(x: Array, dtype: np.dtype) -> Array:
    """The float32 values of `x.astype(dtype)`, by arithmetic that no compiler may drop."""
    info = jnp.finfo(dtype)
    normal = lax.reduce_precision(x, info.nexp, info.nmant)
    if dtype == BFLOAT16:
        return normal
    # reduce_precision flushes subnormals, which lie on a fixed grid.
    spacing = float(info.smallest_subnormal)
    return jnp.where(jnp.abs(x) < float(info.tiny), jnp.rint(x / spacing) * spacing, normal)


snap_to_grid.defjvp(lambda dtype, x, tangent: (snap_to_grid(x[0], dtype), tangent[0]))


def clip_to_range(x: Array, dtype: np.dtype) -> Array:
    """`x` within the finite values of `dtype`. NaN stays."""
    largest = float(jnp.finfo(dtype).max)
    high, low = lax.full_like(x, largest), lax.full_like(x, -largest)
    # Each select is one CPU instruction; jnp.clip takes several, to handle NaN and -0.
    below = lax.select(lax.gt(x, high), high, x)
    return lax.select(lax.lt(below, low), low, below)


def _saturate(x: Array, dtype: np.dtype) -> Array:
    return lax.select(lax.ne(x, x), lax.full_like(x, 0), clip_to_range(x, dtype))


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _saturating_cast(x: Array, source: np.dtype, target: np.dtype) -> Array:
    return _narrow(_saturate(x, target), target) if target in _HALF_TYPES else x.astype(target)


def _cast_back(cotangent: Array, source: np.dtype, target: np.dtype) -> Array:
    if source in _HALF_TYPES:
        return _saturating_cast(cotangent, target, source)
    # JAX adds up the cotangents of a shared tensor in IEEE arithmetic, so they may hold inf.
    return _saturate(cotangent.astype(source), target)


_cast_tangent = linear_cast("saturating_cast", _saturating_cast, _cast_back)


@_saturating_cast.defjvp
def _saturating_cast_jvp(
    source: np.dtype, target: np.dtype, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    """Tangents and cotangents saturate like values, and pass where the value has saturated."""
    tangent = _cast_tangent(*tangents, source=source, target=target)
    return _saturating_cast(*primals, source, target), tangent

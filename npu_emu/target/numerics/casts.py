"""The rounding modes that a kernel may choose for a cast, beside the usual nearest even."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.target.numerics.dtypes import FLOAT32, FLOAT64, held_as
from npu_emu.target.numerics.rounding import round_to, widen

CastMode = Literal["rint", "round", "floor", "ceil", "trunc", "odd"]


def round_ties_away(x: Array, dtype: np.dtype, saturate: bool = False) -> Array:
    """Round floats to the nearest value of `dtype`, with ties away from zero, as CAST_ROUND does.

    Overflow and gradients are those of `round_to`.
    """
    return round_by_mode(x, dtype, "round", saturate)


def round_by_mode(x: Array, dtype: np.dtype, mode: CastMode, saturate: bool = False) -> Array:
    """Round floats to the float `dtype`. Overflow and gradients are those of `round_to`."""
    dtype = held_as(dtype)
    if x.dtype == dtype:
        return x
    wide = widen(x, saturate)
    if wide.dtype == FLOAT64 and dtype.itemsize < 4:
        # XLA goes through float32, where rounding to odd keeps all that the second step needs.
        wide = round_by_mode(wide, FLOAT32, "odd")
    if mode != "rint" and dtype.itemsize < wide.dtype.itemsize:
        wide = _steer(wide, dtype, mode)
    return round_to(wide, dtype, saturate)


def round_to_whole(x: Array, mode: CastMode) -> Array:
    """Round floats to whole numbers, in their own dtype."""
    if mode == "round":
        return lax.round(x, lax.RoundingMethod.AWAY_FROM_ZERO)
    if mode == "odd":
        below = jnp.floor(x)
        return jnp.where(below % 2 == 0, jnp.ceil(x), below)
    return {"rint": jnp.rint, "floor": jnp.floor, "ceil": jnp.ceil, "trunc": jnp.trunc}[mode](x)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _steer(x: Array, dtype: np.dtype, mode: CastMode) -> Array:
    """A wide value whose nearest one in `dtype` is what `mode` makes of `x`."""
    if mode == "round":
        # Setting the last bit breaks a tie away from zero, and moves nothing else past one.
        steered = lax.bitcast_convert_type(_bits(x) | 1, x.dtype)
    else:
        nearest = round_to(x, dtype, saturate=False)
        # Bits count magnitudes upwards, and comparing them sees subnormals, which XLA flushes.
        size, rounded_size = _bits(x) << 1, _bits(nearest.astype(x.dtype)) << 1
        inner = jnp.where(rounded_size > size, _bits(nearest) - 1, _bits(nearest))
        outer = jnp.where(rounded_size != size, inner + 1, inner)
        outwards = {
            "floor": jnp.signbit(x),
            "ceil": ~jnp.signbit(x),
            "trunc": jnp.zeros(x.shape, bool),
            "odd": inner & 1 == 0,
        }[mode]
        chosen = jnp.where(outwards, outer, inner)
        steered = lax.bitcast_convert_type(chosen, dtype).astype(x.dtype)
    return jnp.where(jnp.isfinite(x), steered, x)


_steer.defjvp(lambda dtype, mode, x, tangent: (_steer(x[0], dtype, mode), tangent[0]))


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, np.dtype(f"uint{8 * x.dtype.itemsize}"))

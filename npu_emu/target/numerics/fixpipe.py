"""The 64-bit word in which FixPipe, the cube's way out, holds a scale and an offset.

Bits 13 to 31 are those of the float32 scale, bits 37 to 45 hold the offset, and bit 46 is set.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.target.numerics.dtypes import FLOAT32

_SCALE_MASK = np.uint32(0xFFFFE000)
_OFFSET_SHIFT, _OFFSET_MASK, _OFFSET_SIGN = 37, 0x1FF, 0x100
_SIGNED_RESULT = 1 << 46


@jax.custom_jvp
def held_scale(scale: Array) -> Array:
    """A float32 without the low 13 bits of its mantissa. Its gradient passes through."""
    return _scale_of(lax.bitcast_convert_type(scale, np.uint32))


held_scale.defjvp(lambda scale, tangent: (held_scale(*scale), tangent[0]))


def held_offset(offset: Array) -> Array:
    """The nearest whole number that 9 bits hold."""
    return jnp.clip(jnp.rint(offset), -_OFFSET_SIGN, _OFFSET_SIGN - 1)


def pack_scale(scale: Array, offset: Array) -> np.ndarray:
    """The uint64 words for float32 scales and offsets, on the host, which always has 64 bits."""
    low = np.asarray(held_scale(scale)).view(np.uint32).astype(np.int64)
    high = np.asarray(held_offset(offset)).astype(np.int64) & _OFFSET_MASK
    return np.asarray(_SIGNED_RESULT | high << _OFFSET_SHIFT | low, np.uint64)


def unpack_scale(words: Array) -> tuple[Array, Array]:
    """The float32 scales and offsets that 64-bit `words` hold."""
    field = ((words >> _OFFSET_SHIFT) & _OFFSET_MASK).astype(np.int32)
    offset = (field ^ _OFFSET_SIGN) - _OFFSET_SIGN
    return _scale_of(words.astype(np.uint32)), offset.astype(FLOAT32)


def _scale_of(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits & _SCALE_MASK, FLOAT32)

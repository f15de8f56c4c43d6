"""Conversions that work on the bits of a number."""

from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import Array, lax

from npu_emu._base.frozen import set_fields
from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.broadcasting import Elementwise
from npu_emu.ops.core.operands import Descs, Signature
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import as_dtype, bit_width, held_as

RoundMode = Literal["up", "down", "nearest"]

_MANTISSA_BITS = 23
_CARRIES = {"up": (1 << _MANTISSA_BITS) - 1, "down": 0, "nearest": 1 << _MANTISSA_BITS - 1}
_NAN_CODE = 255
# The lowest code stands for 2^-127, which is subnormal in float32 and has these bits.
_SMALLEST = 1 << _MANTISSA_BITS - 1
_FIRST_ROUNDED_UP = {"up": _SMALLEST + 1, "down": 2 * _SMALLEST, "nearest": 3 * _SMALLEST // 2}


@dataclass(frozen=True)
class Bitcast(Elementwise):
    """The bits of x, read as `type`, which has the same width. No precision mode changes them."""

    type: Any

    moves_data = True
    no_gradient = (0,)

    def validate(self) -> None:
        set_fields(self, type=as_dtype(self.type))

    def signature(self, inputs: Descs, numerics: Numerics, **_: Any) -> Signature:
        return self.infer(*inputs)

    def result_dtype(self, x: TensorDesc) -> None:
        return None

    def compute(self, x: Array) -> Array:
        require(bit_width(x.dtype) == bit_width(self.type), f"{self.type} has another width")
        return x.view(held_as(self.type))


@dataclass(frozen=True)
class CastToExponent(Elementwise):
    """|x| as a power of two, in float8_e8m0. Out of range, it clamps if `saturate`, or is NaN."""

    round_mode: RoundMode = "up"
    saturate: bool = True

    converts = True
    no_gradient = (0,)

    def result_dtype(self, x: TensorDesc) -> None:
        return None

    def compute(self, x: Array) -> Array:
        bits = lax.bitcast_convert_type(jnp.abs(x.astype(np.float32)), np.uint32)
        code = (bits + _CARRIES[self.round_mode]) >> _MANTISSA_BITS
        code = jnp.where(bits < _FIRST_ROUNDED_UP[self.round_mode], 0, code)
        if self.saturate:
            code = jnp.where(jnp.isnan(x), _NAN_CODE, jnp.minimum(code, _NAN_CODE - 1))
        else:
            code = jnp.where(bits < _SMALLEST, _NAN_CODE, jnp.minimum(code, _NAN_CODE))
        return lax.bitcast_convert_type(code.astype(np.uint8), ml_dtypes.float8_e8m0fnu)

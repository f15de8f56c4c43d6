"""Cast, CastLike and BitCast."""

from typing import Any

import ml_dtypes
import numpy as np

from npu_emu.compiler.graph import Value
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.onnx_io.tensors import onnx_dtype
from npu_emu.frontend.registry import parser
from npu_emu.layout import TensorDesc
from npu_emu.ops import Cast, Op
from npu_emu.ops.elementwise.bits import Bitcast, CastToExponent, RoundMode
from npu_emu.target.numerics.dtypes import bit_width, is_float


def converted(node: Emitter, x: Value, dtype: Any) -> Value:
    return x if x.dtype == dtype else node.emit(Cast(dtype), x)


def clips(dtype: np.dtype, saturate: bool) -> bool:
    """`saturate` is for 8-bit floats. Narrower ones have no inf or NaN, and always clamp."""
    return is_float(dtype) and (bit_width(dtype) < 8 or (saturate and bit_width(dtype) == 8))


@parser("Cast")
def cast(
    node: Emitter, x: Value, *, to: int, saturate: bool = True, round_mode: RoundMode = "up"
) -> Value:
    like = TensorDesc((), onnx_dtype(to))
    return cast_like(node, x, like, saturate=saturate, round_mode=round_mode)


@parser("CastLike")
def cast_like(
    node: Emitter,
    x: Value,
    target_type: TensorDesc,
    *,
    saturate: bool = True,
    round_mode: RoundMode = "up",
) -> Value:
    dtype = target_type.dtype
    if dtype == x.dtype:
        return x
    if dtype == ml_dtypes.float8_e8m0fnu:
        return node.emit(CastToExponent(round_mode, saturate), x)
    return node.emit(Cast(dtype, clips(dtype, saturate)), x)


@parser("BitCast")
def bit_cast(*, to: int) -> Op:
    return Bitcast(onnx_dtype(to))

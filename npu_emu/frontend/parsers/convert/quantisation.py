"""Quantised nodes."""

import numpy as np

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.onnx_io.tensors import onnx_dtype
from npu_emu.frontend.parsers.convert.casts import clips, converted
from npu_emu.frontend.parsers.cube.conv import kernel_of
from npu_emu.frontend.parsers.cube.matmul import product
from npu_emu.frontend.parsers.tensor.movement import reshaped
from npu_emu.frontend.parsers.windows import AutoPad, device_attributes, onnx_window
from npu_emu.frontend.registry import parser
from npu_emu.frontend.schema import Ints
from npu_emu.layout.blocking import ceil_div
from npu_emu.ops.convert.quantisation import (
    AscendRequant,
    Dequantize,
    DynamicQuantizeLinear,
    Quantize,
)
from npu_emu.ops.core.lanes import normal_axis
from npu_emu.ops.cube.int8 import QuantBatchMatmul, QuantConv2D
from npu_emu.ops.extras.gguf import DequantizePacked
from npu_emu.ops.tensor.indexing import GatherV2
from npu_emu.target.numerics.dtypes import FLOAT32

parser("DynamicQuantizeLinear")(DynamicQuantizeLinear)


@parser("QuantizeLinear")
def quantize_linear(
    node: Emitter,
    x: Value,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Value:
    implied = y_zero_point.dtype if y_zero_point else np.dtype(np.uint8)
    dtype = onnx_dtype(output_dtype) if output_dtype else implied
    require(not y_zero_point or dtype == implied, f"its zero point is {implied}, not {dtype}")
    op = Quantize(dtype, clips(dtype, saturate), onnx_dtype(precision) if precision else FLOAT32)
    factors = (v and _against(node, v, x, axis, block_size) for v in (y_scale, y_zero_point))
    return node.emit(op, x, *factors)


@parser("DequantizeLinear")
def dequantize_linear(
    node: Emitter,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    op = Dequantize(onnx_dtype(output_dtype) if output_dtype else x_scale.dtype)
    factors = (v and _against(node, v, x, axis, block_size) for v in (x_scale, x_zero_point))
    return node.emit(op, x, *factors)


@parser("DequantizePacked")
def dequantize_packed(
    node: Emitter, x: Value, *, format: str, shape: Ints, output_dtype: int = 1
) -> Value:
    y = node.emit(DequantizePacked(format.removeprefix("gguf:"), shape), x)
    return converted(node, y, onnx_dtype(output_dtype))


@parser("MatMulInteger")
def matmul_integer(
    node: Emitter,
    a: Value,
    b: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
) -> Value:
    by_row = a_zero_point and _by_row(node, a_zero_point, a)
    return product(node, QuantBatchMatmul(), a, b, by_row, b_zero_point)


@parser("QLinearMatMul")
def qlinear_matmul(
    node: Emitter,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    sums = matmul_integer(node, a, b, a_zero_point, b_zero_point)
    factors = (_by_row(node, a_scale, a), b_scale, y_scale, y_zero_point)
    scalars = (reshaped(node, v, ()) if v.desc.size == 1 else v for v in factors)
    return node.emit(AscendRequant(y_zero_point.dtype), sums, *scalars)


@parser("ConvInteger")
def conv_integer(
    node: Emitter,
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = onnx_window(x.shape, kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    op = QuantConv2D(groups=group, **device_attributes(window))
    return node.emit(op, x, w, None, x_zero_point, w_zero_point)


@parser("QLinearConv")
def qlinear_conv(
    node: Emitter,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = onnx_window(x.shape, kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    op = QuantConv2D(groups=group, **device_attributes(window))
    sums = node.emit(op, x, w, bias, x_zero_point, w_zero_point)
    factors = (_against(node, v, sums, 1) for v in (x_scale, w_scale, y_scale, y_zero_point))
    return node.emit(AscendRequant(y_zero_point.dtype), sums, *factors)


def _against(node: Emitter, factor: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point for the tensor, an axis or blocks, made to broadcast against x."""
    if factor.desc.size == 1:
        return reshaped(node, factor, ())
    axis = normal_axis(axis, x.rank)
    size, after = x.shape[axis], x.shape[axis + 1 :]
    shape = (*x.shape[:axis], ceil_div(size, block_size), *after) if block_size > 0 else (size,)
    require(
        factor.shape == shape, f"its scale and zero point need shape {shape}, not {factor.shape}"
    )
    if block_size > 0:
        return node.emit(
            GatherV2(axis), factor, node.constant(np.arange(size) // block_size, "int32")
        )
    return reshaped(node, factor, (size, *[1] * len(after)))


def _by_row(node: Emitter, factor: Value, matrix: Value) -> Value:
    """A 1-D scale or zero point has one entry for each row of `matrix`, so it becomes a column."""
    return reshaped(node, factor, (*factor.shape, 1)) if factor.rank == 1 < matrix.rank else factor

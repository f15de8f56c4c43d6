"""Parsers of the pooling nodes, MaxUnpool and Col2Im."""

import math

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.parsers.tensor.movement import reshaped
from npu_emu.frontend.parsers.windows import (
    AutoPad,
    any_window,
    device_attributes,
    onnx_window,
    per_axis,
)
from npu_emu.frontend.registry import parser
from npu_emu.frontend.schema import Ints
from npu_emu.ops import AvgPoolV2, MaxPoolV3, Op, ReduceMax, ReduceMean
from npu_emu.ops.extras.col2im import Col2im
from npu_emu.ops.nn.pooling import LpPool, MaxPoolWithArgmaxV2
from npu_emu.ops.tensor.indexing import ScatterElements
from npu_emu.ops.tensor.movement import BroadcastTo
from npu_emu.ops.tensor.reduction import LpNormV2


@parser("MaxPool")
def max_pool(
    node: Emitter,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: bool = False,
    strides: Ints = (),
) -> Op:
    window = onnx_window(x.shape, kernel_shape, strides, dilations, pads, auto_pad)
    shared = {"ksize": per_axis(kernel_shape), "ceil_mode": ceil_mode, **device_attributes(window)}
    if node.output_count > 1:
        return MaxPoolWithArgmaxV2(column_major=storage_order, **shared)
    return MaxPoolV3(**shared)


@parser("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Op:
    window = onnx_window(x.shape, kernel_shape, strides, dilations, pads, auto_pad)
    return AvgPoolV2(
        per_axis(kernel_shape),
        ceil_mode=ceil_mode,
        exclusive=not count_include_pad and auto_pad != "VALID",  # That has no pads to leave out.
        **device_attributes(window),
    )


@parser("LpPool")
def lp_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Op:
    window = onnx_window(x.shape, kernel_shape, strides, dilations, pads, auto_pad)
    return LpPool(per_axis(kernel_shape), ceil_mode=ceil_mode, p=p, **device_attributes(window))


@parser("GlobalAveragePool")
def global_average_pool(x: Value) -> Op:
    return ReduceMean(range(2, x.rank), keep_dims=True)


@parser("GlobalMaxPool")
def global_max_pool(x: Value) -> Op:
    return ReduceMax(range(2, x.rank), keep_dims=True)


@parser("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Op:
    return LpNormV2(range(2, x.rank), keep_dims=True, p=p)


@parser("MaxUnpool")
def max_unpool(
    node: Emitter,
    x: Value,
    indices: Value,
    output_shape: Ints = (),
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    require(indices.shape == x.shape, f"indices {indices.shape} differ in shape from x {x.shape}")
    window = any_window(x.shape, kernel_shape, strides, (), pads, "NOTSET")
    steps = zip(x.shape[2:], window.strides, window.kernel, window.pads)
    shape = output_shape or (*x.shape[:2], *((n - 1) * s + k - sum(p) for n, s, k, p in steps))
    zeros = node.emit(BroadcastTo([math.prod(shape)]), node.constant(0, x.dtype))
    flat = (reshaped(node, value, [x.desc.size]) for value in (indices, x))
    return reshaped(node, node.emit(ScatterElements(), zeros, *flat), shape)


@parser("Col2Im")
def col2im(
    x: Value,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Op:
    window = any_window((1, 1, *image_shape), block_shape, strides, dilations, pads, "NOTSET")
    return Col2im(image_shape, window)

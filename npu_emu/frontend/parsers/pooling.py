"""Pooling nodes."""

from npu_emu.frontend.parsers.windows import AutoPad, device_attributes, onnx_window, per_axis
from npu_emu.frontend.signatures import Ints
from npu_emu.frontend.table import parser
from npu_emu.graph import Value
from npu_emu.ops import AvgPoolV2, MaxPoolV3, Op, ReduceMax, ReduceMean


@parser("MaxPool")
def max_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Op:
    window = onnx_window(x.shape, kernel_shape, strides, dilations, pads, auto_pad)
    return MaxPoolV3(per_axis(kernel_shape), ceil_mode=ceil_mode, **device_attributes(window))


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
        exclusive=not count_include_pad,
        **device_attributes(window),
    )


@parser("GlobalAveragePool")
def global_average_pool(x: Value) -> Op:
    return ReduceMean(range(2, x.rank), keep_dims=True)


@parser("GlobalMaxPool")
def global_max_pool(x: Value) -> Op:
    return ReduceMax(range(2, x.rank), keep_dims=True)

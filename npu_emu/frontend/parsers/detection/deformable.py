"""Deformable convolution, in the device's spelling and in ONNX's, and deformable attention."""

import math

from npu_emu.compiler.graph import Value
from npu_emu.errors import require, warn
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.parsers.detection.attributes import require_positive
from npu_emu.frontend.parsers.windows import device_attributes, onnx_window
from npu_emu.frontend.registry import parser
from npu_emu.frontend.schema import Ints
from npu_emu.ops import DeformableConv2D, MultiScaleDeformableAttn, Op
from npu_emu.ops.tensor.movement import BroadcastTo, ConcatD, StridedSliceD


@parser("DeformableConv2D", opsets=range(9, 17))
@parser("DeformableConv2D", domain="mmdeploy", opsets=[1])
def deformable_conv2d(
    *,
    strides: Ints,
    pads: Ints,
    dilations: Ints = (1,),
    groups: int = 1,
    deformable_groups: int = 1,
    modulated: bool = True,
) -> Op:
    def pair(name: str, values: Ints) -> Ints:
        require(len(values) in (1, 2), f"{name} takes one value or (h, w), not {values}")
        return values[0], values[-1]

    require(modulated, "modulated must be 1; without modulation, give a mask of ones")
    down, across = pair("pads", pads)
    return DeformableConv2D(
        strides=(1, 1, *pair("strides", strides)),
        pads=(down, down, across, across),
        dilations=(1, 1, *pair("dilations", dilations)),
        groups=groups or 1,
        deformable_groups=deformable_groups,
    )


@parser("DeformConv")
def deform_conv(
    node: Emitter,
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    require(x.rank == w.rank == offset.rank == 4, "only two spatial axes are emulated")
    require(kernel_shape in ((), w.shape[2:]), f"kernel_shape differs from the weight's {w.shape}")
    require_positive(group=group, offset_group=offset_group)
    window = onnx_window(x.shape, w.shape[2:], strides, dilations, pads, "NOTSET")
    pairs = 2 * offset_group * math.prod(window.kernel)
    require(offset.shape[1] == pairs, f"offset must have {pairs} channels, not {offset.shape[1]}")
    dy, dx = (node.emit(StridedSliceD([at], [pairs], [2], [1]), offset) for at in (0, 1))
    mask = mask or node.emit(BroadcastTo(dx.shape), node.constant(1, x.dtype))
    op = DeformableConv2D(groups=group, deformable_groups=offset_group, **device_attributes(window))
    return node.emit(op, x, w, node.emit(ConcatD(1), dx, dy, mask), bias)


@parser("MultiScaleDeformableAttn", opsets=range(8, 14))
@parser("MultiScaleDeformableAttn", domain="npu", opsets=[1])
def multi_scale_deformable_attn(
    node: Emitter, value: Value, shapes: Value, starts: Value, locations: Value, weights: Value
) -> Value:
    y = node.emit(MultiScaleDeformableAttn(), value, shapes, starts, locations, weights)
    (heads, depth), points = value.shape[2:], math.prod(weights.shape[3:])
    if depth % 8 or depth > 256 or heads > 8 or points > 64:
        warn(
            f"node {node.name!r} has {heads} heads of {depth} channels and {points} points; the "
            "device's limits are 8 heads, a multiple of 8 up to 256 channels, and 64 points"
        )
    return y

"""Conv and ConvTranspose."""

from dataclasses import replace

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.parsers.windows import AutoPad, device_attributes, onnx_window, split_pad
from npu_emu.frontend.registry import parser
from npu_emu.frontend.schema import Ints
from npu_emu.ops import Conv2D, Conv2DTranspose, Conv3D, Op
from npu_emu.ops.cube.conv_transpose import Conv3DTranspose


def kernel_of(w: Value, kernel_shape: Ints) -> Ints:
    require(
        kernel_shape in ((), w.shape[2:]),
        f"kernel_shape {kernel_shape} differs from the weight's shape {w.shape}",
    )
    return w.shape[2:]


@parser("Conv")
def conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Op:
    window = onnx_window(x.shape, kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    return (Conv3D if x.rank == 5 else Conv2D)(groups=group, **device_attributes(window))


@parser("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Op:
    window = onnx_window(x.shape, kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    rank = x.rank - 2
    full = [
        (size - 1) * stride + reach + extra
        for size, stride, reach, extra in zip(
            x.shape[2:], window.strides, window.reach, output_padding or (0,) * rank, strict=True
        )
    ]
    sizes = [size - sum(pad) for size, pad in zip(full, window.pads)]
    if output_shape or auto_pad.startswith("SAME"):
        sizes = [*output_shape[-rank:]] or [n * s for n, s in zip(x.shape[2:], window.strides)]
        cropped = (max(whole - size, 0) for whole, size in zip(full, sizes, strict=True))
        window = replace(window, pads=tuple(split_pad(total, auto_pad) for total in cropped))
    op = Conv3DTranspose if rank == 3 else Conv2DTranspose
    return op((x.shape[0], w.shape[1] * group, *sizes), groups=group, **device_attributes(window))

"""Static AIPP: the unit that turns the bytes of images into a model's input."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu.errors import require, require_known
from npu_emu.layout import Format, Tensor, TensorDesc
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs, Signature
from npu_emu.slicing import Cut
from npu_emu.target.chips import Chip
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32

Pixels = TypeVar("Pixels", np.ndarray, Array)

_PIXEL_SHAPES = {"RGB888_U8": (3,), "XRGB8888_U8": (4,), "YUV420SP_U8": (), "YUV400_U8": ()}
_MOST_CHANNELS = 16


def image_shape(format: str, height: int | None, width: int | None) -> tuple[int | None, ...]:
    """Give the shape of one image's bytes. YUV420SP has its rows of U and V below those of Y."""
    rows = height + (height + 1) // 2 if height and format == "YUV420SP_U8" else height
    return rows, width, *_PIXEL_SHAPES[format]


def image_size(format: str, batch_shape: Sequence[int]) -> tuple[int, int]:
    """Give the height and the width of the images in a batch of that shape."""
    rows, width = batch_shape[1:3]
    return 2 * rows // 3 if format == "YUV420SP_U8" else rows, width


@dataclass(frozen=True)
class Aipp(Op):
    """Swaps, crops, converts, normalises and pads uint8 images, and gives fp16 in NC1HWC0.

    At "reference" it normalises in float32 and rounds nothing to fp16.

    Args:
        input_format: x is (N, H, W, 3) for RGB888_U8, (N, H, W, 4) for XRGB8888_U8,
            (N, 3H/2, W) for YUV420SP_U8 and (N, H, W) for YUV400_U8.
        channels: how many the result has. Those that the format lacks are 0.
        crop: the top, left, height and width of what is kept.
        matrix: nine entries in units of 1/256, row by row, or None to leave the colours.
        bias: what is taken from YUV before the matrix, or added after it to what was RGB.
        mean_chn, min_chn, var_reci_chn: a channel becomes (p - mean - min) * var_reci.
        padding: the rows at the top and the bottom, and the columns to the left and the right.
    """

    input_format: str = "RGB888_U8"
    channels: int = 3
    rbuv_swap_switch: bool = False
    ax_swap_switch: bool = False
    crop: Sequence[int] | None = None
    matrix: Sequence[int] | None = None
    bias: Sequence[int] = (16, 128, 128)
    mean_chn: Sequence[int] = (0, 0, 0)
    min_chn: Sequence[float] = (0.0, 0.0, 0.0)
    var_reci_chn: Sequence[float] = (1.0, 1.0, 1.0)
    padding: Sequence[int] = (0, 0, 0, 0)
    padding_value: float = 0.0

    @property
    def is_yuv(self) -> bool:
        return self.input_format.startswith("YUV")

    def validate(self) -> None:
        require_known("input_format", [self.input_format], _PIXEL_SHAPES)
        require(
            1 <= self.channels <= _MOST_CHANNELS,
            f"it gives 1 to {_MOST_CHANNELS} channels in NCHW, not {self.channels}",
        )
        lengths = {"crop": 4, "matrix": 9, "padding": 4}
        for name in (*lengths, "bias", "mean_chn", "min_chn", "var_reci_chn"):
            values, length = getattr(self, name), lengths.get(name, 3)
            require(values is None or len(values) == length, f"{name} takes {length} numbers")

    def dtypes(self, chip: Chip) -> Collection[np.dtype]:
        return (FLOAT16,)

    def result_dtype(self, x: TensorDesc) -> np.dtype:
        return FLOAT32

    def signature(self, inputs: Descs, numerics: Numerics, **choices: Any) -> Signature:
        """The result is fp16 in every mode of a chip, whatever keep_dtype says."""
        declared = self.infer(*inputs)
        if numerics.is_reference:
            return declared
        return Signature(declared.inputs, (declared.outputs[0].with_dtype(FLOAT16),))

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return free_cuts([0])

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        self._check_images(x.desc)
        levels = self.levels(x.data)[: self.channels]
        planes = [self._normalised(plane, at, numerics) for at, plane in enumerate(levels)]
        planes += [jnp.zeros_like(planes[0])] * (self.channels - len(planes))
        top, bottom, left, right = self.padding
        widths = (0, 0), (0, 0), (top, bottom), (left, right)
        y = jnp.pad(jnp.stack(planes, 1), widths, constant_values=float(self.padding_value))
        desc = TensorDesc(y.shape, FLOAT32, Format.NCHW, Format.NC1HWC0)
        return Tensor(desc.blocking.pack(y), desc)

    def levels(self, images: Pixels) -> list[Pixels]:
        """Give each channel as integers of shape (N, H, W), up to the colour conversion."""
        planes = self._planes(images.astype(np.int32))
        if self.rbuv_swap_switch and len(planes) == 3:
            planes = [planes[at] for at in ((0, 2, 1) if self.is_yuv else (2, 1, 0))]
        if self.crop:
            top, left, height, width = self.crop
            planes = [plane[:, top : top + height, left : left + width] for plane in planes]
        if self.matrix is None:
            return planes
        taken, added = (self.bias, (0, 0, 0)) if self.is_yuv else ((0, 0, 0), self.bias)
        first, second, third = (plane - bias for plane, bias in zip(planes, taken))
        rows = (self.matrix[start : start + 3] for start in (0, 3, 6))
        sums = (first * a + second * b + third * c for a, b, c in rows)
        return [(((total + 128) >> 8) + bias).clip(0, 255) for total, bias in zip(sums, added)]

    def _planes(self, images: Pixels) -> list[Pixels]:
        if self.input_format == "YUV400_U8":
            return [images]
        if self.input_format == "YUV420SP_U8":
            height: int = image_size(self.input_format, images.shape)[0]
            u, v = images[:, height:, 0::2], images[:, height:, 1::2]
            u, v = u.repeat(2, 1).repeat(2, 2), v.repeat(2, 1).repeat(2, 2)
            return [images[:, :height], u[:, :height], v[:, :height]]
        first = int(self.input_format == "XRGB8888_U8" and self.ax_swap_switch)
        return [images[..., first + channel] for channel in range(3)]

    def _normalised(self, levels: Array, channel: int, numerics: Numerics) -> Array:
        mean, least = self.mean_chn[channel], self.min_chn[channel]
        factor = np.float32(self.var_reci_chn[channel])
        if not numerics.forms.aipp_in_fp16:
            return (levels.astype(FLOAT32) - np.float32(mean + least)) * factor
        # Levels less a whole mean are exact in fp16.
        centred = (levels - mean).astype(FLOAT32) - np.float32(np.float16(least))
        return numerics.step(centred, FLOAT16) * np.float32(np.float16(factor))

    def _check_images(self, x: TensorDesc) -> None:
        format = self.input_format
        mismatch = f"{x} is not a batch of {format} images in uint8"
        require(x.dtype == np.uint8 and x.rank >= 3, mismatch)
        height, width = image_size(format, x.origin_shape)
        require(x.origin_shape[1:] == image_shape(format, height, width), mismatch)
        require(format != "YUV420SP_U8" or width % 2 == 0, f"{format} needs an even width")
        top, left, rows, columns = self.crop or (0, 0, height, width)
        require(
            0 <= top <= height - rows and 0 <= left <= width - columns, "the crop leaves the image"
        )

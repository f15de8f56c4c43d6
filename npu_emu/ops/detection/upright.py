"""The base of the operators that pool upright RoIs from feature maps in NC1HWC0."""

from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.broadcasting import promote
from npu_emu.ops.core.images import axis_of, from_channels_last, resized
from npu_emu.ops.core.mixins import WithBlockedTwin
from npu_emu.ops.detection.grids import find_image
from npu_emu.ops.detection.operands import (
    Detection,
    as_table,
    blocks_of,
    pixels_of,
    require_floats,
)
from npu_emu.ops.detection.taps import Taps, pool
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics import Numerics, exact


class _UprightPooling(Detection, WithBlockedTwin):
    """Takes feature maps and then the inputs that describe R RoIs, and gives (R, C, ph, pw)."""

    pooled_height: int
    pooled_width: int

    no_gradient = (1,)

    @property
    def pooled(self) -> tuple[int, int]:
        return self.pooled_height, self.pooled_width

    def levels(self, inputs: int) -> int:
        """How many of the inputs are feature maps."""
        return 1

    def taps(self, *inputs: Any, numerics: Numerics) -> Taps:
        """The pixels that each bin reads, numbered by level, image, row and column."""
        raise NotImplementedError

    def reduce(self, table: Array, taps: Taps) -> Array:
        """table (pixels, channels) gives (R, bins, channels)."""
        return pool(table, taps)

    def kernel(self, *inputs: Tensor, numerics: Numerics) -> Tensor:
        """Unpacks to NHWC, where the host reads and updates all channels of a pixel at once."""
        maps = inputs[: self.levels(len(inputs))]
        tables = [as_table(pixels_of(features, numerics)) for features in maps]
        taps = self.taps(*inputs, numerics=numerics)
        y = self.reduce(_joined(tables, 0), taps)
        return from_channels_last(y.reshape(len(y), *self.pooled, y.shape[-1]), maps[0].desc)

    def blocked_kernel(self, *inputs: Tensor, numerics: Numerics) -> Tensor:
        """Pools each block of C0 channels by itself."""
        maps = inputs[: self.levels(len(inputs))]
        tables = [jax.vmap(as_table, 1)(blocks_of(features, numerics)) for features in maps]
        taps = self.taps(*inputs, numerics=numerics)
        y = jax.vmap(lambda table: self.reduce(table, taps), out_axes=1)(_joined(tables, 1))
        desc = resized(maps[0].desc, N=len(y), H=self.pooled_height, W=self.pooled_width)
        chex.assert_shape(y, (*desc.shape[:2], taps.bins, desc.shape[-1]))
        return Tensor.like(desc, y.reshape(desc.shape))

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        levels, (roi, channel) = self.levels(len(inputs)), (axis_of(inputs[0], a) for a in "NC")
        return [
            Cut(AxisType.ELEMENTWISE, dict.fromkeys(range(levels, len(inputs)), (0,)), {0: (roi,)}),
            Cut(AxisType.ELEMENTWISE, dict.fromkeys(range(levels), (channel,)), {0: (channel,)}),
        ]


def _joined(tables: Sequence[Array], axis: int) -> Array:
    return jnp.concatenate(promote(*tables), axis)


def split_rois(rois: Array, images: int) -> tuple[Array, Array, Array, Array]:
    """rois (R, 5) give their images, whether each is usable, and two corners (2, R) as (y, x)."""
    require_floats(rois=rois)
    require(
        rois.shape[1:] == (5,), f"rois must be (R, 5) as (image, x1, y1, x2, y2), not {rois.shape}"
    )
    index, x1, y1, x2, y2 = lax.stop_gradient(rois).T
    return *find_image(index, images, x1, y1, x2, y2), jnp.stack([y1, x1]), jnp.stack([y2, x2])


def scaled_extent(
    low: Array, high: Array, scale: Array | float, aligned: bool, at_least_one: bool
) -> tuple[Array, Array]:
    """Where the RoIs start on the feature map, and their sizes there."""
    shift = 0.5 if aligned else 0.0
    start, end = (exact.multiply(corner, scale) - shift for corner in (low, high))
    return start, jnp.maximum(end - start, 1) if at_least_one else end - start

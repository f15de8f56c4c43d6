"""Position-sensitive RoI pooling on NC1HWC0, and its backward operator."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.images import axis_of, extent, from_channels_last, resized
from npu_emu.ops.core.mixins import WithBlockedTwin
from npu_emu.ops.core.op import Backward
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.detection.grids import LaneTaps, PixelBlocks, find_image
from npu_emu.ops.detection.operands import (
    Detection,
    as_features,
    as_table,
    blocks_of,
    map_shape,
    pixels_of,
    require_floats,
)
from npu_emu.ops.detection.taps import pool, scatter_add
from npu_emu.slicing import AxisType, Cut
from npu_emu.slicing.cuts import Range
from npu_emu.slicing.windows import scale_range
from npu_emu.target.chips import Chip
from npu_emu.target.numerics import Numerics, exact
from npu_emu.target.numerics.dtypes import FLOAT32


@dataclass(frozen=True)
class _PositionSensitive(Detection, WithBlockedTwin):
    """The geometry that the forward and the backward operator share.

    Their default kernels unpack to a table with one row of `output_dim` scores for each bin and
    pixel, which the host gathers quickly. Their blocked kernels address single lanes of NC1HWC0.
    """

    spatial_scale: float
    output_dim: int
    group_size: int

    no_gradient = (1,)
    linear = True

    def validate(self) -> None:
        require(np.isfinite(self.spatial_scale), "spatial_scale must be finite")
        require(
            isinstance(self.output_dim, int) and self.output_dim > 0,
            f"output_dim must be a positive integer, not {self.output_dim}",
        )
        require(
            isinstance(self.group_size, int) and 0 < self.group_size < 128,
            f"group_size must be an integer from 1 to 127, not {self.group_size}",
        )

    def layouts(self, x: TensorDesc, rois: TensorDesc) -> Descs:
        require(
            rois.rank == 3 and rois.origin_shape[1] == 5,
            f"rois must be (B, 5, R), with rows (image, x1, y1, x2, y2), not {rois.origin_shape}",
        )
        return as_features(x), rois.plain()

    def edges(self, low: Array, high: Array, length: int, numerics: Numerics) -> Array:
        """The first pixel and the end of each bin along one axis, (2, RoIs, G), as floats.

        Bin edges jump, so each step rounds as on the device, in the dtype of the coordinates.
        """
        step = partial(numerics.step, dtype=low.dtype)
        corners = numerics.widen(jnp.stack([low, high]))
        scale, least = step(jnp.array([self.spatial_scale, 0.1], corners.dtype))
        halves_go_up = numerics.forms.psroi_halves_go_up and isinstance(self, PSROIPoolingV2)
        low, high = jnp.floor(step(corners + 0.5)) if halves_go_up else jnp.rint(corners)
        start, end = (step(exact.multiply(at, scale)) for at in (low, step(high + 1)))
        size = step(exact.divide(jnp.maximum(step(end - start), least), self.group_size))
        bins = jnp.arange(self.group_size + 1, dtype=size.dtype)[None]
        edges = step(exact.multiply(size[:, None], bins)) + start[:, None]
        return jnp.clip(jnp.stack([jnp.floor(edges[:, :-1]), jnp.ceil(edges[:, 1:])]), 0, length)

    def row_taps(self, rois: Array, shape: Sequence[int], numerics: Numerics) -> PixelBlocks:
        """The taps of rois (B, 5, R) in a table (G^2 * N * H * W, O), for `shape` (N, H, W)."""
        (images, height, width), group = shape, self.group_size
        image, rows, columns = self._bins(rois, shape, numerics)
        bins = jnp.arange(group**2, dtype=jnp.int32).reshape(1, group, group)
        return PixelBlocks.of((bins * images + image) * height * width, rows, columns, width)

    def lane_taps(self, rois: Array, maps: TensorDesc, numerics: Numerics) -> LaneTaps:
        """The taps of rois (B, 5, R) in the flattened device data of `maps`."""
        images, blocks, height, width, lanes = maps.shape
        require(
            math.prod(maps.shape) < 2**31 - 2, "the feature maps are too large for int32 indices"
        )
        image, rows, columns = self._bins(rois, (images, height, width), numerics)
        pixels = PixelBlocks.of(image * blocks * height * width, rows, columns, width)
        return LaneTaps(pixels, self.output_dim, lanes, height * width)

    def _bins(
        self, rois: Array, shape: Sequence[int], numerics: Numerics
    ) -> tuple[Array, tuple[Array, Array], tuple[Array, Array]]:
        """The image of each RoI (RoIs, 1, 1), and (first, end) of its bins' rows and columns."""
        require_floats(rois=rois)
        images, height, width = shape
        index, x1, y1, x2, y2 = lax.collapse(lax.stop_gradient(rois).swapaxes(0, 1), 1)
        image, usable = find_image(numerics.widen(index), images, x1, y1, x2, y2)

        def ranges(low: Array, high: Array, length: int) -> tuple[Array, Array]:
            edges = self.edges(low, high, length, numerics)
            sound = usable[None, :, None] & ~jnp.isnan(edges).any(0, keepdims=True)
            first, end = jnp.where(sound, edges, 0).astype(jnp.int32)
            return first, end

        return image[:, None, None], ranges(y1, y2, height), ranges(x1, x2, width)

    def _roi_axis(self, rois: TensorDesc) -> int:
        """RoI r of batch b is row b * R + r, so only the outer of the two axes can be cut."""
        return 2 if rois.origin_shape[0] == 1 else 0

    def _rois_per_slice(self, rois: TensorDesc) -> int:
        return 1 if self._roi_axis(rois) == 2 else max(rois.origin_shape[2], 1)


class PSROIPoolingV2(_PositionSensitive):
    """Average each bin of each RoI in a channel of its own: position-sensitive RoI pooling.

    x (N, O * G^2, H, W) and rois (B, 5, R) give (B * R, O, G, G), for O = `output_dim` and
    G = `group_size`.

    y[roi, o, i, j] is the mean of x[image, (o * G + i) * G + j] over bin (i, j), or 0 if that is
    empty. A RoI is (image, x1, y1, x2, y2). With s = `spatial_scale`, along each axis:

        a = rint(low) * s        size = max((rint(high) + 1) * s - a, 0.1) / G
        bin k = [floor(k * size + a), ceil((k + 1) * size + a)), clipped to the map

    The 310 and 310B round halves up, and not to even. torchvision's `ps_roi_pool` follows another
    convention.
    """

    def kernel(self, x: Tensor, rois: Tensor, *, numerics: Numerics) -> Tensor:
        self._check_channels(x.desc)
        shape, scores, group = map_shape(x.desc), self.output_dim, self.group_size
        by_bin = pixels_of(x, numerics).reshape(*shape, scores, group**2)
        y = pool(as_table(jnp.moveaxis(by_bin, -1, 0)), self.row_taps(rois.data, shape, numerics))
        return from_channels_last(y.reshape(len(y), group, group, scores), x.desc)

    def blocked_kernel(self, x: Tensor, rois: Tensor, *, numerics: Numerics) -> Tensor:
        self._check_channels(x.desc)
        elements = as_table(blocks_of(x, numerics)[..., None])
        y, group = pool(elements, self.lane_taps(rois.data, x.desc, numerics)), self.group_size
        desc = resized(x.desc, N=len(y), C=self.output_dim, H=group, W=group)
        return Tensor.like(desc, y.reshape(desc.shape))

    def _check_channels(self, x: TensorDesc) -> None:
        expected, channels = self.output_dim * self.group_size**2, extent(x, "C")
        require(
            channels == expected,
            f"x must have output_dim * group_size^2 = {expected} channels, not {channels}",
        )

    def backward(self, x: TensorDesc, rois: TensorDesc) -> list[Backward]:
        images, *size = map_shape(as_features(x))
        batch = None if images == rois.origin_shape[0] else images
        op = PSROIPoolingGradV2D(self.spatial_scale, self.output_dim, self.group_size, size, batch)
        return [Backward(op, reads=("dy0", "x1"), gives=(0,))]

    def cuts(self, x: TensorDesc, rois: TensorDesc) -> list[Cut]:
        return [
            Cut(AxisType.ELEMENTWISE, {1: (self._roi_axis(rois),)}, {0: (axis_of(x, "N"),)}),
            Cut(AxisType.ELEMENTWISE, {0: (axis_of(x, "C"),)}, {0: (axis_of(x, "C"),)}),
        ]

    def grain(self, cut: Cut, inputs: tuple[TensorDesc, ...]) -> int:
        return self._rois_per_slice(inputs[1]) if 1 in cut.inputs else 1

    def tile(self, cut: Cut, span: Range, inputs: tuple[TensorDesc, ...]) -> TileOp:
        if 1 in cut.inputs:
            return TileOp(self, {1: scale_range(span, self._rois_per_slice(inputs[1]), 1)})
        op = replace(self, output_dim=span[1] - span[0] + 1)
        return TileOp(op, {0: scale_range(span, 1, self.group_size**2)})


@dataclass(frozen=True)
class PSROIPoolingGradV2D(_PositionSensitive):
    """Compute the gradient of position-sensitive RoI pooling.

    dy (B * R, O, G, G) and rois (B, 5, R) give (B, O * G^2, H, W), for `input_size` (H, W).

    It is the transpose of PSROIPoolingV2: each pixel of a bin gains dy / area. `images`, which
    the device lacks, is the batch of the result where that is not B.
    """

    input_size: Sequence[int]
    images: int | None = None

    def validate(self) -> None:
        super().validate()
        require(
            len(self.input_size) == 2 and min(self.input_size) > 0,
            f"input_size is (H, W), not {self.input_size}",
        )

    def dtypes(self, chip: Chip) -> Collection[np.dtype]:
        return (FLOAT32,)

    def kernel(self, dy: Tensor, rois: Tensor, *, numerics: Numerics) -> Tensor:
        shape, bins = map_shape(self._result(dy.desc, rois.desc)), self.group_size**2
        shares = lax.collapse(pixels_of(dy, numerics), 1, 3)
        taps = self.row_taps(rois.data, shape, numerics)
        table = scatter_add(shares, taps, bins * math.prod(shape))
        pixels = jnp.moveaxis(table.reshape(bins, *shape, self.output_dim), 0, -1)
        return from_channels_last(lax.collapse(pixels, 3), dy.desc)

    def blocked_kernel(self, dy: Tensor, rois: Tensor, *, numerics: Numerics) -> Tensor:
        desc = self._result(dy.desc, rois.desc)
        shares = lax.collapse(blocks_of(dy, numerics), 1)[..., None]
        taps = self.lane_taps(rois.data, desc, numerics)
        elements = scatter_add(shares, taps, math.prod(desc.shape))
        return Tensor.like(desc, elements.reshape(desc.shape))

    def _result(self, dy: TensorDesc, rois: TensorDesc) -> TensorDesc:
        (batch, _, count), group = rois.origin_shape, self.group_size
        expected = (batch * count, self.output_dim, group, group)
        require(
            tuple(extent(dy, letter) for letter in "NCHW") == expected,
            f"dy must be {expected} in NCHW for these rois",
        )
        height, width = self.input_size
        return resized(dy, N=self.images or batch, C=self.output_dim * group**2, H=height, W=width)

    def cuts(self, dy: TensorDesc, rois: TensorDesc) -> list[Cut]:
        return [
            Cut(AxisType.REDUCESUM, {0: (axis_of(dy, "N"),), 1: (self._roi_axis(rois),)}, {0: ()}),
            Cut(AxisType.ELEMENTWISE, {0: (axis_of(dy, "C"),)}, {0: (axis_of(dy, "C"),)}),
        ]

    def grain(self, cut: Cut, inputs: tuple[TensorDesc, ...]) -> int:
        dy, rois = inputs
        return self._rois_per_slice(rois) if 1 in cut.inputs else dy.shape[-1] * self.group_size**2

    def tile(self, cut: Cut, span: Range, inputs: tuple[TensorDesc, ...]) -> TileOp:
        rois = inputs[1]
        if 1 in cut.inputs:
            op = replace(self, images=self.images or rois.origin_shape[0])
            return TileOp(op, {0: span, 1: scale_range(span, self._rois_per_slice(rois), 1)})
        first, last = scale_range(span, self.group_size**2, 1)
        return TileOp(replace(self, output_dim=last - first + 1), {0: (first, last)})

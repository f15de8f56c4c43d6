"""ONNX's standard RoiAlign and MaxRoiPool. The device's own ROIAlign is in `roi_align`."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.images import axis_of
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.detection.bilinear import Plane
from npu_emu.ops.detection.grids import PixelBlocks, SampleGrid, check_grid
from npu_emu.ops.detection.operands import as_features, map_shape
from npu_emu.ops.detection.taps import Taps, pool, pool_largest
from npu_emu.ops.detection.upright import _UprightPooling, scaled_extent, split_rois
from npu_emu.target.numerics import Numerics, exact
from npu_emu.target.numerics.dtypes import is_integer


@dataclass(frozen=True)
class RoiAlign(_UprightPooling):
    """ONNX's RoiAlign: x, rois (R, 4) and batch_indices (R,) give (R, C, ph, pw).

    `mode` max takes the largest of the four weighted pixels of any sample, as ONNX does. The
    class `ROIAlign` is a different operator: the device's own, which the node NPURoiAlign gives.
    """

    spatial_scale: float
    pooled_height: int
    pooled_width: int
    sampling_ratio: int = 0
    aligned: bool = True
    mode: str = "avg"

    def validate(self) -> None:
        check_grid(*self.pooled, self.sampling_ratio)
        require(self.mode in ("avg", "max"), f"mode is avg or max, not {self.mode!r}")

    def layouts(self, x: TensorDesc, rois: TensorDesc, indices: TensorDesc) -> Descs:
        return as_features(x), rois.plain(), indices.plain()

    def taps(self, x: Tensor, rois: Tensor, indices: Tensor, *, numerics: Numerics) -> SampleGrid:
        boxes, index = numerics.widen(rois.data), indices.data
        require(
            is_integer(index.dtype) and index.ndim == 1 and boxes.shape == (len(index), 4),
            f"it takes rois (R, 4) and integer batch_indices (R,), not {rois.desc}, {indices.desc}",
        )
        images, height, width = map_shape(x.desc)
        rows = jnp.concatenate([index[:, None].astype(boxes.dtype), boxes], 1)
        image, usable, low, high = split_rois(rows, images)
        start, size = scaled_extent(low, high, self.spatial_scale, self.aligned, not self.aligned)
        bins = exact.divide(size, jnp.array(self.pooled, size.dtype)[:, None])
        plane = Plane(image * height * width, height, width)
        return SampleGrid.of(plane, usable, start, bins, self.pooled, self.sampling_ratio)

    def reduce(self, table: Array, taps: Taps) -> Array:
        return pool(table, taps) if self.mode == "avg" else pool_largest(table, taps)

    def bad_index(self, x: Tensor, rois: Tensor, indices: Tensor) -> Array:
        return _lacks_image(indices.data, x)


@dataclass(frozen=True)
class MaxRoiPool(_UprightPooling):
    """ONNX's MaxRoiPool: x and rois (R, 5) give the largest pixel of each bin, or 0 if it has none.

    The scaled corners are rounded to whole pixels, and both belong to the RoI.
    """

    spatial_scale: float
    pooled_height: int
    pooled_width: int

    exact = True

    def validate(self) -> None:
        check_grid(*self.pooled)

    def layouts(self, x: TensorDesc, rois: TensorDesc) -> Descs:
        return as_features(x), rois.plain()

    def taps(self, x: Tensor, rois: Tensor, *, numerics: Numerics) -> PixelBlocks:
        images, height, width = map_shape(x.desc)
        image, usable, *corners = split_rois(numerics.widen(rois.data), images)
        low, high = (lax.round(corner * self.spatial_scale) for corner in corners)

        def ranges(axis: int, length: int) -> tuple[Array, Array]:
            size = exact.divide(jnp.maximum(high[axis] - low[axis] + 1, 1), self.pooled[axis])
            edges = size[:, None] * jnp.arange(self.pooled[axis] + 1, dtype=size.dtype)[None]
            ends = jnp.stack([jnp.floor(edges[:, :-1]), jnp.ceil(edges[:, 1:])])
            ends = jnp.where(usable[None, :, None], ends + low[axis][None, :, None], 0)
            first, end = jnp.clip(ends, 0, length).astype(jnp.int32)
            return first, end

        start = image[:, None, None] * height * width
        return PixelBlocks.of(start, ranges(0, height), ranges(1, width), width)

    def reduce(self, table: Array, taps: Taps) -> Array:
        return pool_largest(table, taps)

    def bad_index(self, x: Tensor, rois: Tensor) -> Array:
        return _lacks_image(rois.data[:, 0], x)


def _lacks_image(index: Array, x: Tensor) -> Array:
    return jnp.any((index <= -1) | (index >= x.desc.origin_shape[axis_of(x.desc, "N")]))

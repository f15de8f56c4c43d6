"""The device's ROIAlign and RoiExtractor. ONNX's standard RoiAlign is in `onnx_rois`."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.forms import Forms, WithForms
from npu_emu.ops.core.images import extent
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.detection.bilinear import Plane
from npu_emu.ops.detection.grids import SampleGrid, check_grid
from npu_emu.ops.detection.operands import as_features, map_shape
from npu_emu.ops.detection.upright import _UprightPooling, scaled_extent, split_rois
from npu_emu.target.kernel_steps import FORMULA
from npu_emu.target.numerics import REFERENCE, Numerics
from npu_emu.target.numerics.dtypes import FLOAT16


@dataclass(frozen=True)
class ROIAlign(_UprightPooling, WithForms):
    """Pool each upright RoI into a grid of bins, by bilinear samples.

    features (N, C, H, W) and rois (R, 5) as (image, x1, y1, x2, y2) give (R, C, ph, pw).

    Each bin is the mean of `sample_num` bilinear samples on a side, or of one for each pixel if
    that is not positive. `roi_end_mode` 0 raises a side to 1; 1 also adds 1 to x2 and y2 before
    scaling; 2 and 3 subtract 0.5 after scaling, and have no least size. Nor has mode 1 on a 310B
    or a 910B. A bin's size is `size * (1 / pooled)` in float32, so a side of 21 in 7 bins takes 4
    adaptive samples, and not 3.

    This is the operator of the node NPURoiAlign. ONNX's standard node RoiAlign has other inputs
    and rounds its bin sizes differently, so it is an operator of its own.
    """

    spatial_scale: float
    pooled_height: int
    pooled_width: int
    sample_num: int = 2
    roi_end_mode: int = 1

    forms = Forms("roi_align", {}, in_float32=["no_least_side"])
    linear = True

    def validate(self) -> None:
        require(math.isfinite(self.spatial_scale), "spatial_scale must be finite")
        check_grid(*self.pooled, self.sample_num)
        require(self.roi_end_mode in range(4), f"roi_end_mode is 0 to 3, not {self.roi_end_mode}")

    def layouts(self, features: TensorDesc, rois: TensorDesc) -> Descs:
        return as_features(features), rois.plain()

    def fp16_form(self, inputs: Descs, numerics: Numerics) -> str:
        return self.listed_form(numerics) if self.roi_end_mode == 1 else FORMULA

    def grid(
        self, rois: Array, images: int, height: int, width: int, numerics: Numerics = REFERENCE
    ) -> SampleGrid:
        least_side = self.form((TensorDesc(rois.shape, rois.dtype),), numerics) == FORMULA
        image, usable, low, high = split_rois(rois, images)
        aligned, high = self.roi_end_mode >= 2, high + 1 if self.roi_end_mode == 1 else high
        start, size = scaled_extent(
            low, high, self.spatial_scale, aligned, at_least_one=least_side and not aligned
        )
        plane = Plane(image * height * width, height, width)
        return _device_grid(plane, usable, start, size, self.pooled, self.sample_num)

    def taps(self, features: Tensor, rois: Tensor, *, numerics: Numerics) -> SampleGrid:
        return self.grid(numerics.widen(rois.data), *map_shape(features.desc), numerics)


@dataclass(frozen=True)
class RoiExtractor(_UprightPooling):
    """Pool each RoI from the level of a feature pyramid that suits its size.

    L feature maps, finest first, and then rois (R, 5), give (R, C, ph, pw).

    With s = sqrt(area) rounded to fp16, a RoI's level is the number of k in 1 .. L - 1 with
    s > `finest_scale` * 2^k. It is pooled there as by ROIAlign, less 0.5 if `aligned`, and with
    sides of at least 1 either way. As on the device, `roi_scale_factor` has no effect, and a side
    of 112 is on level 0, where mmdetection takes 1.
    """

    finest_scale: int = 56
    roi_scale_factor: float = 0.0
    spatial_scale: Sequence[float] = (1 / 4, 1 / 8, 1 / 16, 1 / 32)
    pooled_height: int = 7
    pooled_width: int = 7
    sample_num: int = 0
    pool_mode: str = "avg"
    aligned: bool = True

    no_gradient = (-1,)
    linear = True

    def validate(self) -> None:
        require(all(map(math.isfinite, self.spatial_scale)), "spatial_scale must be finite")
        require(self.finest_scale > 0, f"finest_scale must be positive, not {self.finest_scale}")
        require(self.pool_mode == "avg", f"the only pool_mode is avg, not {self.pool_mode!r}")
        check_grid(*self.pooled, self.sample_num)

    def levels(self, inputs: int) -> int:
        require(
            0 < inputs - 1 <= len(self.spatial_scale),
            f"it takes 1 to {len(self.spatial_scale)} feature maps, one for each spatial_scale, "
            f"and then rois, not {inputs} inputs",
        )
        return inputs - 1

    def layouts(self, *inputs: TensorDesc) -> Descs:
        levels, first = self.levels(len(inputs)), as_features(inputs[0])
        maps = [first.replace(origin_shape=d.origin_shape, dtype=d.dtype) for d in inputs[:levels]]
        return *map(as_features, maps), inputs[-1].plain()

    def taps(self, *inputs: Tensor, numerics: Numerics) -> SampleGrid:
        pyramid = [features.desc for features in inputs[:-1]]
        require(
            len({(extent(desc, "N"), extent(desc, "C")) for desc in pyramid}) == 1,
            "all feature maps must have the same batch and channels",
        )
        shapes = [map_shape(desc) for desc in pyramid]
        image, usable, low, high = split_rois(numerics.widen(inputs[-1].data), shapes[0][0])
        scale = numerics.step(jnp.sqrt((high - low).prod(0)), FLOAT16)
        level = jnp.zeros_like(image)
        for k in range(1, len(pyramid)):
            level += (scale > self.finest_scale * 2.0**k).astype(level.dtype)

        firsts = itertools.accumulate(map(math.prod, shapes), initial=0)
        maps = [(first, *shape[1:]) for first, shape in zip(firsts, shapes)]
        first, height, width = jnp.array(maps, jnp.int32)[level].T
        factor = jnp.array(self.spatial_scale, low.dtype)[level][None]
        start, size = scaled_extent(low, high, factor, self.aligned, at_least_one=True)
        plane = Plane(first + image * height * width, height, width)
        return _device_grid(plane, usable, start, size, self.pooled, self.sample_num)


def _device_grid(
    plane: Plane, usable: Array, start: Array, size: Array, pooled: tuple[int, int], ratio: int
) -> SampleGrid:
    """The device multiplies by a reciprocal: 21 * (1 / 7) is above 3, and takes 4 samples."""
    bins = size * jnp.array([[1 / count] for count in pooled], size.dtype)
    return SampleGrid.of(plane, usable, start, bins, pooled, ratio)

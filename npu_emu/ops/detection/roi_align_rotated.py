"""RoIAlign on rotated boxes, and its backward operator."""

from dataclasses import astuple, dataclass, field

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.op import Backward, Op
from npu_emu.ops.detection.bilinear import Plane
from npu_emu.ops.detection.grids import SampleGrid, check_grid, find_image
from npu_emu.ops.detection.operands import as_table, require_floats
from npu_emu.ops.detection.taps import pool, scatter_add
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics import exact


@dataclass(frozen=True)
class _Rotated(Op):
    spatial_scale: float
    sampling_ratio: int
    pooled_height: int
    pooled_width: int
    aligned: bool = True
    clockwise: bool = False

    linear = True

    def validate(self) -> None:
        require(np.isfinite(self.spatial_scale), "spatial_scale must be finite")
        check_grid(self.pooled_height, self.pooled_width, self.sampling_ratio)

    def grid(self, rois: Array, images: int, height: int, width: int) -> SampleGrid:
        require(
            rois.ndim == 2 and len(rois) == 6,
            f"rois must be (6, n), with rows (image, cx, cy, w, h, angle), not {rois.shape}",
        )
        rois = lax.stop_gradient(rois)
        image, usable = find_image(rois[0], images, *rois[1:])
        x, y, w, h = exact.multiply(rois[1:5], self.spatial_scale)
        if self.aligned:
            x, y = x - 0.5, y - 0.5
        else:
            w, h = jnp.maximum(w, 1), jnp.maximum(h, 1)
        return SampleGrid.of(
            Plane(image * height * width, height, width),
            usable,
            jnp.stack([-h / 2, -w / 2]),
            jnp.stack([exact.divide(h, self.pooled_height), exact.divide(w, self.pooled_width)]),
            (self.pooled_height, self.pooled_width),
            self.sampling_ratio,
            (y, x, -rois[5] if self.clockwise else rois[5]),
        )


class RoiAlignRotatedV2(_Rotated):
    """Pool each rotated RoI into a grid of bins, by bilinear samples.

    input (N, H, W, C) and rois (6, n) give (n, ph, pw, C), in float32 on every chip.

    A RoI is (image, cx, cy, w, h, t), with t in radians. Each bin is the mean of a grid of
    bilinear samples: `sampling_ratio` on a side, or if that is 0, one for each pixel. The sample
    at (u, v) from the centre reads X = cx + u cos t + v sin t, Y = cy - u sin t + v cos t.

    All but t are scaled. With `aligned`, cx and cy then lose 0.5; without it, w and h are at least
    1. `clockwise` negates t. Only the 910B1-4 and the 910_93 have this operator.
    """

    no_gradient = (1,)

    def compute(self, input: Array, rois: Array) -> Array:
        require_floats(input=input, rois=rois)
        require(input.ndim == 4, f"input must be (N, H, W, C), not {input.shape}")
        y = pool(as_table(input), self.grid(rois, *input.shape[:3]))
        return y.reshape(len(y), self.pooled_height, self.pooled_width, input.shape[3])

    def backward(self, input: TensorDesc, rois: TensorDesc) -> list[Backward]:
        op = RoiAlignRotatedGradV2(*astuple(self), input_format="NHWC")
        return [Backward(op, reads=("x0", "x1", "dy0"), gives=(0,))]

    def cuts(self, input: TensorDesc, rois: TensorDesc) -> list[Cut]:
        return [
            Cut(AxisType.ELEMENTWISE, {1: (1,)}, {0: (0,)}),
            Cut(AxisType.ELEMENTWISE, {0: (3,)}, {0: (3,)}),
        ]


@dataclass(frozen=True)
class RoiAlignRotatedGradV2(_Rotated):
    """Compute the gradient of rotated RoIAlign.

    input (N, C, H, W), rois (6, n) and dy (n, ph, pw, C) give (N, H, W, C).

    It is the transpose of RoiAlignRotatedV2. Only the shape of `input` is read. With
    `input_format` NHWC, which the device lacks, `input` is that of the forward operator.
    """

    input_format: str = field(default="NCHW", kw_only=True)

    main_input = 2
    no_gradient = (0, 1)

    def validate(self) -> None:
        super().validate()
        require(
            self.input_format in ("NCHW", "NHWC"),
            f"input_format is NCHW or NHWC, not {self.input_format!r}",
        )

    def compute(self, input: Array, rois: Array, dy: Array) -> Array:
        require_floats(rois=rois, dy=dy)
        axes = ", ".join(self.input_format)
        require(input.ndim == 4, f"input must be ({axes}), not {input.shape}")
        images, channels, height, width = (input.shape[self.input_format.index(a)] for a in "NCHW")
        grid = self.grid(rois, images, height, width)
        expected = (rois.shape[1], self.pooled_height, self.pooled_width, channels)
        require(
            dy.shape == expected,
            f"dy must be {expected} for an input ({axes}) of {input.shape}, not {dy.shape}",
        )
        table = scatter_add(lax.collapse(dy, 1, 3), grid, images * height * width)
        return table.reshape(images, height, width, channels)

    def cuts(self, input: TensorDesc, rois: TensorDesc, dy: TensorDesc) -> list[Cut]:
        return [
            Cut(AxisType.REDUCESUM, {2: (0,), 1: (1,)}, {0: ()}),
            Cut(AxisType.ELEMENTWISE, {0: (self.input_format.index("C"),), 2: (3,)}, {0: (3,)}),
        ]

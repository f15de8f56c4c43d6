"""Resize, Upsample, GridSample and AffineGrid."""

import math
from typing import Literal

import numpy as np

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.registry import before, parser, since
from npu_emu.frontend.schema import Floats, Ints
from npu_emu.ops import Op
from npu_emu.ops.core.lanes import normal_axis
from npu_emu.ops.nn.grid_sample import AffineGrid, GridSample, PaddingMode
from npu_emu.ops.nn.resize import Coordinates, Mode, NearestMode, ResizeD

Policy = Literal["stretch", "not_larger", "not_smaller"]


@parser("Resize", opsets=since(11))
def resize(
    node: Emitter,
    x: Value,
    roi: Floats = (),
    scales: Floats = (),
    sizes: Ints = (),
    *,
    antialias: bool = False,
    axes: Ints = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Policy = "stretch",
    mode: Mode = "nearest",
    nearest_mode: NearestMode = "round_prefer_floor",
) -> Value:
    axes = tuple(normal_axis(axis, x.rank) for axis in axes or range(x.rank))
    extents = [x.shape[axis] for axis in axes]
    sizes, scales = _target(extents, sizes, scales, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    roi = roi if crops and roi else (0,) * len(axes) + (1,) * len(axes)
    require(len(roi) == 2 * len(axes), f"roi takes {2 * len(axes)} values, not {roi}")
    changed = [
        at
        for at, extent in enumerate(extents)
        if sizes[at] != extent or (scales and scales[at] != 1) or roi[at :: len(axes)] != (0, 1)
    ]
    if not changed:
        return x
    op = ResizeD(
        [sizes[at] for at in changed],
        [axes[at] for at in changed],
        [scales[at] for at in changed if scales],
        [roi[side + at] for side in (0, len(axes)) for at in changed if crops],
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        exclude_outside,
        extrapolation_value,
        antialias,
    )
    return node.emit(op, x)


@parser("Upsample")
@parser("Resize", opsets=before(11))
def upsample(
    node: Emitter,
    x: Value,
    scales: Floats,
    *,
    mode: Literal["nearest", "linear", "bilinear"] = "nearest",
) -> Value:
    def step(x: Value, scales: Floats, rounding: NearestMode) -> Value:
        return resize(
            node,
            x,
            scales=scales,
            coordinate_transformation_mode="asymmetric",
            mode="nearest" if mode == "nearest" else "linear",
            nearest_mode=rounding,
        )

    if mode != "nearest":
        return step(x, scales, "floor")
    # These opsets leave the rounding open; onnxruntime rounds up on an axis that shrinks.
    shrunk = step(x, tuple(min(scale, 1) for scale in scales), "ceil")
    return step(shrunk, tuple(max(scale, 1) for scale in scales), "floor")


@parser("GridSample")
def grid_sample(
    *,
    align_corners: bool = False,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: PaddingMode = "zeros",
) -> Op:
    return GridSample(mode.removeprefix("bi"), padding_mode, align_corners)  # type: ignore[arg-type]


@parser("AffineGrid")
def affine_grid(theta: Value, size: Ints, *, align_corners: bool = False) -> Op:
    require(size[:1] == theta.shape[:1], f"size {size} and theta {theta.shape} differ in batch")
    return AffineGrid(size[2:], align_corners)


def _target(extents: list[int], sizes: Ints, scales: Floats, policy: Policy) -> tuple[Ints, Floats]:
    """The output extents, and the scales if those are not simply sizes / extents."""
    require(bool(sizes) != bool(scales), "it takes either scales or sizes")
    require(
        len(sizes or scales) == len(extents),
        f"{'sizes' if sizes else 'scales'} takes {len(extents)} values, not {sizes or scales}",
    )
    if scales:
        require(all(0 < s < math.inf for s in scales), f"scales must be positive, not {scales}")
        return tuple(int(np.float32(n) * np.float32(s)) for n, s in zip(extents, scales)), scales
    if policy == "stretch":
        return sizes, ()
    scale = (min if policy == "not_larger" else max)(new / old for new, old in zip(sizes, extents))
    return tuple(int(scale * extent + 0.5) for extent in extents), (scale,) * len(extents)

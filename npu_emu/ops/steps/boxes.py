"""The forms of NonMaxSuppression, all of which shrink the boxes so that no fp16 area overflows.

Each takes boxes (..., 4), and gives their corners and the test by which one removes another.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
from jax import Array

from npu_emu.ops.core.forms import Forms
from npu_emu.ops.core.vector_unit import VectorUnit
from npu_emu.target.numerics import exact
from npu_emu.target.numerics.dtypes import FLOAT16

Removal = Callable[[Array], Callable[[Array], Array]]
"""From corners (4, N), a function of a chosen box's index that marks the boxes which it removes."""


def corners_of(boxes: Array, centred: bool) -> Array:
    """The near corner and then the far one, from two corners or from a centre and a size."""
    a, b = boxes[..., :2], boxes[..., 2:]
    ends = [a - b / 2, a + b / 2] if centred else [jnp.minimum(a, b), jnp.maximum(a, b)]
    return jnp.concatenate(ends, -1)


def _overlap(corners: Array, chosen: Array) -> Array:
    """The sides (2, N) of what each box shares with the chosen one."""
    near = jnp.maximum(corners[:2], corners[:2, chosen, None])
    return jnp.maximum(jnp.minimum(corners[2:], corners[2:, chosen, None]), near) - near


def _others(corners: Array, chosen: Array) -> Array:
    return jnp.arange(corners.shape[1], dtype=chosen.dtype) != chosen


def by_iou(exceeds: Callable[[Array], Array]) -> Removal:
    """The formula's test. `exceeds` is true for an IoU that removes a box."""

    def among(corners: Array) -> Callable[[Array], Array]:
        areas = exact.multiply(*(corners[2:] - corners[:2]))

        def removed_by(chosen: Array) -> Array:
            shared = exact.multiply(*_overlap(corners, chosen))
            iou = shared / (areas[chosen] + areas - shared)
            return exceeds(iou) & _others(corners, chosen)

        return removed_by

    return among


def nms_by_areas(
    unit: VectorUnit, boxes: Array, centred: bool, threshold: float
) -> tuple[Array, Removal]:
    """A box stays while I < (A + B) t / (1 + t), which one whose area underflows never does."""
    share = unit.div(threshold, unit.add(threshold, 1))

    def among(corners: Array) -> Callable[[Array], Array]:
        areas = unit.mul(*unit.sub(corners[2:], corners[:2]))

        def removed_by(chosen: Array) -> Array:
            shared = unit.mul(*unit.round(_overlap(corners, chosen)))
            shared = jnp.where(_others(corners, chosen), shared, 0)
            return ~(shared < unit.mul(unit.add(areas, areas[chosen]), share))

        return removed_by

    return unit.round(corners_of(unit.mul(boxes, 0.001), centred)), among


def nms_by_narrowed_areas(
    unit: VectorUnit, boxes: Array, centred: bool, threshold: float
) -> tuple[Array, Removal]:
    unit = replace(unit, dtype=FLOAT16)
    return nms_by_areas(unit, unit.round(boxes), centred, threshold)


def nms_by_offset_corners(
    factor: float, unit: VectorUnit, boxes: Array, centred: bool, threshold: float
) -> tuple[Array, Removal]:
    """The instruction adds 1 to each side, so the far corner is stored less 1, on a coarse grid."""
    near, far = jnp.split(unit.round(corners_of(unit.mul(boxes, factor), centred)), 2, -1)
    return jnp.concatenate([near, unit.sub(far, 1) + 1], -1), by_iou(lambda iou: iou > threshold)


NMS = Forms(
    "nms",
    {
        "areas": nms_by_areas,
        "narrowed_areas": nms_by_narrowed_areas,
        "hundredths": partial(nms_by_offset_corners, 0.01),
        "thousandths": partial(nms_by_offset_corners, 0.001),
    },
    in_float32=["narrowed_areas"],
)

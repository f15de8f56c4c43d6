"""Values on the edge between two branches of an operator: ties, halves and exact thresholds.

Random floats never meet those, so a kernel that takes the wrong branch there would pass.
"""

from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from npu_emu import ops
from npu_emu.checks.distances import spacing
from npu_emu.target.numerics.dtypes import is_float

Arrays = Mapping[int, np.ndarray]


def on_edges(op: ops.Op, arrays: Arrays, rng: Generator) -> Arrays:
    """Replacements for some of the seeded float `arrays`, by input position."""

    def changed(at: int, share: float, values: object) -> Arrays:
        x = arrays[at]
        return {at: np.where(rng.random(x.shape) < share, values, x)}  # type: ignore[call-overload]

    x, last = arrays.get(0), max(arrays, default=0)
    match op:
        case ops.MaxPoolV3() | ops.MaxPoolV3Grad() | ops.ReduceMax() | ops.ReduceMin() if (
            x is not None
        ):
            return {0: _with_ties(x)}
        case ops.MoeGatingTopKSoftmax() if x is not None:
            return {0: _with_ties(x)}
        case ops.Relu() if x is not None:
            return changed(0, 1 / 8, 0)
        case ops.ReluGrad() if 1 in arrays:
            return changed(1, 1 / 8, 0)
        case ops.Cast() if x is not None and not is_float(op.dst_type):
            return changed(
                0, 1 / 2, np.rint(8 * np.abs(x) if op.dst_type.kind == "u" else 8 * x) / 2
            )
        case ops.Cast() if x is not None:
            narrowed = x.astype(op.dst_type)
            return changed(0, 1 / 4, narrowed.astype(float) + np.sign(x) * spacing(narrowed) / 2)
        case ops.DynamicQuant() if x is not None and x.size >= 4 * x.shape[-1]:
            return _quantised_rows(op, arrays, rng)
        case ops.BatchMultiClassNonMaxSuppression() if 1 in arrays:
            tied = np.where(
                rng.random(arrays[1].shape) < 1 / 4, op.score_threshold, np.rint(8 * arrays[1]) / 8
            )
            return changed(1, 1 / 2, tied)
        case ops.PSROIPoolingV2() | ops.PSROIPoolingGradV2D() if 1 in arrays:
            halves = np.floor(arrays[1]) + np.array([0, 0.5, 0.5, 0.5, 0.5])[:, None]
            return changed(1, 1 / 2, halves)
        case ops.RoiExtractor() if last and arrays[last].ndim == 2:
            return {last: _at_each_level(arrays[last], op.finest_scale, len(op.spatial_scale))}
    return {}


def _with_ties(x: np.ndarray) -> np.ndarray:
    """The first half takes only a few values."""
    is_coarse = np.arange(x.size).reshape(x.shape) < x.size / 2
    return np.where(is_coarse, np.rint(2 * x).clip(-2, 2) / 2, x)


def _quantised_rows(op: ops.DynamicQuant, arrays: Arrays, rng: Generator) -> Arrays:
    """One row is zeros, and in another the scale is 1, and each value lies between two steps."""
    x, largest = arrays[0], 7 if op.dst_type == 29 else 127
    rows = x.reshape(-1, x.shape[-1]).copy()
    rows[0], rows[1] = 0, rng.integers(-largest, largest, x.shape[-1]) + 0.5
    rows[1, 0] = largest
    return {0: rows.reshape(x.shape)}


def _at_each_level(rois: np.ndarray, finest: float, levels: int) -> np.ndarray:
    """Every other RoI from the first is a square at, or just past, the start of a level."""
    sides = np.outer(finest * 2.0 ** np.arange(1, levels), [1, 1.05]).ravel()[: len(rois[::2])]
    rois = rois.copy()
    rois[::2][: len(sides), 1:] = np.outer(sides, [0, 0, 1, 1])
    return rois

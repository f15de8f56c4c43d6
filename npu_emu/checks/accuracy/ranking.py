"""Whether a TopK, an ArgMax or an NMS that picks other items has only swapped near ties."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from npu_emu.checks.accuracy.masks import is_masked
from npu_emu.checks.accuracy.selection import suppresses
from npu_emu.checks.metrics import MAX_DISTANCE, distance
from npu_emu.compiler.graph import Node
from npu_emu.layout.tensor import to_numpy
from npu_emu.ops.tensor.reduction import ArgMaxV2, ArgMin
from npu_emu.ops.tensor.selection import TopKV2
from npu_emu.runtime.stepping import Step
from npu_emu.target.numerics.dtypes import is_float

NEAR_TIE = 0.02
# Where this many picks are scrambled over this share of their own range, they have no order left.
_MANY_PICKS, _SCRAMBLED = 8, 0.25
# Rounding moves a key by less than this share of its size, or a logit by less than this much.
_KEY_NOISE, _LOGIT_NOISE = 0.01, 0.05


@dataclass(frozen=True)
class Swaps:
    """How the emulation's picks at one node differ from the reference's.

    Attributes:
        count: the positions that hold another item.
        gap: the largest difference between the true keys of two such items.
        severity: that difference over the largest that is a near tie.
        loses_order: whether the order is all that the node gives, or is gone among its picks.
        within_rounding: whether ordinary rounding of the keys explains every swap.
    """

    node: str
    count: int
    gap: float
    severity: float
    loses_order: bool = False
    within_rounding: bool = True

    @property
    def are_near_ties(self) -> bool:
        return self.severity < 1


@dataclass(frozen=True, eq=False)
class Ranking:
    """The keys and the picks of a TopK or an ArgMax in one run, with the ranked axis last."""

    node: str
    keys: np.ndarray
    picks: np.ndarray

    @classmethod
    def of(cls, step: Step) -> "Ranking":
        op, keys = step.node.op, step.inputs[0]
        assert keys
        assert isinstance(op, TopKV2 | ArgMaxV2 | ArgMin)
        axis, picks = op.dim if isinstance(op, TopKV2) else op.dimension, to_numpy(step.outputs[-1])
        picks = np.moveaxis(picks, axis, -1) if picks.ndim == keys.desc.rank else picks[..., None]
        return cls(step.node.onnx_name, np.moveaxis(to_numpy(keys), axis, -1), picks)

    @np.errstate(all="ignore")
    def swaps(self, emulated: "Choice") -> Swaps | None:
        """None if the picks are the same, or cannot be set against each other."""
        picks = emulated.picks
        if picks.shape != self.picks.shape or np.array_equal(picks, self.picks):
            return None
        keys = self.keys.astype(np.float64)
        right, found = (np.take_along_axis(keys, each, -1) for each in (self.picks, picks))
        gaps = np.where(right == found, 0, np.nan_to_num(np.abs(right - found), nan=np.inf)).max(-1)
        live = np.isfinite(keys) & ~is_masked(keys)
        typical = np.median(np.abs(keys[live])) if live.any() else 0
        size = np.maximum(np.maximum(np.abs(right), np.abs(found)).max(-1), typical)
        spread = keys.max(-1, where=live, initial=-np.inf) - keys.min(
            -1, where=live, initial=np.inf
        )
        if keys.shape[-1] < _MANY_PICKS:
            # The spread of a short row may be the very gap that is in question.
            spread = np.maximum(np.maximum(spread, np.median(spread)), np.minimum(size, 1))
        # An outlier must not make every other pair a tie.
        near_tie = NEAR_TIE * np.clip(spread, 0, 2 * size)
        taken = picks.shape[-1]
        scrambled = taken >= _MANY_PICKS and (gaps > _SCRAMBLED * np.ptp(right, -1)).any()
        return Swaps(
            self.node,
            int(np.count_nonzero(picks != self.picks)),
            float(gaps.max()),
            float(np.where(gaps > 0, np.nan_to_num(gaps / near_tie, nan=np.inf), 0).max()),
            loses_order=bool(taken == keys.shape[-1] or scrambled),
            within_rounding=bool(np.all(gaps <= np.maximum(_KEY_NOISE * size, _LOGIT_NOISE))),
        )


@dataclass(frozen=True, eq=False)
class Suppression:
    """What an NMS read and picked in one run.

    An earlier selection may have reordered the candidates, so each array is sorted by itself.

    Attributes:
        keys: the scores, best first.
        extents: the widths and heights of the boxes, largest first.
        picks: its integer outputs, which are indices or counts.
    """

    node: str
    keys: np.ndarray
    extents: np.ndarray
    picks: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, step: Step) -> "Suppression":
        boxes, scores = (to_numpy(x).astype(np.float64) for x in step.inputs[:2] if x)
        extents = np.abs(boxes[..., 2:4] - boxes[..., :2])
        picks = [to_numpy(y).ravel() for y in step.outputs if not is_float(y.desc.dtype)]
        descending = (-np.sort(-each, axis=None) for each in (scores, extents))
        return cls(step.node.onnx_name, next(descending), next(descending), np.concatenate(picks))

    @np.errstate(all="ignore")
    def swaps(self, emulated: "Choice") -> Swaps | None:
        """If the candidates are right, other picks can only come from ties at its thresholds."""
        assert isinstance(emulated, Suppression)
        if np.array_equal(emulated.picks, self.picks):
            return None
        x, y = _common_start(emulated.keys, self.keys)
        gap = float(np.where(x == y, 0, np.abs(x - y)).max(initial=0))
        errors = (
            gap and gap / np.abs(y).max(where=np.isfinite(y), initial=0),
            distance(*_common_start(emulated.extents, self.extents)),
        )
        return Swaps(
            self.node, 1, gap, float(np.nan_to_num(errors, nan=np.inf).max()) / MAX_DISTANCE
        )


Choice = Ranking | Suppression
Choices = Mapping[str, Choice]
"""What each TopK, ArgMax and NMS did in one run, by its name."""


def ranks(node: Node) -> bool:
    return isinstance(node.op, TopKV2 | ArgMaxV2 | ArgMin)


def choices_of(step: Step) -> dict[str, Choice]:
    """Empty unless the node is a TopK, an ArgMax or an NMS."""
    if ranks(step.node):
        return {step.node.onnx_name: Ranking.of(step)}
    return {step.node.onnx_name: Suppression.of(step)} if suppresses(step.node) else {}


def _common_start(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return x[: y.size], y[: x.size]

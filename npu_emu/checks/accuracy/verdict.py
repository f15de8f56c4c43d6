"""Whether an output is close enough to its reference. docs/accuracy.md states the rules."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npu_emu.checks.accuracy.closeness import Deviation, Errors
from npu_emu.checks.accuracy.masks import without_masks
from npu_emu.checks.accuracy.paths import OutputPath
from npu_emu.checks.accuracy.ranking import Swaps
from npu_emu.checks.accuracy.selection import match_rows
from npu_emu.checks.metrics import MAX_DISTANCE, MIN_COSINE, Metrics, as_numbers, measure
from npu_emu.target.numerics.dtypes import is_float

MAX_UNEQUAL = 0.01
MAX_UNMATCHED = 0.1
_LARGEST_FP16 = float(np.finfo(np.float16).max)

_ONLY_NEAR_TIES = "swaps only near ties"


@dataclass(frozen=True)
class OutputVerdict:
    """One output on one sample.

    Attributes:
        severity: the error over what is allowed, by the rule that it breaks most.
        doubt: why the check cannot tell whether it is right; "" if it can.
        excuse: why a difference does no harm; "" if none needs excusing.
    """

    output: str
    sample: int
    severity: float
    remark: str
    metrics: Metrics | None
    sample_name: str = ""
    doubt: str = ""
    excuse: str = ""

    @property
    def fails(self) -> bool:
        return not self.severity < 1

    @property
    def is_near_tie(self) -> bool:
        return _ONLY_NEAR_TIES in self.doubt

    @property
    def ok(self) -> bool:
        return not (self.fails or self.doubt)


class Ruling(NamedTuple):
    severity: float
    remark: str = ""
    doubt: str = ""
    excuse: str = ""


@dataclass(frozen=True)
class Criterion:
    """The rules for one output on one sample.

    Attributes:
        overflows: values overflow on the way, so a few wrong elements are no rounding noise.
        flips: a threshold on the way fell differently, which may move a few elements far.
        any_flips: one did so anywhere. It may decide a size, which the graph does not show.
        allowance: the share of the usual limits that a float output may use.
    """

    path: OutputPath
    overflows: bool = False
    flips: bool = False
    any_flips: bool = False
    allowance: float = 1.0

    def judge(
        self, x: np.ndarray, y: np.ndarray, swaps: Sequence[Swaps]
    ) -> tuple[Ruling, Metrics | None]:
        """`x` against the reference `y`. `swaps` are those of the selections on the path."""
        ruling, metrics = Ruling(math.inf, f"shape {list(x.shape)} against {list(y.shape)}"), None
        unequal = 0
        if x.shape == y.shape:
            if is_float(y.dtype):
                x, y = without_masks(x, y)
            metrics = measure(x, y)
            ruling = self._in_place(x, y, metrics)
            unequal = int(np.count_nonzero(x != y)) if self._is_discrete(y) else 0
        elif self._has_rounded_length(x, y):
            ruling = Ruling(0, ruling.remark, f"a size is rounded the other way: {ruling.remark}")
        worst = max(swaps, key=lambda each: each.severity, default=None)
        differs = ruling.severity >= 1 or unequal
        if worst and differs and not worst.are_near_ties:
            fault = f"confuses keys that are {worst.gap:.3g} apart"
            if not self.path.ranked:
                fault = "picks other boxes, from scores or sizes that are wrong"
            severity = max(ruling.severity, worst.severity)
            return Ruling(severity, f"node {worst.node!r} {fault}"), metrics
        if (ruling.severity >= 1 or ruling.doubt) and self.path.selected:
            ruling = self._in_any_order(x, y, worst) or ruling
        swapped = sum(each.count for each in swaps)
        if worst and 1 <= ruling.severity < math.inf and 0 < unequal <= swapped:
            ruling = Ruling(0, ruling.remark, _near_ties(worst, "but its picks are the result"))
        if worst and differs and not worst.within_rounding:
            doubt = f"node {worst.node!r} swaps keys {worst.gap:.2g} apart, more than rounding does"
            ruling = ruling._replace(doubt=doubt, excuse="")
        elif self.overflows and unequal and not (swapped or ruling.doubt or ruling.excuse):
            ruling = ruling._replace(doubt="a few values differ, and values overflow on its way")
        return ruling, metrics

    def _has_rounded_length(self, x: np.ndarray, y: np.ndarray) -> bool:
        """Whether a threshold explains another shape, as when a speech model rounds durations."""
        is_near = x.ndim == y.ndim and abs(x.size - y.size) <= MAX_UNMATCHED * y.size
        is_plain = not (self.overflows or self.path.selected)
        return self.any_flips and is_plain and is_near and bool(np.isfinite(as_numbers(x)).all())

    def _is_discrete(self, y: np.ndarray) -> bool:
        return not is_float(y.dtype) or (self.path.indexed and bool(np.all(np.rint(y) == y)))

    def _in_place(self, x: np.ndarray, y: np.ndarray, metrics: Metrics) -> Ruling:
        if not y.size:
            return Ruling(0)
        xs, ys = as_numbers(x), as_numbers(y)
        if bad := np.count_nonzero(~np.isfinite(xs) & np.isfinite(ys)):
            return Ruling(math.inf, f"{bad:,} of {y.size:,} values are inf or NaN")
        if rounded := self._rounded_indices(x, y):
            return Ruling(math.inf, f"{rounded:,} whole numbers are rounded")
        if not is_float(y.dtype):
            return _in_integers(x, y)
        saturated = (np.abs(xs) == _LARGEST_FP16) & (np.abs(ys) > 1.001 * _LARGEST_FP16)
        if bad := np.count_nonzero(saturated):
            return Ruling(math.inf, f"{bad:,} of {y.size:,} values are saturated")
        findings = [
            Deviation(metrics.distance / MAX_DISTANCE, f"off by {metrics.distance:.0%}"),
            Deviation((1 - metrics.cosine) / (1 - MIN_COSINE), f"cosine {metrics.cosine:.3f}"),
        ]
        doubt = ""
        if 0 < metrics.max_error < math.inf:
            errors = Errors(x, y)
            may_stray = self.flips and errors.share_of_outliers() < MAX_UNEQUAL
            findings += self._local_findings(errors, may_stray and not self.overflows)
            element = errors.in_elements()
            if self.overflows:
                findings.append(element)
            elif element.severity >= 1 and not may_stray:
                doubt = f"{element.remark}, which is much for its channel"
        broken = (finding.remark for finding in findings if finding.severity >= 1)
        severity = float(max(finding.severity for finding in findings)) / self.allowance
        reached = f"an overflow reaches it, and it is off by {metrics.distance:.2%}"
        return (
            Ruling(severity, next(broken, reached))
            if severity >= 1
            else Ruling(severity, "", doubt)
        )

    def _local_findings(self, errors: Errors, may_stray: bool) -> Iterator[Deviation]:
        """With `may_stray`, single rows and channels are not judged."""
        if self.path.parts is not None and self.path.parts.shape == errors.y.shape:
            yield from errors.in_parts(self.path.parts)
        if not may_stray:
            yield max(errors.in_groups(), default=Deviation(0))
        yield max(errors.in_differences(by_row=not may_stray), default=Deviation(0))

    def _in_any_order(self, x: np.ndarray, y: np.ndarray, swaps: Swaps | None) -> Ruling | None:
        counts = match_rows(x, y, exactly=not is_float(y.dtype))
        if counts is None:
            return None
        matched, rows = counts
        if matched < rows:
            # A candidate at the threshold may fall either way.
            allowed = max(int(rows * MAX_UNMATCHED), int(rows >= 5 and not self.overflows))
            severity = (rows - matched) / (allowed + 0.5)
            remark = f"{matched:,} of {rows:,} rows match in any order"
            if severity >= 1:
                at_threshold = rows - matched == 1 and not (self.path.ranked or self.overflows)
                if swaps and at_threshold:
                    return Ruling(0, remark, _near_ties(swaps, "but that changes one of few boxes"))
                return Ruling(severity, remark)
            if self.overflows:
                return Ruling(severity, remark, "a row is missing, and values overflow on its way")
        elif x.shape == y.shape and self._rounded_indices(*map(_sorted_rows, (x, y))):
            return Ruling(math.inf, "whole numbers are rounded")
        else:
            severity, remark = 0, "the same rows in another order"
        if self.path.in_detector or not self.path.ranked:
            return Ruling(severity, remark, excuse="its rows are candidates, which form a set")
        if swaps is None:
            return Ruling(severity, remark, "its order changes, and may be the result")
        if swaps.loses_order:
            return Ruling(severity, remark, _near_ties(swaps, "but their order is the result"))
        return Ruling(severity, remark, excuse=_near_ties(swaps, "which any rounding may do"))

    def _rounded_indices(self, x: np.ndarray, y: np.ndarray) -> int:
        """Elements of whole-numbered columns that are off by what fp16 or bf16 would round."""
        if not self.path.indexed or y.dtype.kind == "c":
            return 0
        x, y = (np.nan_to_num(a.astype(np.float64), posinf=0, neginf=0) for a in (x, y))
        whole = np.all(y % 1 == 0, axis=tuple(range(y.ndim - 1)) or None)
        near = (np.abs(x - y) <= np.abs(y) / 256) & (np.abs(y) < 2**24)
        return int(np.count_nonzero(whole & near & (x != y)))


def _in_integers(x: np.ndarray, y: np.ndarray) -> Ruling:
    """A mask is mostly background, so what differs also counts against the rest of it."""
    unequal = int(np.count_nonzero(x != y))
    if not unequal:
        return Ruling(0)
    values, counts = np.unique(y, return_counts=True)
    background = values[counts.argmax()]
    foreground = int(np.count_nonzero((x != background) | (y != background)))
    overall, in_foreground = unequal / y.size / MAX_UNEQUAL, unequal / foreground / MAX_UNMATCHED
    if overall >= min(in_foreground, 1):
        return Ruling(overall, f"{unequal:,} of {y.size:,} differ")
    remark = f"{unequal:,} of the {foreground:,} that are not {background} differ"
    if unequal == 1 and in_foreground >= 1:
        return Ruling(overall, remark, f"{remark}, perhaps at a threshold")
    return Ruling(in_foreground, remark)


def _near_ties(swaps: Swaps, consequence: str) -> str:
    return f"node {swaps.node!r} {_ONLY_NEAR_TIES} (within {swaps.gap:.2g}), {consequence}"


def _sorted_rows(x: np.ndarray) -> np.ndarray:
    return np.sort(x, max(x.ndim - 2, 0))


def gives_nothing(outputs: Mapping[str, np.ndarray]) -> bool:
    """Whether all outputs are empty, NaN, or the zeros and -1 that detectors pad with."""
    numbers = map(as_numbers, outputs.values())
    return all(np.all((x == 0) | np.isnan(x)) or np.all(x == -1) for x in numbers)

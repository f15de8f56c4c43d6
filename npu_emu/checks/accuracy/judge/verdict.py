"""The ruling on one output of one sample."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from npu_emu.checks.accuracy.judge.closeness import Deviation, Errors
from npu_emu.checks.accuracy.judge.masks import unmasked, without_masked
from npu_emu.checks.accuracy.judge.scales import Scale
from npu_emu.checks.metrics import Metrics, as_numbers, measure
from npu_emu.target.numerics.dtypes import is_float

_LARGEST_FP16 = float(np.finfo(np.float16).max)
_RARE = 1 / 400
"""A deep model has a few places that any rounding upsets. They may be this share of an output."""

BeyondNoise = Callable[[np.ndarray], np.ndarray]
"""Says which of an output's errors are more than rounding the data explains."""


@dataclass(frozen=True)
class OutputVerdict:
    """One output on one sample.

    Attributes:
        severity: the error over what is allowed, by the test that it does worst in.
        doubt: why the check cannot tell whether it is right; "" if it can.
        excuse: why a difference does no harm; "" if none needs excusing.
        tied: the share of the picked items that ties have changed on its way.
    """

    output: str
    sample: int
    severity: float
    remark: str
    metrics: Metrics | None
    sample_name: str = ""
    doubt: str = ""
    excuse: str = ""
    tied: float = 0.0

    @property
    def fails(self) -> bool:
        return not self.severity < 1

    @property
    def ok(self) -> bool:
        return not (self.fails or self.doubt)


def broken_values(x: np.ndarray, y: np.ndarray) -> Deviation:
    """The inf, NaN and saturated values of `x` that the reference `y` lacks. No use bears those."""
    if not is_float(y.dtype):
        return Deviation()
    xs, ys = as_numbers(x), as_numbers(y)
    if np.abs(xs).max(initial=0) < _LARGEST_FP16:
        return Deviation()
    if x.shape == y.shape:
        xs, ys = (a.ravel() for a in unmasked(x, y))
    else:
        ys = np.abs(ys).max(initial=0)
    saturated = (np.abs(xs) == _LARGEST_FP16) & (np.abs(ys) > 1.001 * _LARGEST_FP16)
    for what, bad in ("inf or NaN", ~np.isfinite(xs) & np.isfinite(ys)), ("saturated", saturated):
        if count := np.count_nonzero(bad):
            return Deviation(math.inf, f"{count:,} of {x.size:,} values are {what}")
    return Deviation()


@np.errstate(all="ignore")
def deviation(
    x: np.ndarray,
    y: np.ndarray,
    scale: Scale | None = None,
    *,
    indexed: bool = False,
    allowance: float = 1.0,
    beyond_noise: BeyondNoise = lambda errors: errors > 0,
) -> Deviation:
    """How far `x` is from passing for the reference `y`, element by element.

    If it passes, a remark names a rare place that is far off.

    Args:
        scale: that of the data set, if there is one.
        indexed: whether columns of whole numbers may be indices, and so must be exact.
        allowance: the share of the usual limits on size that it may use.
        beyond_noise: is asked only about rare places that are far off, and only if all
            else passes.
    """
    if x.shape != y.shape:
        return Deviation(math.inf, f"shape {list(x.shape)} against {list(y.shape)}")
    if y.dtype.kind == "c":
        x, y = (np.stack([a.real, a.imag], -1) for a in (x, y))
    if not is_float(y.dtype):
        unequal = int(np.count_nonzero(x != y))
        return Deviation(2.0 * unequal, f"{unequal:,} of {y.size:,} differ" * bool(unequal))
    if (broken := broken_values(x, y)).severity:
        return broken
    x, y = unmasked(x, y)
    if indexed and (rounded := _rounded_indices(x, y)):
        return Deviation(math.inf, f"{rounded:,} whole numbers are rounded")
    own = Scale.of(y)
    errors = Errors(x, y, own, scale or own)
    if not errors.distances.max(initial=0) > (scale or own).negligible:
        return Deviation()
    if (whole := errors.in_whole()).severity >= 1:
        return whole
    channels = list(errors.in_channels())
    parts = [*channels, *errors.in_decisions()]
    if widespread := [part.deviation for part in parts if part.share >= _RARE]:
        return max(widespread)
    size = max(
        each.severity
        for each in (whole, *(part.deviation for part in channels))
        if each.severity < 1
    )
    if size >= allowance:
        share = np.linalg.norm(x - y) / np.linalg.norm(y)
        return Deviation(size / allowance, f"an overflow reaches it, and it is off by {share:.2%}")
    rare = [part for part in (*parts, errors.in_elements()) if part.deviation.severity >= 1]
    for (severity, remark), _, where in rare:
        if beyond_noise(errors.distances * where).any():
            return Deviation(severity, f"{remark}, which rounding the data does not explain")
    within = (part.deviation.severity for part in parts if part.deviation.severity < 1)
    return Deviation(max([size, *within]), rare[0].deviation.remark if rare else "")


def metrics_of(x: np.ndarray, y: np.ndarray) -> Metrics | None:
    """msprobe's, without masked logits."""
    return measure(*without_masked(x, y)) if x.shape == y.shape else None


def _rounded_indices(x: np.ndarray, y: np.ndarray) -> int:
    """Elements of whole-numbered columns that are off by what fp16 or bf16 would round."""
    whole = np.all(y % 1 == 0, axis=tuple(range(y.ndim - 1)) or None)
    near = (np.abs(x - y) <= np.abs(y) / 256) & (np.abs(y) < 2**24)
    return int(np.count_nonzero(whole & near & (x != y)))


def gives_nothing(outputs: Mapping[str, np.ndarray]) -> bool:
    """Whether all outputs are empty, NaN, or the zeros and -1 that detectors pad with."""
    numbers = map(as_numbers, outputs.values())
    return all(np.all((x == 0) | np.isnan(x)) or np.all(x == -1) for x in numbers)

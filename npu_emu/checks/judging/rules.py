"""npu_emu's own rules for a result. docs/judging.md states them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from npu_emu.checks.distances import gap
from npu_emu.checks.judging.expectation import Expectation
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

BIAS = {BFLOAT16: 5e-3, FLOAT16: 2e-3, FLOAT32: 5e-5, FLOAT64: 5e-7}
"""The common factor, less 1, that rounded constants may put on a result."""


@dataclass(frozen=True)
class Figure:
    """One figure of a result, and the most that it may be."""

    name: str
    value: float
    limit: float
    ok: bool

    @classmethod
    def at_most(cls, name: str, value: float, limit: float) -> "Figure":
        return cls(name, float(value), float(limit), bool(value <= limit))

    def __str__(self) -> str:
        return f"{self.name} is {self.value:.3g}, where the limit is {self.limit:.3g}"


@dataclass(frozen=True, eq=False)
class Judgement:
    """The verdict on one result. The arrays have its origin shape.

    Attributes:
        expected: what it was set against.
        wrong: the elements that break a rule; if only the whole does, those that are off the most.
        cause: the pattern of the errors, if they show one.
    """

    rules: Sequence[Figure]
    expected: np.ndarray = field(repr=False)
    wrong: np.ndarray = field(repr=False)
    cause: str | None = None
    notes: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        return all(rule.ok for rule in self.rules)

    def worst(self, actual: np.ndarray) -> tuple[int, ...]:
        """The index of the wrong element with the largest error."""
        errors = np.where(self.wrong, gap(actual, self.expected), -1)
        return tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))


def broken(rules: Sequence[Figure]) -> str:
    return "; ".join(str(rule) for rule in rules if not rule.ok)


def closest_call(rules: Sequence[Figure]) -> str:
    """For a table: how much of its limit the tightest rule uses."""
    shares = [r.value / r.limit for r in rules if r.limit and r.ok == (r.value <= r.limit)]
    return f"{max(shares):.3g} of the limit" if shares else ""


def by_own_rules(actual: np.ndarray, expectation: Expectation) -> Judgement:
    """A kernel may follow the exact formula, or the device's where rounding makes that another."""
    exact = _against(actual, expectation.exact, expectation)
    if exact.ok or expectation.emulated is None:
        return exact
    emulated = _against(actual, expectation.emulated, expectation)
    is_nearer = not emulated.rules[0].ok and 2 * emulated.wrong.sum() < exact.wrong.sum()
    return emulated if emulated.ok or is_nearer else exact


@np.errstate(all="ignore")
def _against(actual: np.ndarray, centre: np.ndarray, expectation: Expectation) -> Judgement:
    ratios, noise = expectation.ratios(actual, centre), expectation.noise
    rules = [Figure.at_most("the largest error over its bound", ratios.max(initial=0), 1)]
    counts = np.isfinite(actual) & np.isfinite(centre) & (noise > 0)
    counts &= (actual != 0) | (centre != 0)
    if counts.any():
        errors, noise, slack = ((actual - centre)[counts], noise[counts], expectation.slack[counts])
        # The elements of a row share the errors of its statistics, so rows count, too.
        rows = max(counts.any(-1).sum() if counts.ndim else 1, 1)
        spread = np.sqrt(np.square((np.abs(errors) - slack).clip(0) / noise).mean())
        limit = 1.25 + 4 / math.sqrt(errors.size) + 0.75 / math.sqrt(rows)
        rules.append(Figure.at_most("the RMS error over a right kernel's", spread, limit))
        signal = centre[counts] / (noise + slack / 4)
        if power := signal @ signal:
            factor = signal @ (errors / (noise + slack / 4)) / power
            limit = max(expectation.bias, 4 * math.sqrt(errors.size / rows / power))
            rules.append(Figure.at_most("the common relative error", abs(factor), limit))
    if all(rule.ok for rule in rules):
        return Judgement(rules, centre, np.zeros(centre.shape, bool))
    return Judgement(rules, centre, ratios > (1 if ratios.max() > 1 else ratios.max() / 2))

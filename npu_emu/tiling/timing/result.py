"""An estimated time, and where it goes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from npu_emu.target.chips import Chip
from npu_emu.tiling.timing.accuracy import COVERAGE, Family, describe_error, median_error, range_of
from npu_emu.tiling.timing.pipes import Numbers

STEPS_IN_A_TIMELINE = 16


class Interval(NamedTuple):
    """A unit works on its core's `step`-th block or tile, from `start`. Times are microseconds."""

    unit: str
    step: int
    start: float
    duration: float


@dataclass(frozen=True)
class Time:
    """An estimate.

    Attributes:
        busy: the microseconds for which each unit of the busiest core works. Units work side by
            side, so these add up to more than the whole. "launch" is the start of the kernel, and
            "link" the transfers between devices.
        family: the measurements that its formula was held against; None if there are none.
        timeline: the first steps of the busiest core, if the kernel's tiling is known.
        steps: how many that core takes in all.
    """

    microseconds: float
    busy: Mapping[str, float]
    family: Family | None
    timeline: tuple[Interval, ...] = ()
    steps: int = 0

    @property
    def shares(self) -> dict[str, float]:
        """For each unit that works, its share of the time."""
        return {unit: time / self.microseconds for unit, time in self.busy.items() if time}

    @property
    def bound_by(self) -> str:
        """The unit that works longest."""
        return max(self.busy, key=self.busy.__getitem__, default="")

    def then(self, later: "Time") -> "Time":
        """This, and `later` after it."""
        busy = Counter(self.busy)
        busy.update(later.busy)
        return replace(self, microseconds=self.microseconds + later.microseconds, busy=dict(busy))

    def times(self, count: float) -> "Time":
        busy = {unit: count * time for unit, time in self.busy.items()}
        return Time(count * self.microseconds, busy, self.family)


NO_TIME = Time(0.0, {}, None)


def describe_time(microseconds: float) -> str:
    """To three digits, which is already more than an estimate is good for."""
    for unit in ("µs", "ms"):
        if microseconds < 999.5:
            return f"{microseconds:.3g} {unit}"
        microseconds /= 1000
    return f"{microseconds:.3g} s"


def describe_trust(microseconds: float, family: Family | None, chip: Chip) -> str:
    """The range of an estimate, and the evidence for it."""
    span = " to ".join(map(describe_time, range_of(microseconds, family, chip)))
    if median_error(family, chip) is None:
        return f"{describe_error(family, chip)} Its range, {span}, is borrowed and may not hold."
    often = f"at least {10 * COVERAGE:.0f} times in 10"
    return f"Expect {span}; such a range holds {often}. {describe_error(family, chip)}"


def overlap(first: Numbers, second: Numbers, exposed: Numbers) -> Numbers:
    """Two jobs side by side, of which the share `exposed` of the shorter is not hidden."""
    return np.maximum(first, second) + exposed * np.minimum(first, second)

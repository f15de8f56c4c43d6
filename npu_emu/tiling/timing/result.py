"""An estimated time, and where it goes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from npu_emu.tiling.timing.accuracy import Family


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
    """

    microseconds: float
    busy: Mapping[str, float]
    family: Family | None
    timeline: tuple[Interval, ...] = ()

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
        return Time(self.microseconds + later.microseconds, dict(busy), self.family, self.timeline)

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


def overlap(first: float, second: float, exposed: float) -> float:
    """Two jobs side by side, of which the share `exposed` of the shorter is not hidden."""
    return max(first, second) + exposed * min(first, second)

"""Looks for a wrong element in one input's gradient, with a bounded number of probes."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from npu_emu.checks.gradients.probe import GradientProbe, Reading

_ELEMENTS_PER_PART = 4096
_MOST_DESCENTS = 8
_SUSPECTS = 6


class Effort(NamedTuple):
    """Up to `elements` are read one by one; a larger input is projected in at most `parts`.

    With `hunts`, the likeliest elements are read even though every projection passes.
    """

    elements: int
    parts: int
    hunts: bool


THOROUGH, QUICK = Effort(128, 16, True), Effort(8, 2, False)


class Search:
    """Attributes:
    examined: the readings of single elements.
    wrong: whether any reading, of an element or of many, shows a fault.
    """

    def __init__(self, probe: GradientProbe, effort: Effort, hint: np.ndarray | None) -> None:
        self.probe, self.effort = probe, effort
        self.examined: dict[int, Reading] = {}
        self.wrong = False
        self._look_at_extremes()
        if probe.live.sum() <= effort.elements:
            for index in np.flatnonzero(probe.live).tolist():
                self._examine(index)
        else:
            for index in [] if hint is None else self._suspects(hint.ravel()):
                self._examine(index)
            self._project()
        self._project_whole()

    def worst(self) -> tuple[int, Reading]:
        """The element with the largest error, of those that are wrong if any is."""
        smooth = [item for item in self.examined.items() if not item[1].is_kink]
        return max(
            smooth or self.examined.items(),
            key=lambda item: (item[1].is_wrong, np.nan_to_num(item[1].error, nan=np.inf)),
        )

    def _examine(self, index: int | np.integer) -> Reading:
        index, probe = int(index), self.probe
        if index not in self.examined:
            self.examined[index] = reading = probe.element(index)
            self.wrong |= reading.is_wrong
            probe.live[index] &= not reading.is_kink
        return self.examined[index]

    def _look_at_extremes(self) -> None:
        """inf, NaN and saturated values are faults, unless a kink or a true overflow explains them.
        Either way they would drown a projection."""
        probe = self.probe
        largest = float(ml_dtypes.finfo(probe.gradient.dtype).max)
        extremes = np.flatnonzero(probe.live & ~(np.abs(probe.claims) < largest))
        for index in probe.rng.permutation(extremes)[:_SUSPECTS]:
            overflows = abs(probe.element(index).measured) > 0.99 * largest
            if not (overflows or probe.reaches_kink(index)):
                self._examine(index)
        probe.live[extremes] = False

    def _suspects(self, hint: np.ndarray) -> list[int]:
        errors = np.where(self.probe.live, np.nan_to_num(np.abs(self.probe.claims - hint)), 0)
        ranked = (
            np.argsort(score)[-_SUSPECTS:] for score in (errors, errors / self.probe.allowances)
        )
        return [index for indices in ranked for index in indices if errors[index]]

    def _project(self) -> None:
        """Follow the most suspicious part down to an element, and again if that is a kink."""
        probe, live = self.probe, np.flatnonzero(self.probe.live)
        count = min(max(len(live) // _ELEMENTS_PER_PART, 2), self.effort.parts)
        parts = np.array_split(live, count)
        readings = [probe.random(part) for part in parts]
        for _ in range(_MOST_DESCENTS):
            at = int(np.argmax([reading.suspicion for reading in readings]))
            if not (len(parts[at]) and (self.effort.hunts or readings[at].suspicion > 1)):
                break
            index = self._descend(parts[at])
            if not self._examine(index).is_kink:
                break
            # Kinks come in families: every zero before a ReLU, every value on a bound.
            probe.live &= probe.x != probe.x[index]
            for at, part in enumerate(parts):
                if not probe.live[part].all():
                    parts[at] = part[probe.live[part]]
                    readings[at] = probe.random(parts[at])
        for part, reading in zip(parts, readings):
            probe.live[part] &= not reading.is_kink
            self.wrong |= reading.is_wrong and probe.random(part).suspicion > 0.25

    def _descend(self, indices: np.ndarray) -> int:
        while len(indices) > 1:
            halves = np.array_split(indices, 2)
            readings = map(self.probe.random, halves)
            indices = halves[int(np.argmax([reading.error + reading.bend for reading in readings]))]
        return int(indices[0])

    def _project_whole(self) -> None:
        probe, live = self.probe, np.flatnonzero(self.probe.live)
        if not len(live):
            return
        self.wrong |= probe.aligned(live).is_wrong
        if probe.problem.linear:
            self.wrong |= probe.adjoint(live).is_wrong
        if self.wrong and not self.examined:
            self._examine(self._descend(live))

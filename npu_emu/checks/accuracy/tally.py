"""The verdicts of one variant of a model over a data set, and its worst samples."""

import math
from collections import defaultdict
from dataclasses import replace

from npu_emu.checks.accuracy.experiment import Witness
from npu_emu.checks.accuracy.judge.sample import MOST_TIED, Reference
from npu_emu.checks.accuracy.judge.verdict import OutputVerdict
from npu_emu.checks.accuracy.task import Scores
from npu_emu.target.readings import Reading

_MOST_KEPT = 4


class Tally:
    """Of the model under some other `readings` of the device, or under none.

    Attributes:
        worst: the few samples that are furthest from passing, each with how far it is.
        furthest: the largest distance of a failing output, and its sample.
    """

    def __init__(self, scores: Scores, readings: tuple[Reading, ...] = ()) -> None:
        self.scores, self.readings = scores, readings
        self.verdicts: list[OutputVerdict] = []
        self.worst: list[tuple[float, Reference]] = []
        self.furthest: tuple[float, Reference | None] = 0, None

    def add(self, reference: Reference, verdicts: list[OutputVerdict], loss: float = 0) -> None:
        """`loss` is what a deciding metric loses on the sample, if there is one."""
        self.verdicts += verdicts
        self.worst.append((max(reference.shortfall(verdicts), loss), reference))
        self.worst = sorted(self.worst, key=lambda each: -each[0])[:_MOST_KEPT]
        if (distance := distance_of([each for each in verdicts if each.fails])) > self.furthest[0]:
            self.furthest = distance, reference

    def close(self, samples: int) -> None:
        """Ties are bound to come up in a data set, and are a doubt only if they change much."""
        tied: dict[str, float] = defaultdict(float)
        for verdict in self.verdicts:
            tied[verdict.output] += verdict.tied / samples
        self.verdicts = [
            replace(verdict, doubt="")
            if verdict.tied and tied[verdict.output] < MOST_TIED
            else verdict
            for verdict in sorted(self.verdicts, key=lambda verdict: verdict.sample)
        ]

    @property
    def fails(self) -> bool:
        return any(verdict.fails for verdict in self.verdicts) or bool(self.scores.refused())

    @property
    def unsound(self) -> set[int]:
        """The indices of the samples that do not pass by themselves."""
        return {verdict.sample for verdict in self.verdicts if not verdict.ok}

    def witness(self, most: int = 1) -> Witness | None:
        """The worst samples, if it does not pass and more precision might mend that."""
        unsound = self.unsound
        bad = [(far, each) for far, each in self.worst if far >= 1 and each.sample.index in unsound]
        if self.scores.accept is None:
            return (
                Witness([each for _, each in bad[:most]], bad[0][0], self.readings) if bad else None
            )
        if bad:
            return Witness([bad[0][1]], bad[0][0], self.readings, lambda *_: 0)
        losing = [(loss, each) for loss, each in self.worst if loss > 0]
        excess = self.scores.excess()
        if not (losing and excess):
            return None
        # They must get as much better as the whole data set has to.
        allowed = sum(loss for loss, _ in losing) / excess
        return Witness(
            [each for _, each in losing],
            excess,
            self.readings,
            lambda outputs, each: (
                self.scores.loss(outputs, each.outputs, each.sample.index) / allowed
            ),
        )


def distance_of(verdicts: list[OutputVerdict]) -> float:
    return max(
        (each.metrics.distance if each.metrics else math.inf for each in verdicts), default=0
    )

"""Works on a quantised model until it meets a metric, on samples that it has not tuned on."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from npu_emu._base.reporting.progress import counter, track
from npu_emu.checks.accuracy.task import Score, Scores, Task
from npu_emu.checks.data.datasets import Sample, Unusable
from npu_emu.editing.int8.layers import Layer
from npu_emu.editing.quantising.calibration import calibrate, gather_statistics
from npu_emu.editing.quantising.deploy import Setting
from npu_emu.editing.quantising.refitting import can_refit, refit
from npu_emu.editing.quantising.sensitivity import by_sensitivity
from npu_emu.errors import NpuEmuError, blame, require
from npu_emu.runtime import Model

Settings = Mapping[str, Setting]

_ONE_IN = 4


@dataclass(frozen=True)
class Part:
    """Every fourth sample from the second on is held out, and the others are to tune on."""

    samples: Iterable[Sample | Unusable]
    count: int | None
    is_held_out: bool

    def __iter__(self) -> Iterator[Sample]:
        for at, sample in enumerate(islice(self.samples, self.count)):
            if isinstance(sample, Unusable):
                raise NpuEmuError(f"{sample.name}: {sample.cause}")
            if (at % _ONE_IN == 1) == self.is_held_out:
                yield sample


class Trial(NamedTuple):
    settings: Settings
    scores: list[Score]
    ok: bool


class Tuner:
    """`deployed` gives the emulated deploy model in which the layers of some settings are int8.

    Attributes:
        in_fp16: how the float model does on the same chip.
        in_float: the layers that it has left out.
        notes: what each stage has reached.
    """

    def __init__(
        self,
        exact: Model,
        deployed: Callable[[Settings], Model],
        parts: tuple[Part, Part],
        task: Task,
        seconds: float | None,
    ) -> None:
        self._exact, self._deployed, self._task = exact, deployed, task
        self._deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        self._tuning, self._held_out = parts
        require(
            next(iter(self._held_out), None),
            "a metric is judged on samples that are held out, so it needs at least two",
        )
        self.notes: list[str] = []
        self.in_float: list[str] = []
        self.in_fp16 = self._judged({})

    def run(self, layers: Mapping[str, Layer], symmetric: bool) -> tuple[Trial, int]:
        """Gives the number of samples that it has tuned on too."""
        records, count = calibrate(self._exact, layers, self._tuning, None, symmetric)
        best = self._judged({name: Setting(record) for name, record in records.items()})
        self._note("Calibration alone", best)
        if best.ok or not self._has_time():
            return best, count
        refitted = self._refitted(layers, best.settings, symmetric)
        self._note("Balanced and rounded together", tuned := self._judged(refitted))
        best = max(tuned, best, key=lambda trial: (trial.ok, _worst(trial)))
        if not best.ok and not self.in_fp16.ok:
            self.notes.append(
                "The float model misses the target on this chip too; `adapt` it first."
            )
        elif not best.ok and self._has_time():
            errors = {name: setting.error for name, setting in refitted.items()}
            # A layer that was only calibrated counts as the worst of the others.
            errors = {name: error or max(errors.values()) for name, error in errors.items()}
            order = by_sensitivity(self._exact, layers, errors, next(iter(self._tuning)).feeds)
            best = self._with_fewest_in_float(best.settings, order) or best
        return best, count

    def _refitted(self, layers: Mapping[str, Layer], start: Settings, symmetric: bool) -> Settings:
        names = [name for name in start if can_refit(layers[name])]
        samples = takewhile(lambda _: self._has_time(), self._tuning)
        seen, settings = gather_statistics(self._exact, names, samples), dict(start)
        for name in takewhile(lambda _: self._has_time(), track(list(seen), "Rounding layers")):
            settings[name] = refit(layers[name], seen.pop(name), symmetric)
        return settings

    def _with_fewest_in_float(self, settings: Settings, order: list[str]) -> Trial | None:
        """Doubles their number until that passes, and then bisects."""
        too_few, enough, found = 0, len(order), None
        with counter("Leaving layers in float") as advance:
            while enough - too_few > 1 and self._has_time():
                count = (too_few + enough) // 2 if found else min(2 * too_few or 1, enough - 1)
                trial = self._judged({n: x for n, x in settings.items() if n not in order[:count]})
                too_few, enough, found = (
                    (too_few, count, trial) if trial.ok else (count, enough, found)
                )
                advance()
        if found:
            self.in_float = order[:enough]
            self._note(f"With the {enough:,} most sensitive layer(s) in float", found)
        elif too_few:
            self.notes.append(f"It misses the target with {too_few:,} layer(s) in float too.")
        return found

    def _judged(self, settings: Settings) -> Trial:
        model, scores, is_finite = self._deployed(settings), Scores(self._task), True
        for sample in track(self._held_out, "Judging held-out samples", None):
            with blame(sample.name):
                found, wanted = model(sample.feeds), self._exact(sample.feeds)
            scores.add_outputs(found, wanted, sample.index)
            is_finite &= all(
                np.isfinite(found[name]).all() or not np.isfinite(y).all()
                for name, y in wanted.items()
            )
        return Trial(settings, scores.means(), bool(is_finite) and not scores.refused())

    def _has_time(self) -> bool:
        if time.monotonic() < self._deadline:
            return True
        late = "The time ran out, so more seconds may do better."
        self.notes += [late] * (late not in self.notes)
        return False

    def _note(self, stage: str, trial: Trial) -> None:
        scores = ", ".join(f"{score.metric} {score.emulated:.6g}" for score in trial.scores)
        self.notes.append(f"{stage}: {scores}.")


def _worst(trial: Trial) -> float:
    return float(np.nan_to_num([score.emulated for score in trial.scores], nan=-math.inf).min())

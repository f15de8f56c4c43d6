"""Works on a quantised model until it meets a metric, on samples that it has not tuned on."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple, TypeVar

import numpy as np

from npu_emu._base.reporting.progress import counter, track
from npu_emu.checks.accuracy.task import Score, Scores, Task
from npu_emu.checks.data.datasets import Sample, Unusable
from npu_emu.checks.data.records import Record
from npu_emu.editing.int8.layers import Layer
from npu_emu.editing.quantising.blocks import best_caution, blocks_of
from npu_emu.editing.quantising.calibration import calibrate, gather_statistics
from npu_emu.editing.quantising.deploy import Setting, Settings
from npu_emu.editing.quantising.refitting import can_refit, refit
from npu_emu.editing.quantising.sensitivity import by_sensitivity
from npu_emu.editing.quantising.statistics import DataStatistics
from npu_emu.errors import NpuEmuError, blame, require
from npu_emu.runtime import Model

T = TypeVar("T")

_ONE_IN = 4
_PROBE_EVERY, _MOST_PROBES = 3, 8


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


class Choice(NamedTuple):
    """The settings to write, from so many `samples`. The `sensitive` layers have none."""

    best: Trial
    samples: int
    notes: Sequence[str]
    sensitive: Sequence[str] = ()
    fp16_scores: Sequence[Score] = ()


def calibrated(
    exact: Model,
    layers: Mapping[str, Layer],
    samples: Iterable[Sample | Unusable],
    batch_num: int | None,
    symmetric: bool,
) -> Choice:
    records, count = calibrate(exact, layers, samples, batch_num, symmetric)
    return untuned(records, count, f"It was calibrated on {count:,} sample(s).")


def untuned(records: Mapping[str, Record], samples: int, note: str) -> Choice:
    settings = {name: Setting(record) for name, record in records.items()}
    return Choice(Trial(settings, [], True), samples, [note])


class Tuner:
    """`deployed` gives the emulated deploy model in which the layers of some settings are int8."""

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
        self._notes: list[str] = []
        self._in_float: list[str] = []
        self._in_fp16 = self._judged({})

    def run(self, layers: Mapping[str, Layer], symmetric: bool) -> Choice:
        start = calibrated(self._exact, layers, self._tuning, None, symmetric)
        best = self._judged(start.best.settings)
        self._note("Calibration alone", best)
        if not best.ok and self._has_time():
            best = self._improved(best, layers, symmetric)
        notes = [*start.notes, *self._notes]
        return Choice(best, start.samples, notes, self._in_float, self._in_fp16.scores)

    def _improved(self, best: Trial, layers: Mapping[str, Layer], symmetric: bool) -> Trial:
        refitted = self._refitted(layers, best.settings, symmetric)
        self._note("Balanced and rounded together", tuned := self._judged(refitted))
        best = max(tuned, best, key=lambda trial: (trial.ok, _worst(trial)))
        if not best.ok and not self._in_fp16.ok:
            self._notes.append(
                "The float model misses the target on this chip too; `adapt` it first."
            )
        elif not best.ok and self._has_time():
            errors = {name: setting.error for name, setting in refitted.items()}
            # A layer that was only calibrated counts as the worst of the others.
            errors = {name: error or max(errors.values()) for name, error in errors.items()}
            order = by_sensitivity(self._exact, layers, errors, next(iter(self._tuning)).feeds)
            best = self._with_fewest_in_float(best.settings, order) or best
        return best

    def _refitted(self, layers: Mapping[str, Layer], start: Settings, symmetric: bool) -> Settings:
        """Some samples first serve as probes of ranges that are fitted to the others."""
        seen = {name: DataStatistics() for name in start if can_refit(layers[name])}
        places = range(_PROBE_EVERY - 1, _MOST_PROBES * _PROBE_EVERY, _PROBE_EVERY)
        spared = [x for at, x in enumerate(islice(self._tuning, places.stop)) if at in places]
        others = (x for at, x in enumerate(self._tuning) if at not in places)
        gather_statistics(self._exact, seen, self._while_in_time(others))
        probes = [(sample.feeds, self._exact(sample.feeds)) for sample in spared]

        def roughly(name: str, caution: float) -> Setting:
            return refit(layers[name], seen[name], symmetric, caution, together=False)

        blocks = blocks_of([name for name in seen if seen[name].pixels])
        cautions: dict[str, float] = {}
        for block in self._while_in_time(track(blocks, "Trying blocks of layers")):
            cautions |= dict.fromkeys(block, best_caution(block, roughly, self._deployed, probes))
        gather_statistics(self._exact, seen, self._while_in_time(spared))
        settings = dict(start)
        for name in self._while_in_time(track(list(cautions), "Rounding layers")):
            settings[name] = refit(layers[name], seen.pop(name), symmetric, cautions[name])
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
            self._in_float = order[:enough]
            self._note(f"With the {enough:,} most sensitive layer(s) in float", found)
        elif too_few:
            self._notes.append(f"It misses the target with {too_few:,} layer(s) in float too.")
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

    def _while_in_time(self, steps: Iterable[T]) -> Iterator[T]:
        return takewhile(lambda _: self._has_time(), steps)

    def _has_time(self) -> bool:
        if time.monotonic() < self._deadline:
            return True
        late = "The time ran out, so more seconds may do better."
        self._notes += [late] * (late not in self._notes)
        return False

    def _note(self, stage: str, trial: Trial) -> None:
        scores = ", ".join(f"{score.metric} {score.emulated:.6g}" for score in trial.scores)
        self._notes.append(f"{stage}: {scores}.")


def _worst(trial: Trial) -> float:
    return float(np.nan_to_num([score.emulated for score in trial.scores], nan=-math.inf).min())

"""Which constants are fitted to which records, and the fit itself."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from benchmarks.device_times.records import Record
from npu_emu._base.frozen import set_fields
from npu_emu.tiling.timing.attention import Tasks, attention_cycles
from npu_emu.tiling.timing.constants import SEPARATE_CORES, STARTS, Constants, for_whole_models
from npu_emu.tiling.timing.library import library_cycles
from npu_emu.tiling.timing.work import Work

Values = Mapping[str, float]

# Every fit starts from these round guesses, so that no fold learns from the shipped constants.
LIBRARY = dict.fromkeys(STARTS, 5000) | {
    "core_start": 100,
    "code_fetch": 0.01,
    "elements_for_a_core": 1000,
    "in_l2": 0.5,
    "usable_l2": 0.5,
    "vector_slowdown": 1,
    "reduction": 300,
    "batched_row": 1000,
    "lone_row": 100,
    "mish_passes": 10,
    "transposing_passes": 10,
    "wide_passes": 10,
    "vector_exposed": 0.5,
    "cube_exposed": 0.5,
    "cube_slowdown": 1,
    "rescaling": 10,
    "widening": 10,
    "realigning": 10,
}
ATTENTION = {"attention_start": 20_000, "attention_task": 1000, "attention_exposed": 0.5}
TILING = {"full_speed_run": 512, "core_memory_rate": 64}
MODEL = {"start": 5000, "vector_slowdown": 1, "cube_slowdown": 1, "exposed": 0.5}
MEMORY_GBPS = {"Ascend310P3": 200, "Ascend310B1": 50}

_SHARES = ("in_l2", "usable_l2", "exposed")
_USUAL_ERROR = 0.1


class Study(NamedTuple):
    """Records, and the constants that are fitted to them alone.

    Attributes:
        guesses: where a fit starts.
        predict: gives the microseconds of every record for such values.
        pull: the weight with which each value is drawn to its guess.
    """

    records: Sequence[Record]
    guesses: Values
    predict: Callable[[Values], np.ndarray]
    pull: float = 0.05

    @property
    def measured(self) -> np.ndarray:
        return np.array([record.microseconds for record in self.records])


def fit(study: Study, weights: np.ndarray) -> Values:
    """Minimise the weighted logarithms of estimate / measurement, with outliers counted linearly.

    A constant of which the weighted records say nothing stays at its guess.
    """
    names, start = list(study.guesses), np.log(list(study.guesses.values()))
    measured, kept = study.measured, weights > 0

    def residuals(logs: np.ndarray) -> np.ndarray:
        errors = np.log(study.predict(dict(zip(names, np.exp(logs)))) / measured)[kept]
        robust = errors * np.sqrt(2 / (1 + np.hypot(1, errors / _USUAL_ERROR)))
        return np.append(np.sqrt(weights[kept]) * robust, study.pull * (logs - start))

    least = [0 if name == "cube_slowdown" else -np.inf for name in names]
    most = [0 if name.endswith(_SHARES) else np.inf for name in names]
    found = least_squares(residuals, start, bounds=(least, most), ftol=1e-4)
    return dict(zip(names, np.exp(found.x).tolist()))


def library_study(records: Sequence[Record]) -> Study:
    own = [record for record in records if record.family != "attention"]
    return Study(own, LIBRARY, _sums_of_kernels(own, constants))


def attention_study(records: Sequence[Record]) -> Study:
    own = [record for record in records if record.family == "attention"]
    tasks = Tasks(*np.transpose([record.counts for record in own]))
    mhz = np.array([record.chip.mhz for record in own])
    return Study(own, ATTENTION, lambda values: attention_cycles(tasks, constants(values)) / mhz)


def tiling_study(records: Sequence[Record]) -> Study:
    """The launch is that of the library's kernels, which no tiling helped to fit."""

    def predict(values: Values) -> np.ndarray:
        return np.array([record.counts(constants(values)).microseconds for record in records])

    return Study(records, TILING, predict)


def model_study(records: Sequence[Record]) -> Study:
    """The rates of memory in the table of chips came from these records, so they are fitted too.

    Without transformers, the records hardly say how fast vector instructions run: so few
    architectures need a firmer guess.
    """

    def of_models(values: Values) -> Constants:
        return for_whole_models(**{name: values[name] for name in MODEL})

    return Study(records, MODEL | MEMORY_GBPS, _sums_of_kernels(records, of_models), pull=0.3)


def constants(values: Values) -> Constants:
    return SEPARATE_CORES._replace(**values)


def _sums_of_kernels(
    records: Sequence[Record], read: Callable[[Values], Constants]
) -> Callable[[Values], np.ndarray]:
    by_chip = []
    for chip in dict.fromkeys(record.chip for record in records):
        kernels = [(at, w) for at, r in enumerate(records) if r.chip == chip for w in r.counts]
        owners, works = zip(*kernels)
        by_chip.append((copy.copy(chip), np.array(owners), Work(*map(np.array, zip(*works)))))

    def predict(values: Values) -> np.ndarray:
        times, chosen = np.zeros(len(records)), read(values)
        for chip, owners, work in by_chip:
            set_fields(chip, memory_gbps=values.get(chip.name, chip.memory_gbps))
            times += (
                np.bincount(owners, library_cycles(work, chip, chosen)[0], len(times)) / chip.mhz
            )
        return times

    return predict

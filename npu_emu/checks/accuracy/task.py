"""Measures of a model's quality for both runs side by side, which may decide the verdict."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from npu_emu._base.arguments import wrong_argument
from npu_emu._base.plugins import function_in_file
from npu_emu.checks.accuracy.agreements import AGREEMENTS, rank_correlation
from npu_emu.checks.accuracy.judge.masks import unmasked
from npu_emu.checks.accuracy.judge.sample import Arrays, Reference, Run
from npu_emu.errors import NpuEmuError, require, require_known
from npu_emu.target.numerics.dtypes import is_float

Metric = str | Callable[..., Any] | Sequence[str | Callable[..., Any]]
"""The name of a built-in metric, "file.py:function", a function, or a list of those."""

_SLACK = 1e-9  # A mean of floats may miss an exact `accept` by its last digit.


class _Value(NamedTuple):
    """One metric on one sample. A lone score `is_ranked` against those of the other samples."""

    name: str
    emulated: float
    reference: float
    is_ranked: bool = False


_Scorer = Callable[[Arrays, Arrays, int], Iterator[_Value]]


@dataclass(frozen=True)
class Score:
    """The mean of one measure over the samples. A built-in one is 1 for the reference."""

    metric: str
    emulated: float
    reference: float
    samples: int


class Task:
    """The metrics that are shown, and the least mean of each that passes, if they decide."""

    def __init__(self, metric: Metric | None = None, accept: float | None = None) -> None:
        listed = metric if isinstance(metric, list | tuple) else [metric]
        self._scorers = [_scorer(each) for each in listed if each is not None]
        self.accept = accept
        if accept is None:
            return
        if isinstance(accept, bool) or not (isinstance(accept, Real) and math.isfinite(accept)):
            raise wrong_argument("accept", "a number, such as 0.99", accept)
        require(self._scorers, "accept is the least mean of a metric; name one with --metric")
        require(
            accept <= 1 or not any(isinstance(x, str) and ":" not in x for x in listed),
            f"a built-in metric is at most 1, so no model reaches {accept:g}; 99% is 0.99",
        )

    @property
    def has_metric(self) -> bool:
        return bool(self._scorers)

    def values(self, emulated: Arrays, reference: Arrays, index: int) -> Iterator[_Value]:
        seen: Counter[str] = Counter()
        for scorer in self._scorers:
            for value in scorer(emulated, reference, index):
                seen[value.name] += 1
                again = seen[value.name]
                yield value._replace(name=f"{value.name} {again}") if again > 1 else value


class Scores:
    """Adds up the metrics of a `task` over the samples."""

    def __init__(self, task: Task) -> None:
        self._task, self.accept = task, task.accept
        self._values: dict[str, list[_Value]] = {}

    def add(self, run: Run, reference: Reference) -> float:
        """Gives the sample's `loss`."""
        if isinstance(run.outputs, NpuEmuError):
            return math.inf
        return self.add_outputs(run.outputs, reference.outputs, reference.sample.index)

    def add_outputs(self, emulated: Arrays, reference: Arrays, index: int) -> float:
        values = list(self._task.values(emulated, reference, index))
        for value in values:
            self._values.setdefault(value.name, []).append(value)
        return _loss(values)

    def loss(self, emulated: Arrays, reference: Arrays, index: int) -> float:
        """By how much the metrics of one sample fall short of the reference's."""
        return _loss(list(self._task.values(emulated, reference, index)))

    def means(self) -> list[Score]:
        return [_mean(name, values) for name, values in self._values.items()]

    def refused(self) -> list[Score]:
        """The means that do not reach `accept`."""
        least = self.accept
        return (
            [] if least is None else [s for s in self.means() if not s.emulated >= least - _SLACK]
        )

    def excess(self) -> float | None:
        """How many times too much is lost; None if nothing is, or if the reference fails too."""
        refused, least = self.refused(), (self.accept or 0) - _SLACK
        if not refused or not all(score.reference > least for score in refused):
            return None
        excesses = [(s.reference - s.emulated) / (s.reference - least) for s in refused]
        return float(np.nan_to_num(excesses, nan=1 / _SLACK).max())


def _loss(values: Sequence[_Value]) -> float:
    losses = [v.reference - v.emulated for v in values]
    total = sum(abs(x) if v.is_ranked else max(x, 0) for v, x in zip(values, losses))
    return 1 / _SLACK if math.isnan(total) else total


def _mean(name: str, values: Sequence[_Value]) -> Score:
    emulated, reference = np.array([value[1:3] for value in values]).T
    if not values[0].is_ranked:
        return Score(name, float(emulated.mean()), float(reference.mean()), len(values))
    correlation = rank_correlation(emulated, reference)
    if correlation is None:
        raise NpuEmuError("the metric rank needs several scores, or several samples of one score")
    return Score(name, correlation, 1.0, len(values))


def _scorer(metric: Any) -> _Scorer:
    if isinstance(metric, str) and ":" in metric:
        file, _, function = metric.rpartition(":")
        metric = function_in_file(Path(file), function)
    if callable(metric):
        return partial(_users_scores, metric, _takes_index(metric))
    if not isinstance(metric, str):
        raise wrong_argument("metric", "a function, a name such as 'top1', or a list", metric)
    require(not metric.endswith(".py"), f"name a function in that file, as in {metric}:score")
    name = metric.strip().lower().replace("-", "").replace("_", "")
    require_known("metric", [name], AGREEMENTS)
    return partial(_built_in_scores, name)


def _takes_index(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return False
    required = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    require(len(required) <= 2, "metric takes a function of (outputs) or of (outputs, index)")
    return len(required) == 2


def _users_scores(
    function: Callable[..., Any], takes_index: bool, emulated: Arrays, reference: Arrays, index: int
) -> Iterator[_Value]:
    def values(outputs: Arrays) -> Mapping[str, float]:
        copies = {name: np.array(x) for name, x in outputs.items()}
        name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "metric")
        try:
            given = function(copies, index) if takes_index else function(copies)
        except Exception as error:  # A user's function may raise anything.
            raise NpuEmuError(f"the metric {name!r} raised {error!r} on sample {index}") from error
        by_name = given if isinstance(given, Mapping) else {name: given}
        try:
            return {str(key): float(np.mean(np.add(x, 0.0))) for key, x in by_name.items()}
        except (TypeError, ValueError):
            raise NpuEmuError(f"metric must give a number, or numbers by name: {given!r}") from None

    ours, theirs = values(emulated), values(reference)
    require(theirs, "the metric gives no number")
    return (_Value(name, ours.get(name, math.nan), theirs[name]) for name in theirs)


def _built_in_scores(
    metric: str, emulated: Arrays, reference: Arrays, index: int
) -> Iterator[_Value]:
    """On the first output that suits it."""
    measure, needs = AGREEMENTS[metric]
    for name, wanted in reference.items():
        if not (is_float(wanted.dtype) or metric == "mask"):
            continue
        x, y = emulated[name].astype(float), wanted.astype(float)
        if metric == "rank" and x.size == y.size == 1:
            return iter([_Value(f"rank of {name}", x.item(), y.item(), is_ranked=True)])
        if metric == "cosine" and x.shape == y.shape:
            x, y = unmasked(x, y)
        if (share := measure(x, y)) is not None:
            return iter([_Value(f"{metric} of {name}", share, 1.0)])
    raise NpuEmuError(f"the metric {metric} needs a float output {needs}")

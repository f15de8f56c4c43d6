"""Cross-validation: each record is estimated by constants that were fitted without its like."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from benchmarks.device_times.fitting import Study, Values, fit
from benchmarks.device_times.records import Record

FOLDS = 5
# Similar records miss a range together, so it must hold for more than it claims of the others.
RANGE_QUANTILE = 0.95

_LEAST_EXTENT = 16


class Outcome(NamedTuple):
    """A record's `estimate`, and the `spread` of its range. Its fold had no part in either."""

    record: Record
    estimate: float
    spread: float = 1.0

    @property
    def error(self) -> float:
        return abs(self.estimate / self.record.microseconds - 1)

    @property
    def factor(self) -> float:
        return math.exp(abs(math.log(self.estimate / self.record.microseconds)))


class Summary(NamedTuple):
    """`spread` is that of all the outcomes, and `coverage` the share within their own ranges."""

    records: int
    median: float
    ninetieth: float
    spread: float
    coverage: float


def groups_of(records: Sequence[Record]) -> np.ndarray:
    """Number the records so that similar ones, and chains of such, have one number.

    Similar ones have one subject, on any chip and in any dtype. Their extents differ by a factor
    of 2 in all, or only their numbers of rows differ, by any factor.
    """

    def are_similar(a: Record, b: Record) -> bool:
        if a.subject != b.subject:
            return False
        sizes = ([max(n, _LEAST_EXTENT) for n in pair] for pair in zip(a.extents, b.extents))
        ratios = [max(pair) / min(pair) for pair in sizes]
        return math.prod(ratios) <= 2 or math.prod(ratios[1:]) == 1

    links = np.array([[are_similar(a, b) for a in records] for b in records])
    return connected_components(links)[1]


def folds_of(records: Sequence[Record], groups: np.ndarray) -> np.ndarray:
    """From the largest, a group joins the fold with the least of its subject, and then of all."""
    folds, held = np.zeros(len(records), int), Counter()
    for group, size in Counter(groups.tolist()).most_common():
        subject = records[np.argmax(groups == group)].subject
        fold = min(range(FOLDS), key=lambda fold: (held[fold, subject], held[fold]))
        held.update({(fold, subject): size, fold: size})
        folds[groups == group] = fold
    return folds


def weights_of(groups: np.ndarray) -> np.ndarray:
    """Similar records tell less than as many unlike ones."""
    return 1 / np.sqrt(np.bincount(groups)[groups])


def fit_to_all(study: Study) -> Values:
    """The constants that are shipped."""
    return fit(study, weights_of(groups_of(study.records)))


def cross_validate(study: Study) -> list[Outcome]:
    """A fold's range comes from a cross-validation of its own, among the other folds."""
    groups = groups_of(study.records)
    folds, weights = folds_of(study.records, groups), weights_of(groups)
    without = {
        frozenset(left_out): study.predict(fit(study, weights * ~np.isin(folds, left_out)))
        for left_out in itertools.combinations_with_replacement(range(FOLDS), 2)
    }
    outcomes = []
    for fold in range(FOLDS):
        estimates = np.choose(folds, [without[frozenset((fold, other))] for other in range(FOLDS)])
        inner = list(map(Outcome, study.records, estimates.tolist()))
        for own in itertools.compress(inner, folds == fold):
            others = itertools.compress(inner, folds != fold)
            alike = [other for other in others if other.record.family == own.record.family]
            outcomes.append(own._replace(spread=_spread(alike)))
    return outcomes


def summary(outcomes: Sequence[Outcome]) -> Summary:
    errors = np.quantile([outcome.error for outcome in outcomes], [0.5, 0.9]).tolist()
    coverage = np.mean([outcome.factor <= outcome.spread for outcome in outcomes]).item()
    return Summary(len(outcomes), *errors, _spread(outcomes), coverage)


def pairs_in_order(outcomes: Sequence[Outcome]) -> list[bool]:
    """For each two rivals that are over 5% apart: whether the estimates rank them rightly."""
    return [
        faster.estimate < slower.estimate
        for faster, slower in itertools.permutations(outcomes, 2)
        if faster.record.problem and faster.record.problem == slower.record.problem
        if slower.record.microseconds > 1.05 * faster.record.microseconds
    ]


def _spread(outcomes: Sequence[Outcome]) -> float:
    """The factor within which most estimates lie, for the source that needs the larger one."""
    sources = {outcome.record.source for outcome in outcomes}
    by_source = ([each.factor for each in outcomes if each.record.source == s] for s in sources)
    return max(np.quantile(each, RANGE_QUANTILE, method="higher").item() for each in by_source)

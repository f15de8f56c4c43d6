"""Whether the error of a float output is too much for what the output may be used for."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from npu_emu.checks.accuracy.judge.scales import (
    Scale,
    as_logits,
    class_axes,
    largest_tie,
    long_axes,
    other_axes,
)
from npu_emu.checks.metrics import MAX_DISTANCE

MAX_LOCAL_ERROR = 0.1
# Chance does not make so many values small at once.
_MANY = 8
# Channels are another quantity if chance would make only this share of their number so small.
_BY_CHANCE = 0.02
# The error in a logit that changes a probability by 1%.
_NEGLIGIBLE_LOGIT = 0.01
_TIE_OF_HEIGHT = 0.015


class Deviation(NamedTuple):
    """`severity` is an error over what is allowed."""

    severity: float = 0.0
    remark: str = ""


class Local(NamedTuple):
    """A deviation in part of an output: in `share` of it, and through the elements `where`."""

    deviation: Deviation
    share: float = 0.0
    where: np.ndarray | bool = False


class Errors:
    """The emulation's `x` against the reference's `y`, both in float64, finite and of one shape.

    Each size is the sample's `own`, or that of the `data_set` if that is larger.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, own: Scale, data_set: Scale) -> None:
        self._x, self._y, self._own, self._data_set = x, y, own, data_set
        self._error = x - y
        self.distances = np.abs(self._error)
        self._squares = np.square(self._error)

    def in_whole(self) -> Deviation:
        """As it is, and without the offset of each row."""
        size = max(self._own.size, self._data_set.size, np.finfo(float).tiny)
        share = float(np.sqrt(self._squares.mean())) / size
        whole = Deviation(share / MAX_DISTANCE, f"off by {share:.0%}")
        return whole if whole.severity >= 1 else max([whole, *self._without_offsets()])

    def in_channels(self) -> Iterator[Local]:
        """Each index of each axis that has a size of its own."""
        for axis, (sizes, is_own) in self._channels.items():
            if 2 * self._data_set.samples * self._y.size < _MANY * sizes.size:
                continue  # So few values are judged as elements.
            others = other_axes(self._y, axis)
            limits = np.maximum(MAX_LOCAL_ERROR * sizes, self._data_set.negligible)
            severities = np.where(is_own, np.sqrt(self._squares.mean(others)) / limits, 0)
            place = place_of_largest(np.expand_dims(severities, others), others)
            worst = float(severities.max())
            found = Deviation(worst, f"{place} is off by {worst * MAX_LOCAL_ERROR:.0%}")
            if worst < 1:
                yield Local(found)
                continue
            where = self.distances > np.expand_dims(
                np.where(severities >= 1, limits, np.inf), others
            )
            yield Local(found, float(where.mean()), where)

    def in_decisions(self) -> Iterator[Local]:
        """The leads that the best of each row loses, or a lone class against its threshold."""
        shape = self._y.shape
        yield from map(self._in_winners, class_axes(shape))
        is_lone = shape[-1:] in ((), (1,)) or (len(shape) >= 4 and shape[1] == 1)
        if is_lone or self._data_set.is_probability:
            yield self._at_threshold()

    def in_elements(self) -> Local:
        """Each one, against the largest value of the smallest channel that it lies in."""
        sizes, scale = np.abs(self._y), np.array(self._own.peak)
        for axis, (least, _) in self._channels.items():
            others = other_axes(sizes, axis)
            scale = np.minimum(scale, np.expand_dims(np.maximum(sizes.max(others), least), others))
        severities = self.distances / np.maximum(MAX_LOCAL_ERROR * scale, self._data_set.negligible)
        place, error = place_of_largest(severities, ()), self.distances.flat[severities.argmax()]
        return Local(
            Deviation(float(severities.max()), f"{place} is off by {error:.3g}"), 0, severities >= 1
        )

    @cached_property
    def _channels(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """For each axis, the size that each index has, and whether that is its own.

        A channel of few values may be small by chance, and then has the size of the whole.
        """
        found, is_filled = {}, np.abs(self._y) > self._data_set.negligible
        for axis in long_axes(self._y.shape):
            squares, samples = self._own.channels[axis], 1
            pooled = self._data_set.channels.get(axis)
            if pooled is not None and pooled.shape == squares.shape:
                squares, samples = np.maximum(squares, pooled), self._data_set.samples
            sizes, filled = np.sqrt(squares), is_filled.sum(other_axes(is_filled, axis))
            count, whole = is_filled.size // sizes.size, float(np.sqrt(squares.mean()))
            is_dense = (filled * samples >= _MANY) & (2 * filled >= count)
            small = _size_of_far_smaller(sizes, whole)
            is_small = (sizes > 0) & (sizes <= small)
            by_chance = np.where(is_small, small, np.maximum(sizes, whole))
            is_own = is_dense | (is_small & (not self._data_set.is_probability))
            found[axis] = np.where(is_dense, sizes, by_chance), is_own
        return found

    def _without_offsets(self) -> Iterator[Deviation]:
        """What all logits of a row have in common decides nothing, and must not set their size."""
        y, least = self._y, _NEGLIGIBLE_LOGIT * self._data_set.unit
        for axis in class_axes(y.shape):
            variances = y.var(axis)
            is_offset = np.square(y.mean(axis)) > variances
            if not is_offset.any():
                continue
            errors = np.where(is_offset, self._error.var(axis), 0)
            usual = 0 if self._data_set.is_probability else self._data_set.spreads.get(axis, 0)
            variance = max(variances.mean(), usual**2)
            severity = np.sqrt(errors.mean()) / max(MAX_DISTANCE * np.sqrt(variance), least)
            if y.shape[axis] >= _MANY:
                limits = MAX_LOCAL_ERROR * np.sqrt(np.maximum(variances, variance))
                severity = max(severity, (np.sqrt(errors) / np.maximum(limits, least)).max())
            yield Deviation(
                float(severity), f"under an offset, the differences along axis {axis} are lost"
            )

    def _in_winners(self, axis: int) -> Local:
        y, scale = self._y, self._data_set
        winners = [a.argmax(axis, keepdims=True) for a in (y, self._x)]
        best, usurper = (np.take_along_axis(y, each, axis) for each in winners)
        keys = as_logits if scale.is_probability else np.asarray
        leads = keys(best) - keys(usurper)
        if not leads.any():
            return Local(Deviation())
        own = self._own.spreads[axis] if self._own.is_probability == scale.is_probability else 0
        unit = 1 if scale.is_probability else scale.unit
        tie = largest_tie(max(own, scale.spreads.get(axis, 0)), unit)
        # A few contenders that tower over thousands of classes have a wider spread than those.
        ties = np.maximum(tie, _TIE_OF_HEIGHT * (keys(best) - keys(y).mean(axis, keepdims=True)))
        severities = np.where(best - usurper > scale.negligible, leads / ties, 0)
        row, lead = (
            place_of_largest(severities, (axis,)),
            (best - usurper).flat[severities.argmax()],
        )
        where = np.zeros(y.shape, bool)
        for each in winners:
            np.put_along_axis(where, each, severities >= 1, axis)
        found = Deviation(float(severities.max()), f"the best of {row} loses a lead of {lead:.2g}")
        return Local(found, float((severities >= 1).mean()), where)

    def _at_threshold(self) -> Local:
        """A probability decides at a half, and a lone logit at 0."""
        scale, y = self._data_set, self._y
        threshold = 0.5 * scale.is_probability
        is_above = y > threshold
        crosses = ((self._x > threshold) != is_above) & (self.distances > scale.negligible)
        if not crosses.any():
            return Local(Deviation())
        logits = as_logits(y) - as_logits(1 - y) if scale.is_probability else y
        size = max(np.sqrt(np.square(logits).mean()), 0 if scale.is_probability else scale.size)
        severities = np.where(crosses, np.abs(logits), 0) / largest_tie(size, scale.unit)
        place, value = place_of_largest(severities, ()), y.flat[severities.argmax()]
        remark = f"{place}, which is {value:.2g}, falls on the other side of {threshold:g}"
        where = severities >= 1
        share = where.sum() / (is_above | crosses).sum()
        return Local(Deviation(float(severities.max()), remark), float(share), where)


def _size_of_far_smaller(sizes: np.ndarray, whole: float) -> float:
    """The largest of those sizes that are too many to be so small, like scores beside pixels."""
    ranked = np.sort(sizes[sizes > 0])
    expected = sizes.size * ranked / (whole or 1)
    return float(ranked[expected < _BY_CHANCE * np.arange(1, ranked.size + 1)].max(initial=0))


def place_of_largest(shares: np.ndarray, within: tuple[int, ...]) -> str:
    """As in "[:, 3, :]"."""
    index = np.unravel_index(shares.argmax(), shares.shape)
    return f"[{', '.join(':' if axis in within else str(at) for axis, at in enumerate(index))}]"

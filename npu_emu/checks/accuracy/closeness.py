"""The ways in which a float output can be wrong although it is close as a whole.

Each rule gives a severity, which is the error over what is allowed, and a remark.
docs/accuracy.md states the rules and their constants.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npu_emu.checks.metrics import MAX_DISTANCE

MAX_LOCAL_ERROR = 0.1
# Chance does not make so many values small at once, so such a group has a scale of its own.
_DENSE_GROUP = 8
_SMALLEST_GROUP = 4
# In a table, fewer do if they are below this share of the whole, and this unlikely by chance.
_FAR_SMALLER, _BY_CHANCE = 0.01, 1e-7
# Values below this share of 1, or of the peak if that is less, count as zeros.
NEGLIGIBLE = 1e-3
# The error in a logit that changes a probability by 1%.
_NEGLIGIBLE_LOGIT = 0.01
# A spread below this share of its offset is float32's own noise.
_FLOAT32_NOISE = 1e-5


class Deviation(NamedTuple):
    severity: float
    remark: str = ""


class Errors:
    """The emulation's float output against the reference's, which have one shape.

    Elements that are not finite in the reference are left out.
    """

    def __init__(self, actual: np.ndarray, reference: np.ndarray) -> None:
        x, y = actual.astype(np.float64), reference.astype(np.float64)
        finite = np.isfinite(y)
        self.y = np.where(finite, y, 0)
        self.error = np.where(finite, x, 0) - self.y
        self._sizes = np.abs(self.y)
        self._rms = float(np.sqrt(np.square(self.y).mean()))
        self._floor = max(NEGLIGIBLE * min(1.0, float(self._sizes.max())), 1e-30)
        self._long_axes = [axis for axis, extent in enumerate(y.shape) if extent > 1]

    def in_parts(self, labels: np.ndarray) -> Iterator[Deviation]:
        """Each part, such as the tensors that were concatenated, which `labels` numbers from 0."""
        counts, errors, sizes, nonzero = (
            np.bincount(labels.ravel(), None if values is None else values.ravel())
            for values in (None, np.square(self.error), np.square(self.y), self.y != 0)
        )
        counts = np.maximum(counts, 1)
        floor = np.where(_is_dense(nonzero, counts), 1e-30, 0.1 * min(1.0, self._rms) + 1e-30)
        shares = np.sqrt(errors / counts) / np.maximum(np.sqrt(sizes / counts), floor)
        part = int(shares.argmax())
        remark = f"part {part + 1} of its {len(shares)} is off by {shares[part]:.0%}"
        yield Deviation(shares[part] / MAX_DISTANCE, remark)

    def in_groups(self) -> Iterator[Deviation]:
        """Each index of each axis, such as a channel, and each row along the last axis."""
        ndim, long_axes = self.y.ndim, self._long_axes
        groupings = {tuple(a for a in range(ndim) if a != axis) for axis in long_axes}
        groupings |= {tuple(long_axes[-1:])} if len(long_axes) > 2 else set()
        squares, squared_errors, nonzero = np.square(self.y), np.square(self.error), self.y != 0
        for within in sorted(groupings):
            count = math.prod(self.y.shape[axis] for axis in within)
            size, error = (
                np.sqrt(a.mean(within, keepdims=True)) for a in (squares, squared_errors)
            )
            filled = nonzero.sum(within, keepdims=True)
            own_scale = _is_dense(filled, count) | self._is_far_smaller(size, filled, count)
            least = np.where(own_scale, self._floor, self._rms + 1e-30)
            shares = np.where(own_scale | (count >= _SMALLEST_GROUP), error, 0)
            shares /= np.maximum(size, least)
            place = _place(shares, within)
            yield Deviation(shares.max() / MAX_LOCAL_ERROR, f"{place} is off by {shares.max():.0%}")

    def in_elements(self) -> Deviation:
        """Each element, against the largest value of the smallest channel that it lies in."""
        shares = np.abs(self.error) / self._local_scale()
        worst = np.abs(self.error).flat[shares.argmax()]
        return Deviation(
            shares.max() / MAX_LOCAL_ERROR, f"{_place(shares, ())} is off by {worst:.3g}"
        )

    def share_of_outliers(self) -> float:
        return float((np.abs(self.error) > MAX_LOCAL_ERROR * self._local_scale()).mean())

    def in_differences(self, *, by_row: bool) -> Iterator[Deviation]:
        """What is left of rows of logits without their common offset, which decides nothing."""
        ndim = self.y.ndim
        for axis in {*self._long_axes[-1:], *({1} & {*self._long_axes})}:
            offset = self.y.mean(axis, keepdims=True)
            spread, error = self.y.var(axis, keepdims=True), self.error.var(axis, keepdims=True)
            rows = [(np.square(offset).mean(), spread.mean(), error.mean(), MAX_DISTANCE)]
            if by_row and ndim <= 3 and axis == ndim - 1 and self.y.shape[axis] >= _DENSE_GROUP:
                rows.append((np.square(offset), spread, error, MAX_LOCAL_ERROR))
                yield self._in_winners(offset, spread)
            for offsets, spreads, errors, allowed in rows:
                matters = _offset_dominates(offsets, spreads)
                scale = np.maximum(np.sqrt(spreads), _NEGLIGIBLE_LOGIT / allowed)
                share = np.where(matters, np.sqrt(errors) / scale, 0).max()
                remark = (
                    f"the differences along axis {axis} are off by {share:.0%}, under an offset"
                )
                yield Deviation(share / allowed, remark)

    def _is_far_smaller(self, size: np.ndarray, filled: np.ndarray, count: int) -> np.ndarray:
        """Which groups of a table, with `filled` of `count` values not zero, are like scores."""
        ratio = np.minimum(size * np.sqrt(count / np.maximum(filled, 1)) / (self._rms + 1e-30), 1)
        return (
            (self.y.ndim <= 3) & (ratio < _FAR_SMALLER) & (ratio**filled * size.size < _BY_CHANCE)
        )

    def _in_winners(self, offset: np.ndarray, spread: np.ndarray) -> Deviation:
        """By how much the largest value of a row leads the one that wins in its place."""
        winners = (self.y + self.error).argmax(-1, keepdims=True)
        leads = self.y.max(-1, keepdims=True) - np.take_along_axis(self.y, winners, -1)
        allowed = largest_tied_lead(np.sqrt(spread))
        shares = np.where(_offset_dominates(np.square(offset), spread), leads / allowed, 0)
        row, lead = _place(shares, (self.y.ndim - 1,)), leads.flat[shares.argmax()]
        return Deviation(
            shares.max(), f"under an offset, the best of {row} loses a lead of {lead:.2g}"
        )

    def _local_scale(self) -> np.ndarray:
        sizes = self._sizes
        scale = np.full(sizes.shape, sizes.max())
        if len(self._long_axes) == 1 and sizes.any():
            # A vector has no channels, so its small values stand for one.
            scale = np.maximum(sizes, np.quantile(sizes[sizes > 0], 0.25))
        for axis in self._long_axes:
            within = tuple(other for other in range(sizes.ndim) if other != axis)
            dense = _is_dense(
                (sizes > 0).sum(within, keepdims=True), sizes.size // sizes.shape[axis]
            )
            scale = np.minimum(scale, np.where(dense, sizes.max(within, keepdims=True), np.inf))
        return np.maximum(scale, self._floor)


def largest_tied_lead(spread: np.ndarray) -> np.ndarray:
    """The lead below which two logits are a near tie, in a row with this standard deviation."""
    return np.maximum(MAX_DISTANCE * spread, 2 * _NEGLIGIBLE_LOGIT)


def _offset_dominates(squared_offset: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return (squared_offset > variance) & (variance > _FLOAT32_NOISE**2 * squared_offset)


def _is_dense(nonzero: np.ndarray, count: np.ndarray | int) -> np.ndarray:
    return (nonzero >= _DENSE_GROUP) & (2 * nonzero >= count)


def _place(shares: np.ndarray, within: tuple[int, ...]) -> str:
    """Where `shares` is largest, as in "[:, 3, :]"."""
    index = np.unravel_index(shares.argmax(), shares.shape)
    return f"[{', '.join(':' if axis in within else str(at) for axis, at in enumerate(index))}]"

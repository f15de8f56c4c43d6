"""AMCT's two ways to choose a scale: ARQ for weights, and IFMR for data. Both work in float32."""

import numpy as np

_LEAST_SCALE = 2.0**-23
_PERCENTILE = 0.999999
_RATIOS = (0.7 + 0.01 * np.arange(61)).astype(np.float32)
# Enough for the percentile of 4e9 values. Beyond that, it moves towards the extreme.
_EXTREMES_KEPT = 4096
_VALUES_IN_CACHE = 1 << 15


def _usable(scales: np.ndarray) -> np.ndarray:
    return np.where(scales < _LEAST_SCALE, 1, scales).astype(np.float32)


def arq(rows: np.ndarray) -> np.ndarray:
    """A symmetric scale for each row of float32 weights, which spans its largest size."""
    high, low = np.abs(rows.max(1)), np.abs(rows.min(1))
    return _usable(np.maximum(high, low) / np.where(high < low, 128, 127).astype(np.float32))


def asymmetric_arq(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A scale and an offset for each row, which span its range and 0. No deploy model has them."""
    high, low = rows.max(1, initial=0), rows.min(1, initial=0)
    scales = _usable((high - low) / 255)
    return scales, np.rint(-128 - low / scales).astype(np.int32)


class Ifmr:
    """The scale and offset of one tensor, from two passes over its values.

    `see_range` gets all of them first, and `see_errors` then gets them again. The top of the
    range is the one of 61 around the percentile at which the squared error is least.
    """

    def __init__(self, symmetric: bool) -> None:
        self._symmetric, self.count = symmetric, 0
        self._highest = self._lowest = np.zeros(0, np.float32)
        self._errors = np.zeros(len(_RATIOS))

    def see_range(self, x: np.ndarray) -> None:
        self.count += x.size
        self._highest = _largest(np.concatenate([self._highest, x[x > 0]]))
        self._lowest = _largest(np.concatenate([self._lowest, -x[x < 0]]))

    def see_errors(self, x: np.ndarray) -> None:
        values, candidates = x[x != 0], list(zip(*self._candidates()))
        for start in range(0, values.size, _VALUES_IN_CACHE):
            part = values[start : start + _VALUES_IN_CACHE]
            for at, (bottom, top, scale) in enumerate(candidates):
                errors = np.rint(part.clip(bottom, top) / scale) * scale - part
                self._errors[at] += np.einsum("i,i", errors, errors, dtype=np.float64)

    def best(self) -> tuple[float, int]:
        bottom, _, scale = (each[self._errors.argmin()] for each in self._candidates())
        return float(scale), 0 if self._symmetric else int(-np.rint(bottom / scale)) - 128

    def _candidates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The bottoms, the tops and the scales."""
        rank = min(self.count - int(_PERCENTILE * self.count), _EXTREMES_KEPT)
        high, depth = (
            np.sort(sizes)[-rank] if sizes.size >= rank > 0 else np.float32(0)
            for sizes in (self._highest, self._lowest)
        )
        if self._symmetric:
            tops = _RATIOS * max(high, depth)
            return -tops, tops, _usable(tops / (128 if high < depth else 127))
        tops = _RATIOS * high
        return np.full_like(tops, -depth), tops, _usable((tops + depth) / 255)


def _largest(values: np.ndarray) -> np.ndarray:
    if values.size <= _EXTREMES_KEPT:
        return values
    return np.partition(values, -_EXTREMES_KEPT)[-_EXTREMES_KEPT:].copy()

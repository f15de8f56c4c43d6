"""SmoothQuant: divides each channel of a layer's data by a factor, which its weights take on."""

from itertools import product, starmap
from typing import Any, NamedTuple

import numpy as np

from npu_emu.editing.quantising.statistics import DataStatistics

_STRENGTHS = 0, 0.3, 0.5, 0.65, 0.8, 0.95
_HEADROOMS = 1, 1.15, 1.4, 1.8
_FOLDS = 8
_LARGEST_FACTOR = 64
_WORTH_A_MUL = 0.85
F = 1
# Assumed: what is left of the weights' squared error once they are rounded together.
_ROUNDING_GAIN = 0.4


class Balance(NamedTuple):
    """The data over `factors` spans `low` to `high`. `error` is a squared one, relative to W x."""

    factors: np.ndarray | None
    low: float
    high: float
    error: float


def choose_balance(
    weights: np.ndarray, seen: DataStatistics, symmetric: bool, caution: float
) -> Balance:
    """For `weights` (groups, outputs, channels, taps), by the error that is expected in the result.

    A choice pays for what it would clip of each fold of the samples, once fitted to the others.
    `caution` is what such an error counts for, beside one from rounding.
    """
    groups, _, channels, taps = weights.shape
    peaks, energies = np.abs(weights).max(3), np.square(weights).sum((1, 3)).ravel()
    lows, highs, largest = np.array(seen.lows), np.array(seen.highs), peaks.max(1).ravel()
    signal = max(float(energies @ seen.mean_squares), np.finfo(np.float32).tiny)
    folds = np.arange(len(lows)) % _FOLDS

    def grid(strength: float, headroom: float, samples: Any) -> tuple[np.ndarray, float, float]:
        bottoms, tops = lows[samples].min(0, initial=0), highs[samples].max(0, initial=0)
        by = _factors(np.maximum(tops, -bottoms), largest, strength)
        low, high = headroom * (bottoms / by).min(), headroom * (tops / by).max()
        return (by, min(low, -high), max(high, -low)) if symmetric else (by, low, high)

    def clipped(strength: float, headroom: float, fold: np.ndarray) -> np.ndarray:
        by, low, high = grid(strength, headroom, ~fold)
        beyond = np.maximum(highs[fold] - high * by, 0) + np.maximum(low * by - lows[fold], 0)
        return np.square(beyond).sum(0)

    def balance(strength: float, headroom: float) -> Balance:
        by, low, high = grid(strength, headroom, slice(None))
        tried = np.unique(folds) if folds.any() else ()
        clipping = sum(clipped(strength, headroom, folds == fold) for fold in tried) / seen.pixels
        rounding = np.square(by * (high - low) / 255) / 12 * seen.nonzero_shares
        steps = (peaks * by.reshape(groups, 1, channels)).max(2) / 127
        loads = taps * (seen.mean_squares / by**2).reshape(groups, channels).sum(1)
        of_weights = _ROUNDING_GAIN * np.square(steps).sum(1) @ loads / 12
        of_data = (rounding + caution * clipping) @ energies
        return Balance(by if strength else None, low, high, (of_data + of_weights) / signal)

    return min(
        starmap(balance, product(_STRENGTHS, _HEADROOMS)),
        key=lambda x: x.error * (_WORTH_A_MUL if x.factors is None else 1),
    )


def _factors(extents: np.ndarray, peaks: np.ndarray, strength: float) -> np.ndarray:
    """A channel that was quiet in these samples may not stay so, and counts as a usual one."""

    if not strength:
        return np.ones_like(extents)

    def floored(sizes: np.ndarray, least: float) -> np.ndarray:
        usual = np.median(sizes[sizes > 0]) if sizes.any() else 1
        return np.maximum(sizes / usual, least)

    factors = floored(extents, 1) ** strength / floored(peaks, 0.5) ** (1 - strength)
    # Their reciprocals are exact in fp16, so that the Mul undoes just what the weights take on.
    inverses = (1 / factors.clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR)).astype(np.float16)
    return 1 / inverses.astype(np.float32)

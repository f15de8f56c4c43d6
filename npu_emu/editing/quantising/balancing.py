"""SmoothQuant: divides each channel of a layer's data by a factor, which its weights take on."""

from itertools import product
from typing import NamedTuple

import numpy as np

from npu_emu.editing.quantising.statistics import DataStatistics

_STRENGTHS = 0.3, 0.5, 0.65, 0.8, 0.95
_HEADROOMS = 1, 1.15, 1.4
_LARGEST_FACTOR = 64
_WORTH_A_MUL = 0.85
# Assumed: what is left of the weights' squared error once they are rounded together, and how many
# values pass a range for each that a sample's extremes show.
_ROUNDING_GAIN, _CLIPPED_FOR_EACH_SEEN = 0.4, 4


class Balance(NamedTuple):
    """The data over `factors` spans `low` to `high`. `error` is a squared one, relative to W x."""

    factors: np.ndarray | None
    low: float
    high: float
    error: float


def choose_balance(weights: np.ndarray, seen: DataStatistics, symmetric: bool) -> Balance:
    """For `weights` (groups, outputs, channels, taps), by the error that is expected in the result.

    Each choice is made on every other sample, and pays for what it would clip of the rest.
    """
    groups, _, channels, taps = weights.shape
    peaks, energies = np.abs(weights).max(3), np.square(weights).sum((1, 3)).ravel()
    lows, highs = np.array(seen.lows), np.array(seen.highs)
    signal = max(float(energies @ seen.mean_squares), np.finfo(np.float32).tiny)

    def fitted(strength: float | None, headroom: float, samples: slice) -> Balance:
        extents = np.maximum(highs[samples], -lows[samples]).max(0)
        factors = None if strength is None else _factors(extents, peaks.max(1).ravel(), strength)
        by = 1 if factors is None else factors
        low, high = headroom * (lows[samples] / by).min(), headroom * (highs[samples] / by).max()
        if symmetric:
            low, high = min(low, -high), max(high, -low)
        by = np.broadcast_to(by, energies.shape)
        beyond = np.square(np.maximum(highs / by - high, 0) + np.maximum(low - lows / by, 0))
        clipping = 2 * _CLIPPED_FOR_EACH_SEEN * beyond.sum(0) / seen.pixels
        of_data = ((high - low) / 255) ** 2 / 12 * seen.nonzero_shares + clipping
        steps = (peaks * by.reshape(groups, 1, channels)).max(2) / 127
        loads = taps * (seen.mean_squares / by**2).reshape(groups, channels).sum(1)
        of_weights = _ROUNDING_GAIN * np.square(steps).sum(1) @ loads / 12
        return Balance(factors, low, high, (of_data @ (energies * by**2) + of_weights) / signal)

    def cost(choice: tuple[float | None, float]) -> float:
        error = fitted(*choice, slice(None, None, 2)).error
        return error * _WORTH_A_MUL if choice[0] is None else error

    return fitted(*min(product((None, *_STRENGTHS), _HEADROOMS), key=cost), slice(None))


def _factors(extents: np.ndarray, peaks: np.ndarray, strength: float) -> np.ndarray:
    """A channel that was quiet in these samples may not stay so, and counts as a usual one."""

    def floored(sizes: np.ndarray) -> np.ndarray:
        usual = np.median(sizes[sizes > 0]) if sizes.any() else 1
        return np.maximum(sizes / usual, 0.5)

    factors = floored(extents) ** strength / floored(peaks) ** (1 - strength)
    # Their reciprocals are exact in fp16, so that the Mul undoes just what the weights take on.
    inverses = (1 / factors.clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR)).astype(np.float16)
    return 1 / inverses.astype(np.float32)

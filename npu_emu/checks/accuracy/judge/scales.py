"""How large an output's values are, and how far apart, on one sample or over a data set."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from npu_emu.checks.accuracy.judge.masks import unmasked
from npu_emu.target.numerics.dtypes import is_float

TIE = 0.04
"""A lead below this share of the spread of the keys decides nothing."""
_LEAST_TIE = 0.02
_OUTLIERS = 0.02
_MOST_DRAWN = 4096
_LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Scale:
    """What the errors of a float output are set against.

    Attributes:
        size: the root mean square of its values, and `peak` the largest magnitude.
        is_probability: whether all of them lie in [0, 1].
        spreads: for each of `class_axes`, how far its logits lie from the mean of their row.
        channels: for each axis, the mean square of the values at each index.
        samples: how many samples it stands for.
    """

    size: float = 0.0
    peak: float = 0.0
    is_probability: bool = True
    spreads: Mapping[int, float] = field(default_factory=dict)
    channels: Mapping[int, np.ndarray] = field(default_factory=dict)
    samples: int = 1

    @classmethod
    def of(cls, y: np.ndarray) -> "Scale":
        """Of one sample, in float64 and finite."""
        if not y.size:
            return cls()
        squares, low, high = np.square(y), float(y.min()), float(y.max())
        is_probability = 0 <= low <= high <= 1
        return cls(
            float(np.sqrt(squares.mean())),
            max(-low, high),
            is_probability,
            {a: spread(as_logits(y) if is_probability else y, a) for a in class_axes(y.shape)},
            {axis: squares.mean(other_axes(y, axis)) for axis in long_axes(y.shape)},
        )

    @property
    def unit(self) -> float:
        """Logits, scores and most other outputs are used to a share of 1, or of a lower peak."""
        return min(self.peak, 1) or 1

    @property
    def negligible(self) -> float:
        """A difference below this does not matter, however small the values beside it are."""
        return self.unit * (0.01 if self.is_probability else 0.0001)


class PooledScales:
    """The scale of each float output over a data set. Medians let no one sample decide it."""

    def __init__(self) -> None:
        self._scales: dict[str, list[Scale]] = {}
        self._channels: dict[str, dict[int, np.ndarray]] = {}

    def add(self, scales: Mapping[str, Scale]) -> None:
        for name, scale in scales.items():
            before = self._channels.get(name)
            self._channels[name] = {
                axis: squares + (before[axis] if before else 0)
                for axis, squares in scale.channels.items()
                if before is None or len(before.get(axis, ())) == len(squares)
            }
            brief = Scale(scale.size, scale.peak, scale.is_probability, scale.spreads)
            self._scales.setdefault(name, []).append(brief)

    def scales(self) -> dict[str, Scale]:
        return {name: self._pooled(name, each) for name, each in self._scales.items()}

    def _pooled(self, name: str, each: list[Scale]) -> Scale:
        is_probability = all(scale.is_probability for scale in each)
        alike = [scale.spreads for scale in each if scale.is_probability == is_probability]
        return Scale(
            float(np.median([scale.size for scale in each])),
            max(scale.peak for scale in each),
            is_probability,
            {a: float(np.median([s[a] for s in alike if a in s])) for a in set().union(*alike)},
            {axis: total / len(each) for axis, total in self._channels[name].items()},
            len(each),
        )


def scales_of(outputs: Mapping[str, np.ndarray]) -> dict[str, Scale]:
    floats = ((name, y) for name, y in outputs.items() if is_float(y.dtype) and y.size)
    return {name: Scale.of(unmasked(y, y)[1]) for name, y in floats}


def largest_tie(spread: float, unit: float = 1) -> float:
    """The largest lead that is a tie, among keys with this spread."""
    return max(TIE * spread, _LEAST_TIE * unit)


def spread(keys: np.ndarray, axis: int | None = None) -> float:
    """The root mean square of their distances from the median, less the few largest.

    With an `axis`, each row along it is first moved to a mean of 0.
    """
    flat = (keys if axis is None else keys - keys.mean(axis, keepdims=True)).ravel()
    if flat.size < 2:
        return 0.0
    drawn = flat[_drawn(flat.size)]
    distances = np.sort(np.abs(drawn - np.median(drawn)))[: -math.ceil(_OUTLIERS * drawn.size)]
    return float(np.sqrt(np.square(distances).mean()))


def as_logits(probabilities: np.ndarray) -> np.ndarray:
    """Their logarithms, in which a lead is what it was before the Softmax."""
    return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))


def long_axes(shape: tuple[int, ...]) -> list[int]:
    return [axis for axis, extent in enumerate(shape) if extent > 1]


def class_axes(shape: tuple[int, ...]) -> list[int]:
    """Where classes may lie: on the last long axis, or as channels before pixels or frames."""
    long = long_axes(shape)
    has_channels = 1 in long and shape[1] < math.prod(shape[2:])
    return sorted({*long[-1:], *[1] * has_channels})


def other_axes(x: np.ndarray, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(x.ndim) if other != axis)


@lru_cache(maxsize=64)
def _drawn(size: int) -> np.ndarray | slice:
    """A stride could meet only some of the columns."""
    if size <= _MOST_DRAWN:
        return slice(None)
    return np.random.default_rng(0).integers(size, size=_MOST_DRAWN)

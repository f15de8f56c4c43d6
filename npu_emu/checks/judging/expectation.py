"""What one result of a right kernel looks like."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from npu_emu.checks.distances import gap, magnitude, typical
from npu_emu.layout import TensorDesc

DEVIATIONS = 7
"""How many times its noise an element may be off."""

_SAMPLE = 4096
_MOST_NOISE = 0.1


class Variant(NamedTuple):
    """The result of the formula with a known `fault`, at the elements of `sample_of`."""

    fault: str
    values: np.ndarray


def fixed_tolerance(expected: np.ndarray, rtol: float, atol: float | None = None) -> np.ndarray:
    """atol + rtol |expected|. By default, atol is rtol times the typical value."""
    return (rtol * typical(expected) if atol is None else atol) + rtol * magnitude(expected)


def sample_of(values: np.ndarray) -> np.ndarray:
    """Up to 4,096 of them, spread by the golden ratio, so that no axis aliases the choice."""
    flat = values.ravel()
    if flat.size <= _SAMPLE:
        return flat
    return flat[(np.arange(_SAMPLE) * (5**0.5 - 1) / 2 % 1 * flat.size).astype(int)]


@dataclass(frozen=True, eq=False)
class Expectation:
    """All arrays are float64, in the origin shape of `desc`.

    Attributes:
        exact: the result in float64.
        emulated: the result as npu_emu rounds it; None if `exact` is all that is known.
        noise: the standard deviation of a right kernel's error; 0 where it is not known.
        slack: what each element may be off by besides.
        bias: the common factor, less 1, that a rounded constant may put on all elements.
        hf32: whether float32 operands are rounded to HF32 on the way.
        variants: gives the results of the formula with known faults.
    """

    desc: TensorDesc
    exact: np.ndarray
    emulated: np.ndarray | None
    noise: np.ndarray
    slack: np.ndarray
    bias: float = 0.0
    hf32: bool = False
    variants: Callable[[], Sequence[Variant]] = tuple

    @classmethod
    def within(
        cls, desc: TensorDesc, expected: np.ndarray, allowed: np.ndarray | float = 0
    ) -> Self:
        """For a fixed tolerance. Integers keep their dtype, since float64 cannot tell all apart."""
        zeros = np.zeros(expected.shape)
        return cls(desc, expected, None, zeros, zeros + allowed)

    @cached_property
    def allowed(self) -> np.ndarray:
        return self.slack + DEVIATIONS * self.noise

    @property
    def is_vague(self) -> bool:
        """Whether rounding alone swamps most of the result, so that a pass says little."""
        sizes = magnitude(self.exact.real)
        swamped = (self.noise > _MOST_NOISE * np.maximum(sizes, typical(sizes)))[sizes > 0]
        return bool(swamped.size and swamped.mean() > 0.5)

    def ratios(self, actual: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Each element's distance from `centre`, over what is allowed."""
        errors = gap(actual, centre)
        with np.errstate(all="ignore"):
            return np.where(errors > 0, errors / self.allowed, 0)

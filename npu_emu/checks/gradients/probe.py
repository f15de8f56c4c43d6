"""Sets one input's gradient against the forward, along any direction."""

from dataclasses import dataclass, field
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.random import Generator

from npu_emu.checks.gradients.kinks import random_signs, step_for
from npu_emu.checks.gradients.problem import Arrays, Gradient, Problem
from npu_emu.checks.gradients.tolerance import Tolerance, typical

_FLOAT64_NOISE = 1e-15


class Reading(NamedTuple):
    """The derivative of sum(dy * y) along one direction.

    Attributes:
        claimed: by the gradient under test.
        measured: by the forward.
        allowed: how far apart rounding may put the two.
        bend: how far apart the slopes on the two sides of the point are.
    """

    claimed: float
    measured: float
    allowed: float
    bend: float

    @property
    def error(self) -> float:
        return abs(self.claimed - self.measured)

    @property
    def is_kink(self) -> bool:
        return not self.bend <= self.allowed

    @property
    def is_wrong(self) -> bool:
        return not (self.is_kink or self.error <= self.allowed + self.bend)

    @property
    def suspicion(self) -> float:
        return float(np.nan_to_num((self.error + self.bend) / self.allowed, nan=np.inf))


@dataclass
class Probe:
    """For input number `at` of the problem. Elements go by their flat origin index.

    Attributes:
        base: the outputs at the point.
        dy: the cotangents, which are zero at the outputs that are set aside.
        live: the elements that are not set aside.
        readings: all that were taken.
    """

    problem: Problem
    at: int
    base: Arrays
    dy: Arrays
    gradient: Gradient
    tolerance: Tolerance
    rng: Generator
    readings: list[Reading] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.x = self.problem.point[self.at].ravel()
        self.claims = self.gradient.values.ravel()
        self.live = np.isfinite(self.x)
        self._step = step_for(self.x)
        sizes = np.abs(np.nan_to_num(self.claims, posinf=0, neginf=0)) + typical(self.claims)
        underflow = float(ml_dtypes.finfo(self.gradient.dtype).smallest_subnormal)
        self.allowances = self.tolerance.rtol * (sizes + self._terms() / 4) + 4 * underflow

    def element(self, index: int) -> Reading:
        return self.along(np.array([index]), np.ones(1))

    def random(self, indices: np.ndarray) -> Reading:
        """A random projection of these elements, in which their rounding errors average out."""
        return self.along(indices, random_signs(indices.shape, self.rng))

    def aligned(self, indices: np.ndarray) -> Reading:
        """A projection on the gradient's own signs, in which a small factor adds up."""
        direction = np.abs(random_signs(indices.shape, self.rng)) * np.sign(self.claims[indices])
        return self.along(indices, direction, self.tolerance.bias)

    def along(self, indices: np.ndarray, direction: np.ndarray, bias: float = 0) -> Reading:
        """By central differences."""
        above, below = (self._moved(indices, sign * self._step * direction) for sign in (1, -1))
        slope = bend = noise = 0.0
        for dy, high, y, low in zip(self.dy, above, self.base, below):
            moved = (dy != 0) & ((high != y) | (low != y))
            rise, fall = dy[moved] * (high - y)[moved], dy[moved] * (y - low)[moved]
            slope += (rise + fall).sum() / 2
            bend += 2 * np.linalg.norm(rise - fall)
            noise += 8 * _FLOAT64_NOISE * np.linalg.norm((dy * y)[moved])
        step = self._step
        return self._record(indices, direction, slope / step, bend / step, noise / step, bias)

    def adjoint(self, indices: np.ndarray) -> Reading:
        """By <dy, f(v)> = <gradient, v>, which takes no step, and holds if f is linear."""
        direction = random_signs(indices.shape, self.rng)
        point = [np.zeros(x.shape) for x in self.problem.point]
        offsets = self.problem.forward(point)
        point[self.at].flat[indices] = direction
        terms = zip(self.dy, self.problem.forward(point), offsets)
        measured = sum((dy * (y - offset))[dy != 0].sum() for dy, y, offset in terms)
        return self._record(indices, direction, measured, 0, 0, 0)

    def reaches_kink(self, index: int) -> bool:
        """Whether an output that is set aside depends on this element."""
        moved = self._moved(np.array([index]), self._step)
        return any(((dy == 0) & (new != y)).any() for dy, new, y in zip(self.dy, moved, self.base))

    def _moved(self, indices: np.ndarray, move: np.ndarray | float) -> Arrays:
        point = list(self.problem.point)
        point[self.at] = point[self.at].copy()
        point[self.at].flat[indices] += move
        return self.problem.forward(point)

    def _record(
        self,
        indices: np.ndarray,
        direction: np.ndarray,
        measured: float,
        bend: float,
        noise: float,
        bias: float,
    ) -> Reading:
        claimed = self.claims[indices] @ direction
        allowed = np.linalg.norm(self.allowances[indices] * direction) + bias * abs(claimed) + noise
        reading = Reading(float(claimed), float(measured), max(float(allowed), 1e-300), float(bend))
        self.readings.append(reading)
        return reading

    def _terms(self) -> float:
        """A guess at the size of what a kernel adds up for one element. Where the terms cancel,
        as in a saturated softmax, their rounding errors are all that is left."""
        gains = (min(typical(y) / (typical(self.x) or 1), 1) for y in self.base)
        total = sum(np.linalg.norm(dy) * gain for dy, gain in zip(self.dy, gains))
        return float(total / np.sqrt(max(self.x.size, 1)))

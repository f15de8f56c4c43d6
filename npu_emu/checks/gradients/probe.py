"""Sets one input's gradient against the forward, along any direction."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from npu_emu.checks.distances import typical
from npu_emu.checks.gradients.kinks import random_signs, step_for
from npu_emu.checks.gradients.problem import Arrays, Gradient, Problem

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
        """Smooth curvature bends too, but by far less than a part in 10,000."""
        return not self.bend <= max(self.allowed, 1e-4 * abs(self.measured))

    @property
    def is_wrong(self) -> bool:
        return not (self.is_kink or self.error <= self.allowed + self.bend)

    @property
    def suspicion(self) -> float:
        return float(np.nan_to_num((self.error + self.bend) / self.allowed, nan=np.inf))


@dataclass
class GradientProbe:
    """For input number `at` of the problem. Elements go by their flat origin index.

    Attributes:
        base: the outputs at the point.
        dy: the cotangents, which are zero at the outputs that are set aside.
        allowances: what each element may be off by.
        bias: the common factor, less 1, by which all of them may be off together.
        live: the elements that are not set aside.
        readings: all that were taken.
    """

    problem: Problem
    at: int
    base: Arrays
    dy: Arrays
    gradient: Gradient
    allowances: np.ndarray
    bias: float
    rng: Generator
    readings: list[Reading] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.x = self.problem.point[self.at].ravel()
        self.claims = self.gradient.values.ravel()
        self.live = np.isfinite(self.x)
        self._step = step_for(self.x)

    def element(self, index: int) -> Reading:
        return self._record(self._along(np.array([index]), np.ones(1)))

    def random(self, indices: np.ndarray) -> Reading:
        """A random projection of these elements, in which their rounding errors average out."""
        return self._record(self._along(indices, random_signs(indices.shape, self.rng)))

    def aligned(self, indices: np.ndarray) -> Reading:
        """A projection on the gradient itself, in which a small factor adds up."""
        claims = self.claims[indices]
        weights = np.clip(claims / (typical(claims) or 1), -1, 1)
        reading = self._along(indices, weights * np.abs(random_signs(indices.shape, self.rng)))
        # An allowance is for the worst of many elements; their sum strays far less.
        allowed = reading.allowed / 3 + self.bias * abs(reading.claimed)
        return self._record(reading._replace(allowed=allowed))

    def adjoint(self, indices: np.ndarray) -> Reading:
        """By <dy, f(v)> = <gradient, v>, which takes no step, and holds if f is linear."""
        direction = random_signs(indices.shape, self.rng)
        point = [np.zeros(x.shape) for x in self.problem.point]
        offsets = self.problem.forward(point)
        point[self.at].flat[indices] = direction
        terms = zip(self.dy, self.problem.forward(point), offsets)
        measured = sum((dy * (y - offset))[dy != 0].sum() for dy, y, offset in terms)
        return self._record(self._reading(indices, direction, measured, 0, 0))

    def sensitivity(self, roundoff: float) -> float:
        """How far an element of the true gradient moves, in the root mean square, when every input
        moves by `roundoff`. It takes only forward runs, so it serves for any function."""
        step = self._step * random_signs(self.problem.point[self.at].shape, self.rng)

        def slopes(point: Arrays) -> Arrays:
            moved = [x + step if at == self.at else x for at, x in enumerate(point)]
            pairs = zip(*map(self.problem.forward, (moved, point)))
            return [(high - y) / self._step for high, y in pairs]

        point = self.problem.point
        nudged = [x * (1 + roundoff * self.rng.uniform(-1, 1, x.shape)) for x in point]
        changes = (dy * (a - b) for dy, a, b in zip(self.dy, slopes(nudged), slopes(point)))
        squares = sum(np.square(change[np.isfinite(change)]).sum() for change in changes)
        return float(np.sqrt(squares / max(self.x.size, 1)))

    def reaches_kink(self, index: int) -> bool:
        """Whether an output that is set aside depends on this element."""
        moved = self._moved(np.array([index]), self._step)
        return any(((dy == 0) & (new != y)).any() for dy, new, y in zip(self.dy, moved, self.base))

    def _along(self, indices: np.ndarray, direction: np.ndarray) -> Reading:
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
        return self._reading(indices, direction, slope / step, bend / step, noise / step)

    def _moved(self, indices: np.ndarray, move: np.ndarray | float) -> Arrays:
        point = list(self.problem.point)
        point[self.at] = point[self.at].copy()
        point[self.at].flat[indices] += move
        return self.problem.forward(point)

    def _reading(
        self, indices: np.ndarray, direction: np.ndarray, measured: float, bend: float, noise: float
    ) -> Reading:
        claimed = self.claims[indices] @ direction
        allowed = np.linalg.norm(self.allowances[indices] * direction) + noise
        return Reading(float(claimed), float(measured), max(float(allowed), 1e-300), float(bend))

    def _record(self, reading: Reading) -> Reading:
        self.readings.append(reading)
        return reading

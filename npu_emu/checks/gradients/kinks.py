"""Finds the outputs that have no derivative at a point: ReLU at 0, a clip, a tie, a bin edge.

Giving those outputs a zero cotangent sets all the kinks aside at once, however many there are,
and leaves a smooth function whose gradient must be right everywhere.
"""

import numpy as np
from numpy.random import Generator

from npu_emu.checks.gradients.problem import Arrays, Problem
from npu_emu.checks.gradients.tolerance import epsilon, typical

STEP = 1e-7
"""The step of the differences, relative to the typical size of an input."""

_DIRECTIONS = 3


def step_for(x: np.ndarray) -> float:
    return STEP * (typical(x) or 1.0)


def random_signs(shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    """Near 1 or -1, with sizes that differ, so that a step along them breaks every tie."""
    return rng.uniform(0.75, 1.25, shape) * rng.choice([-1, 1], shape)


def find_kinks(problem: Problem, base: Arrays, dtype: np.dtype, rng: Generator) -> Arrays:
    """For each output, which elements bend at the point, or so near it that rounding to `dtype`
    could put a correct kernel on the other side."""
    kinked = _bending(problem, base, [step_for(x) for x in problem.point], 1e-3, rng)
    if 4 * epsilon(dtype) > STEP:
        rounding = [
            4 * epsilon(dtype) * np.nan_to_num(x, posinf=0, neginf=0) for x in problem.point
        ]
        near = _bending(problem, base, rounding, 0.1, rng)
        # An output that is kinked all over, such as a loss, stays: nothing would be left to check.
        kinked = [exact | (close & ~close.all()) for exact, close in zip(kinked, near)]
    return [mask & ~mask.all() | ~np.isfinite(y) for mask, y in zip(kinked, base)]


def _bending(
    problem: Problem, base: Arrays, steps: list[float] | Arrays, share: float, rng: Generator
) -> Arrays:
    """Where the second difference is more than `share` of the first."""
    slopes, bends = ([np.zeros(y.shape) for y in base] for _ in range(2))
    for _ in range(_DIRECTIONS):
        moves = [step * random_signs(x.shape, rng) for x, step in zip(problem.point, steps)]
        above, below = (
            problem.forward([x + sign * move for x, move in zip(problem.point, moves)])
            for sign in (1, -1)
        )
        for at, (high, y, low) in enumerate(zip(above, base, below)):
            slopes[at] = np.maximum(slopes[at], np.abs(high - y) + np.abs(y - low))
            bends[at] = np.maximum(bends[at], np.abs((high - y) - (y - low)))
    return [
        np.asarray(~(bend <= share * (slope + 0.1 * typical(slope)) + 1e-14 * np.abs(y)))
        for bend, slope, y in zip(bends, slopes, base)
    ]

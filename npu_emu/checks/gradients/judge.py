"""Checks every input of one problem."""

from collections.abc import Iterator
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.random import Generator

from npu_emu.checks.gradients.causes import likely_cause
from npu_emu.checks.gradients.kinks import find_kinks
from npu_emu.checks.gradients.probe import Probe
from npu_emu.checks.gradients.problem import Arrays, Gradient, Problem
from npu_emu.checks.gradients.report import Fault, InputResult
from npu_emu.checks.gradients.search import Effort, Search
from npu_emu.checks.gradients.tolerance import Tolerance, epsilon, typical
from npu_emu.layout import Tensor
from npu_emu.layout.padding import device_index
from npu_emu.numerics.dtypes import FLOAT16, FLOAT32, is_float

_LOSS_SCALES = (1, 2**-5, 2**-10)
_ODD_SCALE = 0.7


class Findings(NamedTuple):
    results: list[InputResult]
    set_aside: int
    notes: list[str]


def judge(
    problem: Problem, effort: Effort, rng: Generator, rtol: float | None, on_chip: bool = False
) -> Findings:
    base = problem.forward(problem.point)
    dtype = _working_dtype(problem, base, on_chip)
    kinked = [~np.isfinite(y) for y in base]
    if not problem.linear:
        kinked = find_kinks(problem, base, dtype, rng)
    dy, gradients = _backward_in_range(problem, kinked, dtype, rng)
    jitters = _jitters(problem, dy, gradients)
    large = effort.hunts and max(x.size for x in problem.point) > effort.elements
    hints = problem.hints(dy) if large else None

    results, notes = dict(_without_gradient(problem)), []
    set_aside = sum(int(mask.sum()) for mask in kinked)
    for at, (position, gradient) in enumerate(zip(problem.positions, gradients)):
        tolerance = Tolerance.of(max(dtype, gradient.dtype, key=epsilon), rtol)
        probe = Probe(problem, at, base, dy, gradient, jitters[at], tolerance, rng)
        search = Search(probe, effort, hints[at] if hints else None)
        set_aside += 0 if search.wrong else int((~probe.live).sum())
        decided = probe.live.any() and any(part.any() for part in dy)
        name = problem.names[position]
        results[position] = InputResult(
            "",
            name,
            str(problem.descs[at]),
            "wrong" if search.wrong else "ok" if decided else "undecided",
            tolerance.rtol,
            _fault(search) if search.wrong else None,
        )
        if not gradient.clean_padding:
            notes.append(f"The padding of the gradient of {name!r} is not zero; it was ignored.")
    return Findings([results[position] for position in sorted(results)], set_aside, notes)


def _working_dtype(problem: Problem, base: Arrays, on_chip: bool) -> np.dtype:
    """The coarsest dtype on the way. An input that stays as it is rounds only the geometry."""
    others = [x.desc.dtype for x in problem.inputs if isinstance(x, Tensor)]
    dtypes = [desc.dtype for desc in (*problem.descs, *problem.outputs)]
    dtypes += [min(dtype, FLOAT32, key=epsilon) for dtype in others if is_float(dtype)]
    dtype = max(dtypes, key=epsilon)
    if on_chip and dtype == FLOAT32:
        # HF32, and kernels that narrow their operands, show in the forward.
        pairs = zip(problem.as_tested(), base)
        if any(typical(tested - y) > 2e-5 * typical(y) for tested, y in pairs):
            return FLOAT16
    return dtype


def _backward_in_range(
    problem: Problem, kinked: Arrays, dtype: np.dtype, rng: Generator
) -> tuple[Arrays, list[Gradient]]:
    """Random cotangents and their gradients, scaled down if that cures an overflow."""
    # None is near zero, so that no output's share of a fault goes unseen.
    drawn = [
        np.where(mask, 0, rng.uniform(0.5, 1.5, mask.shape) * rng.choice([-1, 1], mask.shape))
        for mask in kinked
    ]
    attempts = []
    for scale in _LOSS_SCALES:
        dy = [(part * scale).astype(dtype).astype(np.float64) for part in drawn]
        gradients = problem.gradients(dy)
        attempts.append((dy, gradients))
        if all((np.abs(g.values) < float(ml_dtypes.finfo(g.dtype).max)).all() for g in gradients):
            return attempts[-1]
    return attempts[0]


def _jitters(problem: Problem, dy: Arrays, gradients: list[Gradient]) -> list[float]:
    """A backward is linear in dy, so whatever else changes with its scale is rounding."""
    scaled = problem.gradients([part * _ODD_SCALE for part in dy])
    changes = (other.values / _ODD_SCALE - own.values for own, other in zip(gradients, scaled))
    return [float(np.abs(change[np.isfinite(change)]).max(initial=0)) for change in changes]


def _without_gradient(problem: Problem) -> Iterator[tuple[int, InputResult]]:
    for position, (name, x) in enumerate(zip(problem.names, problem.inputs)):
        if position not in problem.positions and x is not None:
            tensor = str(x.desc) if isinstance(x, Tensor) else type(x).__name__
            yield position, InputResult("", name, tensor, "no gradient")


def _fault(search: Search) -> Fault:
    (flat, reading), probe = search.worst(), search.probe
    desc = probe.problem.descs[probe.at]
    index = tuple(map(int, np.unravel_index(flat, desc.origin_shape)))
    cause = likely_cause(probe, flat, reading)
    return Fault(index, device_index(desc, index), reading.claimed, reading.measured, cause)

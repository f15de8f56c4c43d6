"""Checks every input of one problem."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.random import Generator

from npu_emu.checks.distances import epsilon, typical
from npu_emu.checks.gradients.causes import IF_BY_DESIGN, likely_cause
from npu_emu.checks.gradients.dense import by_differences, has_excused_extremes, is_confirmed
from npu_emu.checks.gradients.kinks import find_kinks
from npu_emu.checks.gradients.probe import GradientProbe
from npu_emu.checks.gradients.problem import Arrays, Gradient, Problem
from npu_emu.checks.gradients.report import Fault, InputResult
from npu_emu.checks.gradients.search import Effort, Search
from npu_emu.checks.judging import Demands, Expectation, judge_result
from npu_emu.checks.judging.demands import GRADIENT_RTOL
from npu_emu.checks.judging.expectation import DEVIATIONS, fixed_tolerance
from npu_emu.checks.judging.rules import BIAS
from npu_emu.checks.metrics import distance
from npu_emu.checks.samples import draw_cotangent
from npu_emu.errors import require
from npu_emu.layout import Tensor
from npu_emu.layout.padding import device_index
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32, is_float

_LOSS_SCALES = (1, 2**-5, 2**-10)
_EIGHT_BIT_RTOL = 0.5


class Findings(NamedTuple):
    results: list[InputResult]
    set_aside: int
    notes: list[str]


def judge(
    problem: Problem,
    effort: Effort,
    rng: Generator,
    demands: Demands,
    usual_rtol: float | None = None,
) -> Findings:
    """Judge each input's gradient. `usual_rtol` stands in for the default of the dtype."""
    base = problem.forward(problem.point)
    dtype = _working_dtype(problem, base)
    kinked = [~np.isfinite(y) for y in base]
    if not problem.linear:
        kinked = find_kinks(problem, base, dtype, rng, closely=effort.hunts)
    dy, gradients = _backward_in_range(problem, base, kinked, dtype, rng)
    examiner = _Examiner(problem, dy, effort, demands)

    results, notes = dict(_without_gradient(problem)), []
    set_aside = sum(int(mask.sum()) for mask in kinked)
    for at, (position, gradient) in enumerate(zip(problem.positions, gradients)):
        coarsest = max(dtype, gradient.dtype, key=epsilon)
        rtol = demands.rtol or usual_rtol or GRADIENT_RTOL.get(coarsest, _EIGHT_BIT_RTOL)
        underflow = 4 * float(ml_dtypes.finfo(gradient.dtype).smallest_subnormal)
        allowances, bias = fixed_tolerance(gradient.values.ravel(), rtol) + underflow, rtol
        if not demands.is_fixed:
            allowances += rtol * _cancelling_terms(problem.point[at], base, dy)
            bias = rtol / 2 if usual_rtol else BIAS.get(coarsest, rtol / 2)
        probe = GradientProbe(problem, at, base, dy, gradient, allowances, bias, rng)
        name = problem.names[position]
        blank = InputResult("", name, str(problem.descs[at]), "ok")
        found = examiner.densely(probe, blank)
        noise = None if demands.is_fixed or usual_rtol else epsilon(coarsest) / 2
        found = found or examiner.by_search(probe, replace(blank, rtol=rtol), noise)
        [result] = found.results
        if result.status == "ok" and not any(part.any() for part in dy):
            result = replace(result, status="undecided")
        results[position], set_aside = result, set_aside + found.set_aside
        notes += [f"The gradient of {name!r}: {note}" for note in found.notes]
        if not gradient.clean_padding:
            notes.append(f"The padding of the gradient of {name!r} is not zero; it was ignored.")
    return Findings([results[position] for position in sorted(results)], set_aside, notes)


@dataclass(frozen=True, eq=False)
class _Examiner:
    """The two ways to judge one input's gradient."""

    problem: Problem
    dy: Arrays
    effort: Effort
    demands: Demands

    def densely(self, probe: GradientProbe, blank: InputResult) -> Findings | None:
        """None unless a user's kernel is under test, and its true gradient is known throughout."""
        standard = self.demands.standard
        expectation = self._for_standard(probe) if standard else self._for_own_rules(probe)
        if expectation is None:
            return None
        actual = probe.gradient.values
        found = judge_result(actual, expectation, standard, "gradient")
        result = replace(blank, rules=tuple(found.rules), distance=distance(actual, found.expected))
        if not found.ok:
            index = found.worst(actual)
            reading = probe.element(int(np.ravel_multi_index(index, actual.shape)) if index else 0)
            if reading.is_kink and not standard:
                return None
            cause = found.cause and found.cause + IF_BY_DESIGN * (not actual.any())
            place = device_index(expectation.desc, index)
            fault = Fault(index, place, reading.claimed, reading.measured, cause)
            result = replace(result, status="wrong", fault=fault)
        return Findings([result], 0, list(found.notes))

    def by_search(
        self, probe: GradientProbe, result: InputResult, roundoff: float | None
    ) -> Findings:
        """With a `roundoff`, no element's allowance is less than the noise that it causes."""
        is_large = self.effort.hunts and probe.x.size > self.effort.elements
        hint = self._hints[probe.at] if is_large and self._hints else None
        search = Search(probe, self.effort, hint)
        if search.wrong and roundoff:  # The noise costs further runs, so it waits for a need.
            measured = self._expectations and self._expectations[probe.at]
            noise = measured.noise.ravel() if measured else probe.sensitivity(roundoff)
            if (DEVIATIONS * noise > probe.allowances).any():
                probe = replace(probe, allowances=np.maximum(probe.allowances, DEVIATIONS * noise))
                search = Search(probe, self.effort, hint)
        require(
            self.demands.intermediates is None or self._expectations,
            "the steps of the forward cannot be followed, so leave out intermediates",
        )
        if search.wrong:
            return Findings([replace(result, status="wrong", fault=_fault(search))], 0, [])
        result = result if probe.live.any() else replace(result, status="undecided")
        return Findings([result], int((~probe.live).sum()), [])

    def _for_own_rules(self, probe: GradientProbe) -> Expectation | None:
        if not (self.problem.backward and self._hints):
            return None
        if self.demands.is_fixed:
            desc = self.problem.descs[probe.at]
            expectation = self.demands.fixed(desc, self._hints[probe.at], 0)
        elif self._expectations:
            expectation = self._expectations[probe.at]
        else:
            return None
        if not (probe.x.size and probe.live.all()) or has_excused_extremes(
            probe, expectation.exact
        ):
            return None
        return expectation if is_confirmed(probe, expectation.exact) else None

    def _for_standard(self, probe: GradientProbe) -> Expectation:
        if not (self._hints and is_confirmed(probe, self._hints[probe.at])):
            return by_differences(probe)
        if self._expectations:
            expectation = self._expectations[probe.at]
        else:
            reference = self.problem.case(self.dy, None).references()[probe.at]
            expectation = replace(reference, slack=probe.allowances.reshape(reference.exact.shape))
        assert expectation.emulated is not None
        rounded = expectation.emulated.astype(expectation.desc.dtype).astype(np.float64)
        return replace(expectation, emulated=rounded)

    @cached_property
    def _hints(self) -> Arrays | None:
        return self.problem.hints(self.dy)

    @cached_property
    def _expectations(self) -> list[Expectation] | None:
        if self._hints is None:
            return None
        return self.problem.case(self.dy, self.demands.intermediates).expectations()


def _working_dtype(problem: Problem, base: Arrays) -> np.dtype:
    """The coarsest dtype on the way. An input that stays as it is rounds only the geometry."""
    others = [x.desc.dtype for x in problem.inputs if isinstance(x, Tensor)]
    dtypes = [desc.dtype for desc in (*problem.descs, *problem.outputs)]
    dtypes += [min(dtype, FLOAT32, key=epsilon) for dtype in others if is_float(dtype)]
    dtype = max(dtypes, key=epsilon)
    if problem.on_chip and dtype == FLOAT32:
        # HF32, and kernels that narrow their operands, show in the forward.
        pairs = zip(problem.as_tested(), base)
        if any(typical(tested - y) > 2e-5 * typical(y) for tested, y in pairs):
            return FLOAT16
    return dtype


def _backward_in_range(
    problem: Problem, base: Arrays, kinked: Arrays, dtype: np.dtype, rng: Generator
) -> tuple[Arrays, list[Gradient]]:
    """Seeded cotangents and their gradients, scaled down if that cures an overflow."""
    drawn = [
        np.where(mask | (at in problem.statistics), 0, draw_cotangent(y, problem.point, rng))
        for at, (y, mask) in enumerate(zip(base, kinked))
    ]
    attempts = []
    for scale in _LOSS_SCALES:
        dy = [(part * scale).astype(dtype).astype(np.float64) for part in drawn]
        gradients = problem.gradients(dy)
        attempts.append((dy, gradients))
        if all((np.abs(g.values) < float(ml_dtypes.finfo(g.dtype).max)).all() for g in gradients):
            return attempts[-1]
    return attempts[0]


def _cancelling_terms(x: np.ndarray, base: Arrays, dy: Arrays) -> float:
    """The size of the terms that may cancel in the gradient of `x`, as in a saturated softmax."""
    shares = (np.linalg.norm(part) / np.sqrt(max(x.size, 1)) for part in dy)
    gains = (min(typical(y) / (typical(x) or 1), 1) for y in base)
    return float(sum(share * gain for share, gain in zip(shares, gains)) / 4)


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

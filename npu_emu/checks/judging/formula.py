"""Measures what a right kernel loses, by running a formula many times with other roundings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import jax
import ml_dtypes
import numpy as np

from npu_emu.checks.distances import epsilon, magnitude, row_sizes, spacing, typical, usual
from npu_emu.checks.judging.demands import KINDS, Intermediates
from npu_emu.checks.judging.expectation import Expectation, Variant, sample_of
from npu_emu.checks.judging.nudging import Nudge, Opaque, changed_run
from npu_emu.checks.judging.patterns import MISSING_ADDEND, MISSING_SUM, SHIFTED_MASKS
from npu_emu.checks.judging.rules import BIAS
from npu_emu.checks.samples import host_tensor
from npu_emu.errors import NpuEmuError
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor, to_numpy
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, is_float

Arrays = list[np.ndarray]

_RUNS = 16
_FLOAT32_GAIN = 2.0**-21
"""A float32 step may lose a few units in the last place, as a device's exp does."""
_HF32_SHOWS = 2e-5
_FLOAT32_SLACK, _FLOAT32_SLACK_IF_INDIRECT = 2e-5, 1e-4
"""In float32, other formulas lose more than rounding does; the more so in a gradient, or where
coordinates are rounded."""
_DEFAULT = frozenset({"operands", "steps"})
_FOR_STATISTICS = frozenset({"operands"})
"""A kernel that writes a float32 output beside 16-bit ones has computed it in float32."""
_MOST_TERMS, _MOST_TERMS_IF_LARGE, _LARGE = 32, 4, 1 << 17


class Formula:
    """The compiled programs of `function(*inputs)`, whose inputs at `positions` vary.

    Each takes those `variables` and all inputs as `held`, and gives the float outputs or the
    gradients. With `fixed`, those inputs stand in for `held`, and need not be arrays.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        positions: Sequence[int],
        fixed: Sequence[Any] | None = None,
    ) -> None:
        self._function, self._positions, self._fixed = function, positions, fixed
        self.forward = jax.jit(self.outputs)
        self.pull_back = jax.jit(self._results)
        self.changed = jax.jit(partial(changed_run, self._results))

    def held(self, inputs: Sequence[Any]) -> list[Any]:
        kept = inputs if self._fixed is None else ()
        return [None if at in self._positions else x for at, x in enumerate(kept)]

    def outputs(self, variables: Sequence[Tensor], held: Sequence[Any]) -> list[Tensor]:
        varied, others = dict(zip(self._positions, variables)), self._fixed or held
        results = self._function(*(varied.get(at, x) for at, x in enumerate(others)))
        leaves = jax.tree.leaves(results, is_leaf=lambda leaf: isinstance(leaf, Tensor))
        return [tensor for tensor in map(as_tensor, leaves) if is_float(tensor.desc.dtype)]

    def _results(self, variables: list[Tensor], held: Any, dy: list[Tensor] | None) -> list[Tensor]:
        if dy is None:
            return self.outputs(variables, held)
        return jax.vjp(lambda tensors: self.outputs(tensors, held), variables)[1](dy)[0]


shared_formula = lru_cache(maxsize=16)(Formula)
"""For a function that compares by value. Checks of one operator then compile once."""


@dataclass(frozen=True, eq=False)
class Case:
    """A formula on given inputs. With `dy`, its results are the gradients. It needs x64 to be on.

    Attributes:
        descs: those of the results under test.
        intermediates: the kinds that are 16-bit; None for the default.
        on_chip: whether float32 operands may be rounded to HF32.
    """

    formula: Formula
    variables: list[Tensor]
    held: list[Any]
    dy: list[Tensor] | None
    descs: Sequence[TensorDesc]
    intermediates: Intermediates | None = None
    on_chip: bool = False

    @cached_property
    def exact(self) -> Arrays:
        variables = _as_float64(self.variables)
        try:
            return self._plain_run(variables, self.dy and _as_float64(self.dy))
        except (TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise NpuEmuError(f"the formula does not run in float64: {cause}") from error

    def expectations(self) -> list[Expectation] | None:
        """One for each result; None if the formula's roundings cannot be followed."""
        if all(desc.dtype == FLOAT64 for desc in self.descs):
            return None  # Nothing finer is at hand to set it against.
        try:
            exact, emulated = self.exact, self._run()
        except (Opaque, NpuEmuError, TypeError, ValueError):  # JAX refuses to bind some primitives.
            return None
        noises, found = cache(self._noises), []
        for at, desc in enumerate(self.descs):
            kinds, reference = self._kinds(desc), self._reference(desc, exact[at], emulated[at])
            expectation = self._bounded(reference, noises(kinds)[at], kinds)
            found.append(replace(expectation, variants=partial(self._variants_of, at)))
        return found

    def references(self, slacks: Arrays | None = None) -> list[Expectation]:
        """The exact and the emulated results, with no error allowed but a plain sum's `slacks`."""
        emulated = self._plain_run(self.variables, self.dy)
        found = list(map(self._reference, self.descs, self.exact, emulated))
        for at, slack in enumerate(slacks or ()):
            found[at] = replace(found[at], slack=slack, variants=partial(self._variants_of, at))
        return found

    def _plain_run(self, variables: list[Tensor], dy: list[Tensor] | None) -> Arrays:
        if dy is None:
            return _on_host(self.formula.forward(variables, self.held))
        return _on_host(self.formula.pull_back(variables, self.held, dy))

    def _reference(self, desc: TensorDesc, exact: np.ndarray, emulated: np.ndarray) -> Expectation:
        # What overflows is inf or the largest value, by the chip's rule.
        exact = np.where(np.abs(exact) > float(ml_dtypes.finfo(desc.dtype).max), emulated, exact)
        off = typical(emulated - exact) > _HF32_SHOWS * typical(exact)
        hf32 = self.on_chip and self._narrow == desc.dtype == FLOAT32 and off
        zeros = np.zeros(exact.shape)
        return Expectation(desc, exact, emulated, zeros, zeros, hf32=hf32)

    @cached_property
    def _narrow(self) -> np.dtype:
        """The dtype of the intermediates. A user who names some of a float32 kernel means fp16."""
        tensors = (*self.variables, *(self.dy or ()))
        dtypes = {*(x.desc.dtype for x in tensors), *(desc.dtype for desc in self.descs)}
        default = FLOAT16 if self.intermediates else FLOAT32
        return next((dtype for dtype in (BFLOAT16, FLOAT16) if dtype in dtypes), default)

    def _kinds(self, desc: TensorDesc) -> Intermediates:
        if self.intermediates is not None:
            return self.intermediates
        return _FOR_STATISTICS if self.dy is None and desc.dtype.itemsize > 2 else _DEFAULT

    def _bounded(
        self, reference: Expectation, noise: np.ndarray, kinds: Intermediates
    ) -> Expectation:
        desc, exact = reference.desc, reference.exact
        dtype = max(desc.dtype, self._narrow, key=epsilon) if "steps" in kinds else desc.dtype
        roundoff, (rms, size) = epsilon(dtype) / 2, row_sizes(exact)
        # Beside the last rounding: terms that are rounded in another order than the formula's
        # leave an error of the row's size, and what is far smaller may underflow on the way.
        floor = roundoff * (size / (2.5 if "steps" in kinds else 16) + (rms + usual(exact)) / 1024)
        floor += float(ml_dtypes.finfo(dtype).smallest_subnormal) * ("steps" in kinds)
        noise = np.maximum(noise, np.maximum(spacing(exact, desc.dtype) / 12**0.5, floor))
        is_indirect = self.dy or any(
            isinstance(x, Tensor) and is_float(x.desc.dtype) for x in self.held
        )
        share = _FLOAT32_SLACK_IF_INDIRECT if is_indirect else _FLOAT32_SLACK
        slack = share * (dtype.itemsize >= 4) * (magnitude(exact) + usual(exact))
        bias = BIAS.get(FLOAT16 if reference.hf32 else dtype, 2 * roundoff)
        return replace(reference, noise=noise, slack=slack, bias=bias)

    def _noises(self, kinds: Intermediates) -> Arrays:
        """The deviation of each element over the runs."""
        first = self._run(kinds)
        sums, squares = ([np.zeros(y.shape) for y in first] for _ in range(2))
        for key in range(1, _RUNS):
            for at, result in enumerate(self._run(kinds, key)):
                move = np.nan_to_num(result - first[at], posinf=0, neginf=0)
                sums[at] += move
                squares[at] += move * move
        variances = ((q - s * s / _RUNS) / (_RUNS - 1) for s, q in zip(sums, squares))
        return [np.sqrt(np.nan_to_num(variance, posinf=0).clip(0)) for variance in variances]

    def _variants_of(self, at: int) -> list[Variant]:
        return [Variant(fault, results[at]) for fault, results in self._variants]

    @cached_property
    def _variants(self) -> list[tuple[str, Arrays]]:
        try:
            outcome = self.formula.changed(self.variables, self.held, self.dy, self._change())
        except Opaque:
            return []
        is_sum = np.asarray(outcome.term_is_sum)
        is_large = max(desc.size for desc in self.descs) > _LARGE
        terms = np.argsort(~is_sum, kind="stable")[
            : _MOST_TERMS_IF_LARGE if is_large else _MOST_TERMS
        ]
        faults = [(MISSING_SUM if is_sum[n] else MISSING_ADDEND, {"dropped": n}) for n in terms]
        faults += [(name, {"shift": by}) for by, name in SHIFTED_MASKS.items() if outcome.has_mask]
        return [(fault, list(map(sample_of, self._run(**how)))) for fault, how in faults]

    def _run(self, kinds: Intermediates | None = None, key: int = 0, **faults: Any) -> Arrays:
        change = self._change(kinds, key, **faults)
        return _on_host(self.formula.changed(self.variables, self.held, self.dy, change).results)

    def _change(
        self, kinds: Intermediates | None = None, key: int = 0, dropped: int = -1, shift: int = 0
    ) -> Nudge:
        """Without `kinds`, nothing is nudged."""
        modelled = [kind for kind in KINDS if kind != "sums" or kind in (self.intermediates or ())]
        gains, underflow = dict.fromkeys((*modelled, "stated"), 0.0), 0.0
        if kinds is not None:
            narrow = max(epsilon(self._narrow) / 2, _FLOAT32_GAIN)
            gains = {kind: narrow if kind in kinds else _FLOAT32_GAIN for kind in modelled}
            gains["stated"] = 1.0
            if "operands" in kinds:
                underflow = float(ml_dtypes.finfo(self._narrow).smallest_subnormal) / 2
        return Nudge(
            np.uint32(key * 0x632BE5AB % 2**32),
            {kind: np.float32(gain) for kind, gain in gains.items()},
            np.float32(underflow),
            np.int32(dropped),
            np.int32(shift),
        )


def _as_float64(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [host_tensor(to_numpy(x), x.desc.replace(dtype=FLOAT64)) for x in tensors]


def _on_host(tensors: Sequence[Tensor]) -> Arrays:
    return [to_numpy(tensor).astype(np.float64) for tensor in tensors]

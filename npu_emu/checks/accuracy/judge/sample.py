"""The verdicts of one run on one sample. Ties and noise are looked into only where needed."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from npu_emu.checks.accuracy.judge.closeness import Deviation
from npu_emu.checks.accuracy.judge.decisions import Decisions, Follower
from npu_emu.checks.accuracy.judge.noise import Noise, Nudged
from npu_emu.checks.accuracy.judge.paths import OutputPath
from npu_emu.checks.accuracy.judge.scales import Scale
from npu_emu.checks.accuracy.judge.verdict import (
    BeyondNoise,
    OutputVerdict,
    broken_values,
    deviation,
    metrics_of,
)
from npu_emu.checks.data.datasets import Sample
from npu_emu.errors import NpuEmuError
from npu_emu.runtime.compiler import Compiler
from npu_emu.runtime.stepping import PreparedWeights, Stepper
from npu_emu.target.numerics.dtypes import FLOAT32

MOST_TIED = 0.1
"""If ties change this share of what a node picks, the precision no longer settles the result."""
_ONLY_NOISE = "it is one of few places, and rounding the data moves it as far"

Arrays = dict[str, np.ndarray]


@dataclass(eq=False)
class Run:
    """The emulation on one sample.

    Attributes:
        outputs: or the error that ended it.
        decisions: known only if it went node by node.
        overflowing: the ONNX nodes whose values reached the limit of their dtype, or became NaN.
    """

    compiler: Compiler
    outputs: Arrays | NpuEmuError
    decisions: Decisions | None = None
    overflowing: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Reference:
    """One sample, with what the `exact` model gave on it and all else that a verdict needs.

    Attributes:
        roundoff: by how much the chip's narrow dtype moves the data.
        dtype: what it computed in: float32, or float64 where float32 overflowed.
        overflowed: the outputs to which even this run brought an inf or a NaN, each with a node.
        scales: those of the data set. Without them, the sample stands alone.
        allowances: for the outputs behind an overflow, the share of the limits that they may use.
    """

    sample: Sample
    outputs: Arrays
    paths: Mapping[str, OutputPath]
    exact: Compiler
    roundoff: float
    dtype: np.dtype = FLOAT32
    overflowed: Mapping[str, str] = field(default_factory=dict)
    scales: Mapping[str, Scale] = field(default_factory=dict)
    allowances: Mapping[str, float] = field(default_factory=dict)

    def glance(self, run: Run) -> list[OutputVerdict]:
        """With no further run. What passes so needs no closer look, and the rest may yet pass."""
        return self._verdicts(run, lambda name, x: self._deviation(name, x, self.outputs[name]))

    def passes_at_a_glance(self, run: Run) -> bool:
        """`glance`, without the cost of msprobe's metrics."""
        return not isinstance(outputs := run.outputs, NpuEmuError) and all(
            self._deviation(name, outputs[name], y).severity < 1 for name, y in self.outputs.items()
        )

    def for_a_task(self, run: Run) -> list[OutputVerdict]:
        """Where a metric decides, only inf, NaN and saturated values fail."""
        return self._verdicts(run, lambda name, x: broken_values(x, self.outputs[name]))

    def judge(self, run: Run, weights: PreparedWeights | None) -> list[OutputVerdict]:
        verdicts = self.glance(run)
        failing = [verdict.output for verdict in verdicts if verdict.fails]
        if not failing or isinstance(run.outputs, NpuEmuError):
            return verdicts
        if any(self.paths[name].decided for name in failing):
            return self._following(run, weights, verdicts)
        return self._verdicts(
            run,
            lambda name, x: self._deviation(
                name, x, self.outputs[name], beyond_noise=partial(self._noise.beyond, name)
            ),
        )

    def against(self, expected: Arrays, outputs: Arrays) -> list[OutputVerdict]:
        """The user's own outputs. If the reference has them, its verdict covers the precision."""

        def verdict(name: str, wanted: np.ndarray) -> OutputVerdict:
            found = min(deviation(each[name], wanted) for each in (self.outputs, outputs))
            return self._verdict(name, found, outputs[name], wanted)

        return [verdict(name, wanted) for name, wanted in expected.items()]

    def shortfall(self, verdicts: Sequence[OutputVerdict]) -> float:
        """The worst severity, in which a doubt that more precision could lift counts as failing."""
        return max(
            max(each.severity, float(bool(each.doubt) and each.output not in self.overflowed))
            for each in verdicts
        )

    def _following(
        self, run: Run, weights: PreparedWeights | None, in_place: list[OutputVerdict]
    ) -> list[OutputVerdict]:
        """Against a reference that breaks its ties as `run` did."""
        feeds, outputs, decisions = self.sample.feeds, run.outputs, run.decisions
        if decisions is None:
            outputs = Stepper(run.compiler, feeds, weights=weights).finish(decisions := Decisions())
        assert not isinstance(outputs, NpuEmuError)
        try:
            follower = Follower(self.exact, feeds, decisions, weights=weights)
            wanted = follower.finish()
        except NpuEmuError:
            return in_place
        noise = self._noise_of(wanted, decisions) if follower.ties else self._noise

        def verdict(first: OutputVerdict) -> OutputVerdict:
            name, origins = first.output, self.paths[first.output].origins
            for node in origins & follower.parted.keys():
                remark = f"node {node!r} orders its items otherwise than {follower.parted[node]!r}"
                return replace(first, remark=remark)
            x, y = outputs[name], wanted[name]
            found = self._deviation(name, x, y, beyond_noise=partial(noise.beyond, name))
            if found.severity >= 1:
                faults = (f"node {n!r} {f}" for n, f in follower.faults.items() if n in origins)
                return replace(first, severity=found.severity, remark=next(faults, found.remark))
            passed = replace(first, severity=found.severity, remark="")
            ties = [tie for tie in follower.ties.values() if tie.node in origins]
            if not (tie := max(ties, key=lambda each: each.share, default=None)):
                return passed
            remark = f"{tie.changed:,} of {tie.items:,} picks changed"
            excuse = f"node {tie.node!r} swaps only near ties"
            doubt = f"{excuse}, but that leaves {remark}" * (tie.share >= MOST_TIED)
            return replace(
                passed,
                remark=remark if tie.changed else "the same rows in another order",
                doubt=first.doubt or doubt,
                excuse=f"{excuse}, which any rounding may do",
                tied=tie.share,
            )

        return [verdict(first) if first.fails else first for first in in_place]

    @cached_property
    def _noise(self) -> Noise:
        return self._noise_of(self.outputs, Decisions())

    def _noise_of(self, outputs: Arrays, decisions: Decisions) -> Noise:
        def run(number: int) -> Arrays:
            try:
                return Nudged(
                    self.exact, self.sample.feeds, decisions, number=number, roundoff=self.roundoff
                ).finish()
            except NpuEmuError:
                return {}

        return Noise(outputs, run, self.roundoff)

    def _deviation(self, name: str, x: np.ndarray, y: np.ndarray, **more: BeyondNoise) -> Deviation:
        indexed, allowance = self.paths[name].indexed, self.allowances.get(name, 1)
        return deviation(x, y, self.scales.get(name), indexed=indexed, allowance=allowance, **more)

    def _verdicts(
        self, run: Run, rule: Callable[[str, np.ndarray], Deviation]
    ) -> list[OutputVerdict]:
        if isinstance(outputs := run.outputs, NpuEmuError):
            index, name = self.sample.index, self.sample.name
            return [
                OutputVerdict(y, index, math.inf, str(outputs), None, name) for y in self.outputs
            ]
        return [
            replace(
                self._verdict(name, rule(name, outputs[name]), outputs[name], y),
                doubt=f"node {self.overflowed[name]!r} gives inf or NaN in the reference too"
                if name in self.overflowed
                else "",
            )
            for name, y in self.outputs.items()
        ]

    def _verdict(self, name: str, found: Deviation, x: np.ndarray, y: np.ndarray) -> OutputVerdict:
        excuse = _ONLY_NOISE if found.remark and found.severity < 1 else ""
        index, metrics = self.sample.index, metrics_of(x, y)
        return OutputVerdict(name, index, *found, metrics, self.sample.name, excuse=excuse)

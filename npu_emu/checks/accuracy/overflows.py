"""Whether an overflow reaches the outputs, told by a run that rounds alike but cannot overflow."""

from collections.abc import Sequence
from dataclasses import replace

from npu_emu.checks.accuracy.judge.noise import UnlimitedRange
from npu_emu.checks.accuracy.judge.sample import Reference, Run
from npu_emu.checks.accuracy.judge.verdict import OutputVerdict
from npu_emu.checks.accuracy.nodes.layers import LayerComparison

# An output may have this many times the error that it has without overflow.
_NOISE_FACTOR = 3
# No output is held to less than this share of the usual limits.
_LEAST_ALLOWANCE = 0.05


class OverflowLimits:
    """Holds the outputs behind an overflow to limits that only rounding can meet.

    A mask overflows on every sample, so what rounding costs is remembered, and is measured again
    only on a sample that does worse.
    """

    def __init__(self, layers: LayerComparison) -> None:
        self._layers = layers
        self._allowances: dict[str, float] = {}

    def applied_to(
        self, run: Run, reference: Reference, verdicts: Sequence[OutputVerdict]
    ) -> Reference:
        """`reference` with tighter limits, if `run` uses up more of them than rounding does."""
        if not self._exceeding(run, reference, verdicts):
            return reference
        experiment = self._layers.experiment
        too_large = self._layers.ranges.too_large_for_fp16() | run.overflowing
        variant = experiment.variant(reference.dtype, exact=too_large)
        control = experiment.run_stepwise(variant, reference.sample, UnlimitedRange)
        allowances = {}
        for verdict in experiment.judge(control, reference):
            name = verdict.output
            if _is_behind(run, reference, name) and not verdict.fails:
                least = self._allowances.get(name, _LEAST_ALLOWANCE)
                allowances[name] = min(1, max(_NOISE_FACTOR * verdict.severity, least))
        self._allowances |= allowances
        return replace(reference, allowances=allowances)

    def are_exceeded(
        self, run: Run, reference: Reference, verdicts: Sequence[OutputVerdict]
    ) -> bool:
        """Whether an overflow may reach outputs whose `verdicts` have passed."""
        self.applied_to(run, reference, verdicts)
        return self._exceeding(run, reference, verdicts)

    def _exceeding(self, run: Run, reference: Reference, verdicts: Sequence[OutputVerdict]) -> bool:
        return any(
            _is_behind(run, reference, each.output)
            and each.severity >= self._allowances.get(each.output, _LEAST_ALLOWANCE)
            for each in verdicts
        )


def _is_behind(run: Run, reference: Reference, output: str) -> bool:
    return not reference.paths[output].origins.isdisjoint(run.overflowing)

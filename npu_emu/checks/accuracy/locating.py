"""Finds the node that causes a failure, by running stretches of the model exactly."""

import bisect
import math
from collections.abc import Callable, Collection, Sequence

from npu_emu._base.reporting.progress import counter
from npu_emu.checks.accuracy.experiment import Experiment, Witness
from npu_emu.checks.accuracy.tally import Tally, distance_of
from npu_emu.checks.metrics import MAX_DISTANCE
from npu_emu.runtime.compiler import Compiler

FEW_NODES = 10


def damaging_stretch(
    experiment: Experiment, witness: Witness, keep_dtype: Collection[str]
) -> list[str]:
    """The shortest run of nodes that makes the outputs pass when it runs at reference precision.

    Its first node does the damage, and its last brings the values back into range. A node that
    only suffers from an earlier one, or whose overflow is harmless, is not needed at an end.
    """
    names, worst = list(experiment.nodes), witness.references[0]
    with counter("Locating the fault", 2 * len(names).bit_length()) as advance:

        def exact(stretch: Sequence[str]) -> Compiler:
            advance()
            return experiment.variant(worst.dtype, exact=stretch, keep_dtype=keep_dtype)

        # Half the error must go, so that a node that merely tips it over the limit is not blamed.
        level = min(1, witness.shortfall / 2)
        return _shortest(names, lambda part: experiment.shortfall(exact(part), witness) < level)


def main_cause(experiment: Experiment, tally: Tally, stretch: list[str]) -> list[str]:
    """The few nodes of a long `stretch` that cause most of the error, or else all of it.

    A model with one weak node may also have a sample that every rounding upsets, so this goes by
    the sample whose outputs are furthest off as a whole.
    """
    whole, furthest = tally.furthest

    def halves_it(part: Sequence[str]) -> bool:
        assert furthest
        run = experiment.run_stepwise(
            experiment.variant(furthest.dtype, exact=part), furthest.sample
        )
        return distance_of(furthest.for_a_task(run)) < whole / 2

    if len(stretch) <= FEW_NODES or not MAX_DISTANCE <= whole < math.inf:
        return stretch
    cause = _shortest(stretch, halves_it)
    return cause if len(cause) <= max(FEW_NODES, len(stretch) / 8) else stretch


def _shortest(names: list[str], mends: Callable[[Sequence[str]], bool]) -> list[str]:
    stop = bisect.bisect_left(range(len(names)), True, lo=1, key=lambda end: mends(names[:end]))
    start = bisect.bisect_left(range(stop), True, lo=1, key=lambda at: not mends(names[at:stop]))
    return names[start - 1 : stop]

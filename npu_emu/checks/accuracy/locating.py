"""Finds the node that causes a failure, by running stretches of the model exactly."""

import bisect
from collections.abc import Collection

from npu_emu._base.reporting.progress import counter
from npu_emu.checks.accuracy.experiment import Experiment, Witness


def damaging_stretch(
    experiment: Experiment, witness: Witness, keep_dtype: Collection[str]
) -> list[str]:
    """The shortest run of nodes that makes the outputs pass when it runs at reference precision.

    Its first node does the damage, and its last brings the values back into range. A node that
    only suffers from an earlier one, or whose overflow is harmless, is not needed at an end.
    """
    names = list(experiment.nodes)
    # Half the error must go, so that a node that merely tips it over the limit is not blamed.
    level = min(1, witness.shortfall / 2)
    with counter("Locating the fault", 2 * len(names).bit_length()) as advance:

        def mends(start: int, stop: int) -> bool:
            advance()
            exact = names[start:stop]
            variant = experiment.variant(
                witness.references[0].dtype, exact=exact, keep_dtype=keep_dtype
            )
            return experiment.shortfall(variant, witness) < level

        stop = bisect.bisect_left(range(len(names)), True, lo=1, key=lambda end: mends(0, end))
        start = bisect.bisect_left(range(stop), True, lo=1, key=lambda at: not mends(at, stop)) - 1
    return names[start:stop]

"""Whether a verdict holds under the other reading of each fact that the sources leave open."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from npu_emu.checks.accuracy.experiment import Experiment, Witness
from npu_emu.checks.accuracy.locating import damaging_stretch
from npu_emu.checks.accuracy.tally import Tally
from npu_emu.target.readings import Reading

_WITNESSES = 4


@dataclass(frozen=True)
class OpenReading:
    """The verdict differs under the reading `name` of `node`, and `test` would settle that."""

    name: str
    node: str
    test: str
    passes_under_it: bool

    def __str__(self) -> str:
        likelier, other = ("fails", "passes") if self.passes_under_it else ("passes", "fails")
        return (
            f"the sources leave open what the device does at node {self.node!r}: the model "
            f"{likelier} under the likelier reading, and {other} under the other ({self.name}). "
            f"One test on a device would settle it. {self.test.removesuffix('.')}"
        )


def that_break(
    experiment: Experiment, passing: Tally, otherwise: Tally
) -> tuple[Witness | None, list[OpenReading]]:
    """The readings under which a model that passes would not, with a witness for the first.

    `otherwise` has all samples under all readings at once. One reading may hide another, so each is
    also tried by itself on the worst sample.
    """
    compiler, readings = experiment.model.compiler, list(experiment.open_readings)
    together = otherwise.witness()
    if together is None and (len(readings) < 2 or passing.scores.accept is not None):
        return None, []
    suspect = together or Witness([passing.worst[0][1]], 0)
    if together is None and experiment.shortfall(compiler, suspect) >= 1:
        return None, []  # Its ties were excused by the rest of the data set.
    found = []
    for reading in readings:
        alone = replace(suspect, readings=(reading,))
        if (shortfall := experiment.shortfall(compiler, alone)) >= 1:
            found.append(replace(alone, shortfall=shortfall))
    witness = found[0] if found else together
    if witness is None:
        return None, []
    breaking = [each.readings[0] for each in found] or witness.readings
    stretch = damaging_stretch(experiment, witness, experiment.target.keep_dtype)
    return witness, [_described(experiment, each, stretch, passes=False) for each in breaking]


def that_mend(
    experiment: Experiment, failing: Tally, stretch: Collection[str]
) -> list[OpenReading]:
    """The readings of the nodes in `stretch` under which the worst samples would pass."""
    witness = failing.witness(_WITNESSES)
    return [
        _described(experiment, reading, stretch, passes=True)
        for reading, nodes in experiment.open_readings.items()
        if witness
        and not nodes.keys().isdisjoint(stretch)
        and experiment.shortfall(experiment.model.compiler, replace(witness, readings=(reading,)))
        < 1
    ]


def _described(
    experiment: Experiment, reading: Reading, stretch: Collection[str], passes: bool
) -> OpenReading:
    nodes = experiment.open_readings[reading]
    node = next((name for name in stretch if name in nodes), next(iter(nodes)))
    return OpenReading(reading.name, nodes[node], reading.test, passes)

"""What fusion has to do with a fault: whether it would vanish, or a pattern just fails to match."""

from collections.abc import Sequence
from dataclasses import replace

from npu_emu.checks.accuracy.experiment import Experiment, Witness
from npu_emu.errors import NpuEmuError
from npu_emu.target.atc.fusions import ALL_PASSES


def fusion_notes(experiment: Experiment, witness: Witness, stretch: Sequence[str]) -> list[str]:
    """For the nodes of `stretch`, which break the outputs on the sample of `witness`."""
    target = experiment.target
    fused = experiment.model.compiler.retarget(
        replace(target, fusions=target.fusions or ALL_PASSES)
    )
    try:
        notes = experiment.stepper(fused, witness.sample).graph.fusions
    except NpuEmuError:
        return []
    concerned = sorted((n for n in notes if stretch[0] in n.nodes), key=lambda n: -len(n.nodes))
    found = [
        f"ATC's {note.name} would fuse {stretch[0]!r} with its neighbours, but {note.obstacle}."
        for note in concerned
        if note.obstacle
    ]
    made = next((note for note in concerned if not note.obstacle), None)
    if made and not target.fusions and experiment.shortfall(fused, witness) < 1:
        found.append(
            f"The device may never run this node: ATC's {made.name} fuses it, and the outputs then "
            "pass on this sample. Check that with fusion on."
        )
    return found

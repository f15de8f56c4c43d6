"""Nodes that a chip's AI Core lacks, written with nodes that it has."""

from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Results, Site
from npu_emu.target.chips import Chip


def _unequal_to_itself(site: Site) -> Results:
    """PyTorch's attention has an IsNaN after each Softmax."""
    return site.op("Not", site.op("Equal", site.input(0), site.input(0)))


_BY_DEVICE_OP = {
    "IsNan": Rule("IsNaN", "replace", "written with Equal, for the AI Core", _unequal_to_itself),
}


def rules_for(chip: Chip) -> list[Rule]:
    return [rule for name, rule in _BY_DEVICE_OP.items() if chip.kernels(name).core == frozenset()]

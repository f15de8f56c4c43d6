"""The flags that choose fusions and the kernels' implementation modes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from npu_emu.errors import blame, require, require_known, warn
from npu_emu.target.atc import fusions
from npu_emu.target.atc.flags import split_entries
from npu_emu.target.atc.implementation_modes import modes_of_flags, read_modes_file


@Parameter(name="*", group=Group.create_ordered("Fusion"))
@dataclass(frozen=True, kw_only=True)
class FusionFlags:
    fusion: Annotated[bool, Parameter(show_default=False)] = False
    "Fuse nodes as ATC does. Each of the next three flags also turns fusion on."
    fusion_switch_file: Path | None = None
    "A file that switches passes off, as JSON or with a line Pass:off for each."
    optimization_switch: str | None = None
    'Switches that beat the file, as in "GeluFusionPass:off;CastRemovePass:on".'
    oo_level: str | None = None
    "O3 has every pass on, and O1 only those that cannot be switched off."
    op_precision_mode: Path | None = None
    "An INI file of implementation modes, under [ByOpType] and [ByNodeName]."
    op_select_implmode: str | None = None
    "high_precision or high_performance for the types of the next flag, or either with _for_all."
    optypelist_for_implmode: str | None = None
    'Device op types, as in "Gelu,Sigmoid".'

    def switches(self) -> dict[str, bool] | bool:
        """Give `load`'s argument `fusion`."""
        if not (
            self.fusion or self.fusion_switch_file or self.optimization_switch or self.oo_level
        ):
            return False
        require_known("--oo_level", [self.oo_level or "O3"], ["O1", "O3"])
        enabled = fusions.UNSWITCHABLE if self.oo_level == "O1" else fusions.ALL_PASSES
        if self.fusion_switch_file:
            from_file = fusions.read_switch_file(self.fusion_switch_file)
            enabled = fusions.enabled_passes(from_file, enabled)
        with blame("--optimization_switch"):
            entries = split_entries(self.optimization_switch or "")
            enabled = fusions.enabled_passes(map(fusions.parse_switch, entries), enabled)
        return {name: name in enabled for name in fusions.ALL_PASSES}

    def implementation_modes(self) -> dict[str, str]:
        op_types = (self.optypelist_for_implmode or "").replace(",", " ").split()
        if self.op_precision_mode:
            if self.op_select_implmode or op_types:
                warn("--op_precision_mode silences --op_select_implmode, as it does in ATC")
            return read_modes_file(self.op_precision_mode)
        if not self.op_select_implmode:
            require(not op_types, "--optypelist_for_implmode needs --op_select_implmode")
            return {}
        modes = modes_of_flags(self.op_select_implmode, op_types)
        if not modes:
            warn("--op_select_implmode has no effect here without --optypelist_for_implmode")
        return modes

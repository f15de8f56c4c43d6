"""The flags that choose fusions and the kernels' implementation modes."""

from dataclasses import dataclass
from pathlib import Path

from cyclopts import Group, Parameter


@Parameter(name="*", group=Group.create_ordered("Fusion"))
@dataclass(frozen=True, kw_only=True)
class FusionFlags:
    fusion: bool | None = None
    "Nodes are fused as by ATC, but at `reference`. --fusion=false leaves them apart."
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

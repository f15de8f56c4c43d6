"""The arguments of `load` that choose fusions and kernels, checked."""

import os
from collections.abc import Mapping
from typing import Any

from npu_emu._base.arguments import as_flag, as_names, require_type
from npu_emu.errors import blame, require_known
from npu_emu.target.atc.fusions import ALL_PASSES, enabled_passes, read_switch_file
from npu_emu.target.atc.implementation_modes import MODES


def as_fusions(fusion: Any) -> frozenset[str]:
    """The names of the passes that are on."""
    if isinstance(fusion, str | os.PathLike):
        with blame("fusion"):
            return enabled_passes(read_switch_file(fusion))
    if isinstance(fusion, Mapping):
        names = as_names("fusion", fusion)
        return enabled_passes((None, name, as_flag("fusion", fusion[name])) for name in names)
    return ALL_PASSES if as_flag("fusion", fusion) else frozenset()


def as_modes(modes: Any) -> frozenset[tuple[str, str]]:
    require_type("implementation_modes", modes, Mapping | None, "modes by node name or op type")
    pairs = {name: modes[name] for name in as_names("implementation_modes", modes)}
    require_known("implementation mode", pairs.values(), MODES)
    return frozenset(pairs.items())

"""The arguments of `load`, checked and frozen."""

from dataclasses import dataclass

from npu_emu.compiler.passes import Target
from npu_emu.frontend.options import FrontendOptions


@dataclass(frozen=True)
class Options:
    """How a file is read and parsed, and what its graph is lowered for."""

    frontend: FrontendOptions
    target: Target

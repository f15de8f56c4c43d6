"""A differentiable emulator of Huawei Ascend NPU operators.

Names load on first use, so that importing the package does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npu_emu import layout, ops, slicing
    from npu_emu.chips import Chip
    from npu_emu.errors import NpuEmuError, NpuEmuWarning
    from npu_emu.frontend import parser
    from npu_emu.numerics import Numerics
    from npu_emu.runtime import Model, load

_HOMES = {
    "Chip": "chips",
    "Model": "runtime",
    "NpuEmuError": "errors",
    "NpuEmuWarning": "errors",
    "Numerics": "numerics",
    "load": "runtime",
    "parser": "frontend",
}
_SUBPACKAGES = ("backend", "frontend", "layout", "ops", "plots", "slicing", "tiling")

__all__ = [
    "Chip",
    "Model",
    "NpuEmuError",
    "NpuEmuWarning",
    "Numerics",
    "layout",
    "load",
    "ops",
    "parser",
    "slicing",
]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("npu-emu")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

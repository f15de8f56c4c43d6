"""A differentiable emulator of Huawei Ascend NPU operators.

Names load on first use, so that importing the package does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npu_emu import aicore, instructions, layout, ops, slicing
    from npu_emu.checks.accuracy import compare, suggest_keep_dtype
    from npu_emu.checks.data.conversion import read_tensor
    from npu_emu.checks.data.excerpts import save_nodes
    from npu_emu.checks.data.images import Preprocess
    from npu_emu.checks.generation import compare_generation
    from npu_emu.checks.golden import verify_golden, write_golden
    from npu_emu.checks.gradients import check_gradients
    from npu_emu.checks.tiling import check_tiling
    from npu_emu.editing.adapting import adapt, check_conversion
    from npu_emu.editing.quantising import quantise
    from npu_emu.errors import NpuEmuError, NpuEmuWarning
    from npu_emu.frontend import parser
    from npu_emu.runtime import Model, load
    from npu_emu.target.chips import Chip
    from npu_emu.target.numerics import Numerics
    from npu_emu.tiling import use_cpu_devices
    from npu_emu.tiling.estimating import estimate

_HOMES = {
    "Chip": "target.chips",
    "Model": "runtime",
    "NpuEmuError": "errors",
    "NpuEmuWarning": "errors",
    "Numerics": "target.numerics",
    "Preprocess": "checks.data.images",
    "adapt": "editing.adapting",
    "check_conversion": "editing.adapting",
    "check_gradients": "checks.gradients",
    "check_tiling": "checks.tiling",
    "compare": "checks.accuracy",
    "compare_generation": "checks.generation",
    "estimate": "tiling.estimating",
    "load": "runtime",
    "parser": "frontend",
    "quantise": "editing.quantising",
    "read_tensor": "checks.data.conversion",
    "save_nodes": "checks.data.excerpts",
    "suggest_keep_dtype": "checks.accuracy",
    "use_cpu_devices": "tiling",
    "verify_golden": "checks.golden",
    "write_golden": "checks.golden",
}
_SUBPACKAGES = (
    "aicore",
    "backend",
    "demo",
    "frontend",
    "instructions",
    "layout",
    "ops",
    "plots",
    "slicing",
    "tiling",
)

__all__ = [
    "Chip",
    "Model",
    "NpuEmuError",
    "NpuEmuWarning",
    "Numerics",
    "Preprocess",
    "adapt",
    "aicore",
    "check_conversion",
    "check_gradients",
    "check_tiling",
    "compare",
    "compare_generation",
    "estimate",
    "instructions",
    "layout",
    "load",
    "ops",
    "parser",
    "quantise",
    "read_tensor",
    "save_nodes",
    "slicing",
    "suggest_keep_dtype",
    "use_cpu_devices",
    "verify_golden",
    "write_golden",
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

"""`Graph -> Graph` passes, which take a parsed graph to the device's dtypes and formats."""

from npu_emu.compiler.passes.pipeline import Lowering
from npu_emu.compiler.passes.target import Target

__all__ = ["Lowering", "Target"]

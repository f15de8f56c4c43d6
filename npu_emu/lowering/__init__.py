"""From a graph on origin layouts to one on the device's dtypes and formats."""

from npu_emu.lowering.lower import Lowering
from npu_emu.lowering.target import Target

__all__ = ["Lowering", "Target"]

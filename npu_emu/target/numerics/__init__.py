"""How a chip rounds, overflows and chooses dtypes."""

from npu_emu.target.numerics.mixlist import MixList
from npu_emu.target.numerics.modes import Precision
from npu_emu.target.numerics.settings import REFERENCE, Numerics

__all__ = ["REFERENCE", "MixList", "Numerics", "Precision"]

"""`estimate`: a device's time for an operator or a model, from shapes alone."""

from npu_emu.tiling.estimating.estimation import estimate
from npu_emu.tiling.estimating.report import Estimate

__all__ = ["Estimate", "estimate"]

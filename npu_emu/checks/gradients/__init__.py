"""Whether a backward kernel is right, and where it is wrong."""

from npu_emu.checks.gradients.check import check_gradients
from npu_emu.checks.gradients.report import GradientReport

__all__ = ["GradientReport", "check_gradients"]

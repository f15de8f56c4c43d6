"""Sets a model in a chip's precision against its reference, and finds and mends the fault."""

from npu_emu.checks.accuracy.comparison import compare
from npu_emu.checks.accuracy.keep_dtype import suggest_keep_dtype
from npu_emu.checks.accuracy.reporting.report import Comparison

__all__ = ["Comparison", "compare", "suggest_keep_dtype"]

"""Finds what ATC would refuse, change or run slowly in a model, with no data and no compilation."""

from npu_emu.frontend.precheck.findings import Finding
from npu_emu.frontend.precheck.inspection import find_all, require_convertible
from npu_emu.frontend.precheck.report import ConversionReport

__all__ = ["ConversionReport", "Finding", "find_all", "require_convertible"]

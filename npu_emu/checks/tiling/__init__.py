"""Checks a tiled or sharded run against the whole one, and says where they part."""

from npu_emu.checks.tiling.check import check_tiling
from npu_emu.checks.tiling.report import TilingReport

__all__ = ["TilingReport", "check_tiling"]

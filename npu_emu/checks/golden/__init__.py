"""Golden data for a kernel: raw device tensors with a manifest, and a check against them."""

from npu_emu.checks.golden.verify import VerifyReport, verify_golden
from npu_emu.checks.golden.write import GoldenReport, write_golden

__all__ = ["GoldenReport", "VerifyReport", "verify_golden", "write_golden"]

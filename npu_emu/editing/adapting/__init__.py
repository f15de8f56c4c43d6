"""Rewrites an ONNX model into an equal one that ATC converts, and that fits the chip's dtypes."""

from npu_emu.editing.adapting.adaptation import adapt
from npu_emu.editing.adapting.checking import check_conversion
from npu_emu.editing.adapting.report import Adaptation

__all__ = ["Adaptation", "adapt", "check_conversion"]

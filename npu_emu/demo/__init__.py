"""A small two-stage detector and an image for it, both made in code."""

from npu_emu.demo.network import detector
from npu_emu.demo.scene import CLASSES, inputs
from npu_emu.demo.sizing import sizing_detector

__all__ = ["CLASSES", "detector", "inputs", "sizing_detector"]

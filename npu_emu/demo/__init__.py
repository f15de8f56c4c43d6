"""A small two-stage detector and an image for it, both made in code."""

from npu_emu.demo.network import detector
from npu_emu.demo.scene import CLASSES, inputs

__all__ = ["CLASSES", "detector", "inputs"]

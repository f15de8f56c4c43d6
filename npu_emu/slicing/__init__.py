"""The slice adapter: cuts and ranges, between origin axes and device axes."""

from npu_emu.slicing.cuts import AxisType, Cut

__all__ = ["AxisType", "Cut"]

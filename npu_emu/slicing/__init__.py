"""The slice adapter: cuts and ranges, between origin axes and device axes."""

from npu_emu.slicing.adapter import (
    ranges_to_device,
    ranges_to_origin,
    translate_cut,
    why_dropped,
    why_refused,
)
from npu_emu.slicing.axes import device_axes, device_range, format_ranges, origin_range
from npu_emu.slicing.cuts import AxisType, Cut

__all__ = [
    "AxisType",
    "Cut",
    "device_axes",
    "device_range",
    "format_ranges",
    "origin_range",
    "ranges_to_device",
    "ranges_to_origin",
    "translate_cut",
    "why_dropped",
    "why_refused",
]

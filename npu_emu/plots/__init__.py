"""Pictures. Each function gives a matplotlib Figure; they need the `plots` extra."""

from npu_emu.errors import NpuEmuError

try:
    import matplotlib  # noqa: F401
except ImportError:
    raise NpuEmuError("pictures need the `plots` extra: pip install matplotlib") from None

from npu_emu.plots.errors import plot_errors
from npu_emu.plots.kernels import plot_kernel
from npu_emu.plots.layouts import plot_layout
from npu_emu.plots.rois import plot_rois
from npu_emu.plots.tiling import plot_buffers, plot_mismatches, plot_tiling
from npu_emu.plots.time import plot_cores, plot_roofline, plot_sweep, plot_timeline

__all__ = [
    "plot_buffers",
    "plot_cores",
    "plot_errors",
    "plot_kernel",
    "plot_layout",
    "plot_mismatches",
    "plot_rois",
    "plot_roofline",
    "plot_sweep",
    "plot_tiling",
    "plot_timeline",
]

"""Plans tiles, and runs them on one device or on a mesh."""

from npu_emu.tiling.budget import Budget
from npu_emu.tiling.devices import use_cpu_devices
from npu_emu.tiling.flat import Flat
from npu_emu.tiling.node_plans import Figures, NodePlan, Tile
from npu_emu.tiling.plan_files import load_plan
from npu_emu.tiling.planning import make_plan, sweep
from npu_emu.tiling.plans import Plan

__all__ = [
    "Budget",
    "Figures",
    "Flat",
    "NodePlan",
    "Plan",
    "Tile",
    "load_plan",
    "make_plan",
    "sweep",
    "use_cpu_devices",
]

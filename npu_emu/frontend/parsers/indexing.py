"""Nodes that take indices as data."""

from npu_emu.frontend.table import parser
from npu_emu.ops import Op
from npu_emu.ops.indexing import GatherV2


@parser("Gather")
def gather(*, axis: int = 0) -> Op:
    return GatherV2(axis)

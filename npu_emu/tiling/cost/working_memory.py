"""What a vector kernel keeps in UB besides its inputs and outputs."""

import math

from npu_emu.target.numerics.dtypes import FLOAT16, is_float
from npu_emu.tiling.schedule.axes import all_axes
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.timing.vector_work import vector_work

WIDENED_AT_ONCE = 32 * 1024
"""The float32 bytes that a kernel works on at a time, as the library's do, or one row if more."""

# Their time counts as that of several instructions, but each is one, which takes fp16.
_ONE_INSTRUCTION = ("Exp", "Log", "Sqrt", "Rsqrt", "RealDiv")


def widened_inputs(bound: BoundOp) -> list[int]:
    """The 16-bit inputs that it computes on in float32.

    There is no arithmetic on bf16, and a formula of several steps keeps them in float32.
    """
    op = bound.op
    if op.moves_data or op.converts:
        return []
    has_steps = vector_work(op, bound.signature).counted > 1 and op.op_type not in _ONE_INSTRUCTION
    return [
        index
        for index, desc in enumerate(bound.inputs)
        if desc and is_float(desc.dtype) and desc.dtype.itemsize == 2
        if has_steps or desc.dtype != FLOAT16
    ]


def row_statistics(bound: BoundOp) -> tuple[int, int]:
    """How many float32 sums or maxima it keeps of each row, and how many rows there are."""
    work, x = vector_work(bound.op, bound.signature), next(filter(None, bound.inputs), None)
    if not (work.reductions and x and x.size):
        return 0, 0
    lengths = [axis.extent for axis in all_axes(bound) if axis.online] or [work.row]
    return work.reductions, x.size // math.prod(lengths)

"""The flat form of Ascend C's elementwise kernels: a vector, shared among cores, with tails."""

import math
from dataclasses import dataclass

from npu_emu._base.arguments import as_integer
from npu_emu._base.frozen import set_fields
from npu_emu.errors import NpuEmuError, blame
from npu_emu.layout import TensorDesc
from npu_emu.layout.blocking import ceil_div
from npu_emu.ops import Cast, Elementwise
from npu_emu.ops.core.forms import as_part_of
from npu_emu.slicing import AxisType, Cut
from npu_emu.slicing.axes import length
from npu_emu.target.chips import UB_BLOCK_BYTES
from npu_emu.target.numerics.dtypes import bit_width
from npu_emu.tiling.schedule.axes import Axis
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.loops import Level, Loop
from npu_emu.tiling.schedule.spans import by_count, by_size, check_count


@dataclass(frozen=True)
class Flat:
    """`Flat` cuts the device array of an elementwise operator as one vector, padding included.

    The cores get equal shares of whole 32-byte blocks, and the first ones a block more. Each
    works through its share `tile_length` elements at a time, and ends with a tail.
    """

    cores: int
    tile_length: int

    def __post_init__(self) -> None:
        set_fields(
            self,
            cores=as_integer("cores", self.cores),
            tile_length=as_integer("tile_length", self.tile_length),
        )

    def loops(self, bound: BoundOp) -> tuple[Loop, Loop]:
        """Make the loops over the cores' shares and their tiles, for a `flattened` operator."""
        [output], inputs = bound.outputs, dict(enumerate(bound.inputs))
        cut = {index: desc for index, desc in inputs.items() if desc and desc.size == output.size}
        bits = min(bit_width(desc.dtype) for desc in (output, *cut.values()))
        related = Cut(AxisType.ELEMENTWISE, dict.fromkeys(cut, (0,)), {0: (0,)})
        axis = Axis("flat", related, output.size, 8 * UB_BLOCK_BYTES // bits)
        check_count(ceil_div(axis.extent, self.tile_length))
        shares = by_count(axis.extent, axis.grain, self.cores)
        with blame(f"tile_length, in blocks of {UB_BLOCK_BYTES} bytes"):
            spans = tuple(
                (share[0] + first, share[0] + last)
                for share in shares
                for first, last in by_size(length(share), axis.grain, self.tile_length)
            )
        return Loop(axis, shares, Level.CORE), Loop(axis, spans, Level.UB)


def why_not_flat(bound: BoundOp) -> str | None:
    if not isinstance(bound.op, Elementwise | Cast) or not bound.outputs[0].size:
        return (
            f"the flat form is for elementwise operators with data, not for this {bound.op.op_type}"
        )
    for desc in bound.inputs:
        if desc and desc.size != 1 and not desc.same_layout(bound.outputs[0]):
            return f"the flat form cannot broadcast {desc}; cut an axis instead"
    return None


def flattened(bound: BoundOp) -> BoundOp:
    """`bound` on its device arrays as vectors."""
    if reason := why_not_flat(bound):
        raise NpuEmuError(reason)
    [output] = bound.outputs

    def vector(desc: TensorDesc) -> TensorDesc:
        return TensorDesc([math.prod(desc.shape) if desc.same_layout(output) else 1], desc.dtype)

    op = as_part_of(bound.op, bound.inputs, bound.op)
    return BoundOp(op, tuple(desc and vector(desc) for desc in bound.inputs), (vector(output),))

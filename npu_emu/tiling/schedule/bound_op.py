"""An operator on given layouts: what a schedule cuts."""

from collections.abc import Sequence
from dataclasses import dataclass

from jax import lax

from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.padding import fill_padding
from npu_emu.ops import Op
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.forms import as_part_of
from npu_emu.ops.core.mixins import with_kernel_of
from npu_emu.ops.core.online import OnlineReduction, Statistics
from npu_emu.ops.core.operands import (
    Descs,
    Signature,
    Tensors,
    as_tuple,
    convert_dtype,
    convert_layout,
)
from npu_emu.slicing import Cut
from npu_emu.slicing.cuts import Range
from npu_emu.target.numerics import Numerics


@dataclass(frozen=True)
class BoundOp:
    """An operator with the layouts and dtypes in which it reads and writes."""

    op: Op
    inputs: Descs
    outputs: tuple[TensorDesc, ...]

    @property
    def signature(self) -> Signature:
        return Signature(self.inputs, self.outputs)

    @property
    def has_bias(self) -> bool:
        at = self.op.bias_input
        return at is not None and any(self.inputs[at : at + 1])

    def run(self, inputs: Tensors, numerics: Numerics) -> tuple[Tensor, ...]:
        return self.op.run_in(inputs, self.outputs, numerics)

    # The steps of an online reduction, for a tile.

    @property
    def online(self) -> OnlineReduction:
        assert isinstance(self.op, OnlineReduction)
        return self.op

    def statistics(self, inputs: Tensors, numerics: Numerics) -> Statistics:
        return tuple(self.online.statistics(*self.op.laid_out(inputs), numerics=numerics))

    def merged(self, stack: Statistics) -> Statistics:
        """The running statistics after all tiles, whose own are stacked in order."""

        def absorb(total: Statistics, later: Statistics) -> tuple[Statistics, None]:
            return tuple(self.online.merge(total, later)), None

        return lax.scan(absorb, tuple(x[0] for x in stack), tuple(x[1:] for x in stack))[0]

    def finish(self, total: Statistics, inputs: Tensors, numerics: Numerics) -> tuple[Tensor, ...]:
        results = as_tuple(self.online.finish(total, *self.op.laid_out(inputs), numerics=numerics))
        return tuple(
            convert_layout(fill_padding(convert_dtype(result, desc.dtype, numerics)), desc)
            for result, desc in zip(results, self.outputs, strict=True)
        )

    # A region answers these from its members, and any other operator for itself.

    @property
    def members(self) -> tuple["BoundOp", ...]:
        """The operators that take turns in the buffers."""
        return (self,)

    def cuts(self) -> Sequence[Cut]:
        return self.op.cuts(*self.inputs)

    def grain(self, cut: Cut) -> int:
        return self.op.grain(cut, self.inputs)

    def tile(self, cut: Cut, span: Range) -> TileOp:
        op, ranges = self.op.tile(cut, span, self.inputs)
        return TileOp(as_part_of(self.op, self.inputs, with_kernel_of(self.op, op)), ranges)

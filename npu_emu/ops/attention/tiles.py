"""The cuts that every attention operator offers, and the operator of each tile."""

import copy
from collections.abc import Sequence
from typing import Self

from npu_emu._base.frozen import set_fields
from npu_emu.layout import TensorDesc
from npu_emu.ops.attention.cutting import Cutting
from npu_emu.ops.attention.operands import AttentionOperands
from npu_emu.ops.attention.placement import Placement, Point
from npu_emu.ops.attention.settings import Given
from npu_emu.ops.attention.shapes import Axes, Dimension, Sizes, layout_axes
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.operands import Descs
from npu_emu.slicing import Cut
from npu_emu.slicing.axes import length
from npu_emu.slicing.cuts import Range


class AttentionTiles(AttentionOperands):
    """States the axes of each operand, from which `Cutting` derives the cuts."""

    def _key_axes(self, sizes: Sizes) -> Axes:
        """One key head that serves all query heads stays whole."""
        axes = layout_axes(self.settings.layout, "key")
        is_shared = sizes.key_heads == 1 < sizes.heads
        return {name: axis for name, axis in axes.items() if name != "head" or not is_shared}

    def _input_axes(self, descs: Given, sizes: Sizes) -> dict[str, Axes]:
        """The axes of each input that is cut at all."""
        axes = {"query": layout_axes(self.settings.layout, "query")}
        axes |= dict.fromkeys(("key", "value"), self._key_axes(sizes))
        axes |= {name: self._pair_axes(name, descs[name].rank) for name in self._pair_inputs(descs)}
        for name in self.names.query_lengths, self.names.key_lengths, "prefix":
            if name in descs and descs[name].rank:
                axes[name] = {"batch": 0}
        return axes

    def _cutting(self, inputs: Descs) -> Cutting:
        descs, names = self._named(inputs), self.row_names()
        sizes = self._sizes(descs)
        axes = self._input_axes(descs, sizes)
        return Cutting(
            Point(*sizes.scores),
            {names.index(name): (descs[name], axes[name]) for name in descs if name in axes},
            list(zip(self.infer(*inputs).outputs, self._output_axes(sizes))),
        )

    def _cut_dimensions(self, descs: Given) -> Sequence[Dimension]:
        return ("head",) if self.settings.is_packed else ("batch", "head", "query")

    def cuts(self, *inputs: TensorDesc | None) -> list[Cut]:
        cuts = map(self._cutting(inputs).cut, self._cut_dimensions(self._named(inputs)))
        return [cut for cut in cuts if cut]

    def grain(self, cut: Cut, inputs: Descs) -> int:
        cutting, sizes = self._cutting(inputs), self._sizes(self._named(inputs))
        dimension = cutting.dimension_of(cut)
        is_grouped = dimension == "head" and sizes.key_heads > 1
        return cutting.elements_per_step(dimension) * (sizes.group if is_grouped else 1)

    def tile(self, cut: Cut, span: Range, inputs: Descs) -> TileOp:
        cutting, descs = self._cutting(inputs), self._named(inputs)
        dimension = cutting.dimension_of(cut)
        step = cutting.elements_per_step(dimension)
        first, count = span[0] // step, length(span) // step
        op, placement = self, self._placement(descs)
        if dimension == "head":
            sizes = self._sizes(descs)
            op = self._with_heads(count, max(count // sizes.group, 1))
        if self._depends_on_place(dimension, descs):
            placement = placement.moved(dimension, first)
        else:
            placement = placement.cropped(dimension, first, count)
        return TileOp(op.placed(placement), cutting.ranges(cut, first, count))

    def placed(self, placement: Placement | None) -> Self:
        """A copy that computes the part of a larger attention that lies there."""
        twin = copy.copy(self)
        if placement:
            set_fields(twin, placement=placement)
        return twin

    def _depends_on_place(self, dimension: Dimension, descs: Given) -> bool:
        """Whether a tile must know more than where the band crosses it."""
        has_slopes = self.settings.has_slopes and self.names.bias in descs
        has_positions = has_slopes or not descs.keys().isdisjoint(self.index_inputs)
        return "drop_mask" in descs or (has_positions and dimension in ("query", "key"))

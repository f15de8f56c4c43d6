"""What an operator states for tiling alone."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from npu_emu.ops.core.operands import Descs
from npu_emu.slicing.cuts import Cut, Range

_Op = TypeVar("_Op")


class TileOp(NamedTuple, Generic[_Op]):
    """The operator that computes one tile, and its origin range in each input that is cut."""

    op: _Op
    ranges: Mapping[int, Range]


class Cuttable:
    """An operator that overrides none of these runs whole. Most need only `cuts`."""

    def cuts(self, *inputs: Any) -> Sequence[Cut]:
        """List the ways to cut it, given its TensorDescs. Each has one origin axis for a tensor."""
        return ()

    def further_cuts(self, *inputs: Any) -> Sequence[Cut]:
        """List the cuts that only a user's request or an input's shards can choose."""
        return ()

    def axis_name(self, cut: Cut) -> str | None:
        """Name the axis of `cut` for users. None stands for the output's letter or number."""
        return None

    def grain(self, cut: Cut, inputs: Descs) -> int:
        """Give the step, in origin elements, at which the tiles of `cut` may start."""
        return 1

    def tile(self, cut: Cut, span: Range, inputs: Descs) -> TileOp:
        """Give the operator and input ranges for `span` of the output's or the reduced axis."""
        return TileOp(self, dict.fromkeys(cut.inputs, span))

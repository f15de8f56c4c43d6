"""Operators that can be cut along the axis that they normalise, with running statistics."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from jax import Array

from npu_emu.layout import Tensor
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics

Statistics = tuple[Array, ...]


def added(earlier: Statistics, later: Statistics) -> Statistics:
    """`merge` for statistics that are plain sums."""
    return tuple(first + second for first, second in zip(earlier, later))


@runtime_checkable
class OnlineReduction(Protocol):
    """An operator whose tiles along a reduced axis meet through statistics.

        total = reduce(merge, (statistics(tile) for tile in tiles))
        outputs = finish(total, tile)

    `statistics` and `finish` are called on the operator that `Op.tile` gives for the tile. An
    output that has an axis in the cut, as a softmax's does, is finished tile by tile in a second
    pass. One that has none, as attention's, follows from the statistics and any one tile.
    """

    def online_cuts(self, *inputs: Any) -> Sequence[Cut]:
        """The cuts along a reduced axis, given its TensorDescs."""
        ...

    def statistics(self, *inputs: Any, numerics: Numerics) -> Statistics:
        """What one tile adds, from its Tensors. The shapes do not depend on the tile's length."""
        ...

    def merge(self, earlier: Statistics, later: Statistics) -> Statistics:
        """The statistics of two neighbouring runs of tiles together."""
        ...

    def finish(
        self, total: Statistics, *inputs: Any, numerics: Numerics
    ) -> Tensor | Sequence[Tensor]:
        """What `Op.kernel` gives for one tile, under the statistics of all tiles."""
        ...

"""A schedule: the nest of loops that search makes, and that cost and execution read."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from npu_emu import slicing
from npu_emu.errors import require
from npu_emu.target.numerics.dtypes import widened_dtype
from npu_emu.tiling.schedule.axes import Axis, on_device
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.loops import Level, Loop
from npu_emu.tiling.schedule.pieces import pieces


class Staging(NamedTuple):
    """What a schedule in levels states besides its loops.

    Attributes:
        swizzle: the (offset, direction) of the order in which a product's blocks go to the cores.
        depths: how much of K each factor has in L1 at a time, if the two differ.
    """

    swizzle: tuple[int, int] | None = None
    depths: tuple[int, int] | None = None


@dataclass(frozen=True)
class Schedule:
    """The loops around an operator, outermost first.

    An axis may have several loops, at deeper and deeper levels. Each then divides the spans of the
    one before it. Only a schedule that is stated in levels has a `staging`.
    """

    bound: BoundOp
    loops: tuple[Loop, ...]
    staging: Staging | None = None

    def __post_init__(self) -> None:
        enclosing: dict[Axis, Loop] = {}
        for loop in self.loops:
            if outer := enclosing.get(loop.axis):
                require(
                    outer.level < loop.level and set(outer.starts) <= set(loop.starts),
                    f"the {loop.level.name} loop on axis {loop.axis.name} does not divide the "
                    f"{outer.level.name} loop around it",
                )
            enclosing[loop.axis] = loop
        for loop in self.tile_loops:
            self._check_blocks(loop)

    @cached_property
    def tile_loops(self) -> tuple[Loop, ...]:
        """The innermost loop of each axis that is cut, which together give the smallest tiles.

        Reduced axes go last, so that the partial results of one output tile are neighbours.
        """
        return self.down_to(max(Level))

    def down_to(self, level: Level) -> tuple[Loop, ...]:
        """`tile_loops` without the loops that are deeper than `level`."""
        innermost = {loop.axis: loop for loop in self.loops if loop.level <= level}.values()
        cutting = (loop for loop in innermost if len(loop.spans) > 1)
        order = [loop.axis for loop in self.loops]
        return tuple(sorted(cutting, key=lambda x: (x.axis.is_reduced, order.index(x.axis))))

    def at(self, level: Level) -> tuple[Loop, ...]:
        return tuple(loop for loop in self.loops if loop.level is level)

    def _check_blocks(self, loop: Loop) -> None:
        """Translate the first and last tile back: each reads enough, and owns what it writes."""
        bound = self.bound
        cut, reads, writes = on_device(bound, loop.axis.cut)
        for piece in pieces(bound, replace(loop, spans=(loop.spans[0], loop.spans[-1]))):
            tile = f"the tile {piece.span} on axis {loop.axis.name}"
            blocks = {at: {place.position: piece.writes[at]} for at, place in writes.items()}
            written = slicing.ranges_to_origin(cut, bound.outputs, blocks)
            for at, place in writes.items():
                held = written[at][place.axis]
                require(held == piece.span, f"{tile} shares the blocks {held} of output {at}")
            for at, place in reads.items():
                desc, (first, last) = bound.inputs[at], piece.ranges[at]
                assert desc
                held = slicing.origin_range(desc, place.axis, piece.reads[at], rules="extended")
                require(held[0] <= first and last <= held[1], f"{tile} misses part of input {at}")


def accumulating(bound: BoundOp, axes: Iterable[Axis]) -> BoundOp:
    """`bound` with float32 for the outputs whose partial results combine along any of `axes`."""
    axes = list(axes)
    outputs = (
        desc.with_dtype(widened_dtype(desc.dtype)) if any(a.combines(at) for a in axes) else desc
        for at, desc in enumerate(bound.outputs)
    )
    return replace(bound, outputs=tuple(outputs))

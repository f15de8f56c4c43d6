"""Tiles of a region whose nodes form a chain: each tile passes through all of them in turn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from npu_emu.compiler.graph import Node, Region
from npu_emu.ops import Op
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.slicing import AxisType, Cut
from npu_emu.slicing.axes import length
from npu_emu.slicing.cuts import Range
from npu_emu.tiling.schedule.axes import Axis, axes_of
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.loops import Loop, buffer_level
from npu_emu.tiling.schedule.pieces import narrow, pieces


def bind_node(node: Node) -> BoundOp:
    """The operator of `node`, on the node's layouts."""
    assert isinstance(node.op, Op)
    if not isinstance(node.op, Region):
        return BoundOp(node.op, node.inputs, node.outputs)
    member_axes = tuple(axes_of(bind_node(member)) for member in node.op.body.steps)
    return BoundRegion(node.op, node.inputs, node.outputs, member_axes)


@dataclass(frozen=True)
class _Link:
    """One member of a chain.

    Attributes:
        outside: for each of its inputs that is one of the region's, the position among those.
        fed: the inputs that the member before it gives.
    """

    bound: BoundOp
    axes: tuple[Axis, ...]
    outside: dict[int, int]
    fed: list[int]

    def axis_writing(self, position: int) -> Axis | None:
        return next((a for a in self.axes if a.cut.outputs.get(0) == (position,)), None)


@dataclass(frozen=True)
class BoundRegion(BoundOp):
    """`member_axes` are those of the untiled members, whose cuts the tiles go on using."""

    op: Region
    member_axes: tuple[tuple[Axis, ...], ...]

    @cached_property
    def members(self) -> tuple[BoundOp, ...]:
        return tuple(map(bind_node, self.op.body.steps))

    def member_loops(self, loop: Loop) -> list[Loop]:
        """Halos add up from the last member back, so the spans of earlier ones overlap."""
        loops, spans = [], loop.spans
        for link, axis in self._route(loop.axis.cut.outputs[0][0]):
            loops.append(replace(loop, axis=axis, spans=spans))
            if link.fed and link.fed[0] in axis.cut.inputs:
                spans = tuple(piece.ranges[link.fed[0]] for piece in pieces(link.bound, loops[-1]))
        return loops

    def cuts(self) -> list[Cut]:
        found = []
        for position in range(self.outputs[0].rank):
            if route := self._route(position):
                related = {
                    at: axis.cut.inputs[index]
                    for link, axis in route
                    for index, at in link.outside.items()
                    if index in axis.cut.inputs
                }
                sliding = any(axis.has_halo for _, axis in route)
                kind = AxisType.SLIDINGWINDOW if sliding else AxisType.ELEMENTWISE
                found.append(Cut(kind, related, {0: (position,)}))
        return found

    def grain(self, cut: Cut) -> int:
        route = self._route(cut.outputs[0][0])
        return math.lcm(*(axis.grain for _, axis in route if axis.extent == route[0][1].extent))

    def tile(self, cut: Cut, span: Range) -> TileOp:
        members, ranges = list(self.members), dict[int, Range]()
        for back, (link, axis) in enumerate(self._route(cut.outputs[0][0]), 1):
            [piece] = pieces(link.bound, Loop(axis, (span,), buffer_level(link.bound)))
            members[-back] = narrow(link.bound, axis, piece)
            ranges |= {at: piece.ranges[i] for i, at in link.outside.items() if i in piece.ranges}
            span = piece.ranges.get(link.fed[0], span) if link.fed else span
        return TileOp(_with_members(self.op, members), ranges)

    @cached_property
    def _links(self) -> list[_Link]:
        body = self.op.body
        positions = {value.name: at for at, value in enumerate(body.inputs)}
        links = []
        for node, bound, axes in zip(body.steps, self.members, self.member_axes):
            names = {index: value.name for index, value in enumerate(node.sources) if value}
            outside = {index: positions[name] for index, name in names.items() if name in positions}
            links.append(_Link(bound, axes, outside, [i for i in names if i not in outside]))
        return links

    def _route(self, position: int) -> list[tuple[_Link, Axis]]:
        """The cuts that an output axis leads back through, up to a link that reads its input whole.

        It is empty if a link on the way cannot be cut so.
        """
        route: list[tuple[_Link, Axis]] = []
        for link in reversed(self._links):
            axis = link.axis_writing(position)
            if axis is None:
                return []
            shifted = any(a.has_halo or a.extent != axis.extent for _, a in route)
            reads = {axis.cut.inputs.get(index, ()) for index in link.fed}
            if len(reads) > 1 or (shifted and link.bound.grain(axis.cut) > 1):
                return []
            route.append((link, axis))
            if not any(reads):
                break
            position = reads.pop()[0]
        return route


def _with_members(region: Region, members: Sequence[BoundOp]) -> Region:
    """`region` with the operators and descs of `members`, wired as before."""
    steps = tuple(
        replace(
            node,
            op=member.op,
            sources=tuple(
                v.with_desc(d) if v and d else None for v, d in zip(node.sources, member.inputs)
            ),
            results=tuple(v.with_desc(desc) for v, desc in zip(node.results, member.outputs)),
        )
        for node, member in zip(region.body.steps, members)
    )
    latest = {value.name: value for node in steps for value in (*node.reads, *node.results)}
    inputs, outputs = (
        tuple(latest[value.name] for value in values)
        for values in (region.body.inputs, region.body.outputs)
    )
    return replace(region, body=replace(region.body, inputs=inputs, steps=steps, outputs=outputs))


def member_loops(bound: BoundOp, loop: Loop) -> list[Loop]:
    """What `loop` asks of each member, from the last one back, as far as it reaches."""
    return bound.member_loops(loop) if isinstance(bound, BoundRegion) else [loop]


def work_done_twice(bound: BoundOp, loops: Sequence[Loop]) -> float:
    """The elements that the tiles of all members compute, over those of the whole run, less 1."""
    computed = [float(member.outputs[0].size) for member in reversed(bound.members)]
    needed = sum(computed)
    for loop in loops:
        factors = [float(len(loop.spans))] * len(computed)
        for back, inner in enumerate(member_loops(bound, loop)):
            factors[back] = sum(map(length, inner.spans)) / inner.axis.extent
        computed = [size * factor for size, factor in zip(computed, factors)]
    return max(sum(computed) / needed - 1, 0.0) if needed else 0.0

"""How one node is cut: its tiles, the cores that they go to, and the figures that follow."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from npu_emu.compiler.graph import Node
from npu_emu.errors import blame
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.slicing import format_ranges
from npu_emu.slicing.axes import length
from npu_emu.slicing.cuts import Range
from npu_emu.target.chips import UB_BLOCK_BYTES
from npu_emu.tiling.cost.budget import Budget
from npu_emu.tiling.cost.buffers import Buffers, buffers_of, costs_of, fullest
from npu_emu.tiling.cost.time import time_of
from npu_emu.tiling.plan.ascend_c import to_ascend_c
from npu_emu.tiling.schedule.axes import alignment, on_device, why_ge_would_not_cut
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.cores import Launch, launch
from npu_emu.tiling.schedule.flat import Flat, flattened
from npu_emu.tiling.schedule.levels import sizes_of
from npu_emu.tiling.schedule.loops import Loop, buffer_level, trips
from npu_emu.tiling.schedule.nest import Schedule, Staging
from npu_emu.tiling.schedule.pieces import narrow, pieces
from npu_emu.tiling.schedule.regions import bind_node, work_done_twice
from npu_emu.tiling.schedule.spans import check_count, nearest_legal
from npu_emu.tiling.timing.accuracy import median_error
from npu_emu.tiling.timing.collectives import Collective
from npu_emu.tiling.timing.result import Time


@dataclass(frozen=True)
class Tile:
    """A `Tile` is one piece of a node's work. Ranges are on origin axes, and include both ends.

    Attributes:
        node: the name of the node.
        index: its place in the nest of loops; the partial sums of one output are neighbours.
        core: the core, or the device, that runs it.
        spans: its range on each axis that is cut, by name.
        op: the operator for this tile, with the tile's own pads or sizes.
        inputs: for each input, its ranges by axis number. Other axes are whole.
        outputs: the same for each output.
    """

    node: str
    index: int
    core: int
    spans: Mapping[str, Range]
    op: Op
    inputs: tuple[Mapping[int, Range], ...]
    outputs: tuple[Mapping[int, Range], ...]
    bound: BoundOp = field(repr=False)

    def __str__(self) -> str:
        spans = ", ".join(
            f"{_label(name)} {first}..{last}" for name, (first, last) in self.spans.items()
        )
        return f"tile {self.index} ({spans or 'whole'})"


@dataclass(frozen=True)
class Figures:
    """`Figures` holds what follows from the shapes of a node's tiles: counts, and a time.

    Attributes:
        buffers: for each buffer, the bytes of each tensor's largest tile in it.
        fullest: the use of the fullest buffer, as a share of its size.
        bytes_moved: between global memory and the cores, with nothing kept from tile to tile.
        tail_waste: the share of room that stays empty if each tile gets that of the largest.
        halo_overhead: what windows read more than once, as a share of their input.
        work_done_twice: in a chain, the elements computed again, as a share of those needed.
        core_balance: the mean work of the cores, idle ones included, over the busiest one's.
        microseconds: the estimated time on the budget's chip, collectives included.
        error: the median relative error of such estimates; None if none was measured.
        units: for each unit of the busiest core, the share of the time for which it works.
        bound_by: the unit that works longest.
    """

    tiles: int
    cores_used: int
    buffers: Mapping[str, Mapping[str, int]]
    fullest: float
    bytes_moved: int
    tail_waste: float
    halo_overhead: float
    work_done_twice: float
    core_balance: float
    microseconds: float = 0.0
    error: float | None = None
    units: Mapping[str, float] = field(default_factory=dict)
    bound_by: str = ""

    @property
    def fits(self) -> bool:
        """Whether every buffer holds its tiles."""
        return self.fullest <= 1


@dataclass(frozen=True)
class NodePlan:
    """A `NodePlan` says how one node is cut. With no `splits` it runs whole, and a note says why.

    Attributes:
        mesh: the name and the size of each mesh axis, if it is sharded.
        stored: the layouts in which global memory holds its inputs, if not the node's own.
        collectives: what passes between the devices for it.
    """

    node: Node
    loops: tuple[Loop, ...]
    budget: Budget
    cores: int = 1
    flat: Flat | None = None
    mesh: tuple[tuple[str, int], ...] = ()
    notes: tuple[str, ...] = ()
    staging: Staging | None = None
    stored: Descs = ()
    collectives: tuple[Collective, ...] = ()

    def __repr__(self) -> str:
        return f"<NodePlan {self.name!r}: {self.describe()}>"

    @property
    def name(self) -> str:
        """The node's name in the lowered graph."""
        return self.node.name

    @property
    def sharded(self) -> bool:
        """Whether its tiles go to devices, and not to cores."""
        return bool(self.mesh)

    @property
    def levels(self) -> dict[str, dict[str, int]]:
        """The sizes in each level, as `make_plan` takes them; empty if it has no levels."""
        return sizes_of(self.schedule) if self.staging else {}

    @property
    def ascend_c(self) -> dict[str, int]:
        """A matmul's levels in Ascend C's names, such as baseM; empty for any other plan."""
        return to_ascend_c(self.schedule, self.budget, self.figures.cores_used)

    @property
    def counts(self) -> dict[str, int]:
        """The number of tiles on each axis that is cut."""
        return {loop.axis.name: len(loop.spans) for loop in self.splits}

    @property
    def ranges(self) -> dict[str, tuple[Range, ...]]:
        """Each tile's (first, last), by the name of the axis."""
        return {loop.axis.name: loop.spans for loop in self.splits}

    def describe(self) -> str:
        """Write the count and the largest size of the tiles on each axis, as in "H 4x14"."""
        parts = (
            f"{_label(loop.axis.name)} {len(loop.spans)}x{loop.longest}"
            + (f" on {loop.mesh_axis}" if len(self.mesh) > 1 else "")
            for loop in self.splits
        )
        return ", ".join(parts) or "whole"

    @property
    def misalignments(self) -> list[str]:
        """The axes whose tiles would not move in whole 32-byte blocks."""
        found = []
        for loop in () if self.sharded else self.splits:
            axis, aligned = loop.axis, alignment(self.bound, loop.axis)
            if size := next((length(s) for s in loop.spans[:-1] if length(s) % aligned), None):
                found.append(
                    f"a tile of {size} on axis {axis.name} is no multiple of {UB_BLOCK_BYTES} "
                    f"bytes, but one of {nearest_legal(size, aligned, axis.extent)} is"
                )
        return found

    def remarks(self) -> str:
        """Join its notes, and name the cuts that Huawei's graph engine (GE) would not make."""
        axes = " or ".join(map(_label, self.beyond_adapter))
        return "; ".join((*self.notes, f"GE would not cut {axes}") if axes else self.notes)

    def tails(self, split: Loop) -> list[bool]:
        """Say for each tile of `split` whether it is the short last one of the axis or a core."""
        sizes = [*map(length, split.spans)]
        if self.flat or self.staging:
            longest = self.flat.tile_length if self.flat else split.longest
            return [size < longest for size in sizes]
        return [False] * (len(sizes) - 1) + [sizes[-1] < max(sizes)]

    @cached_property
    def whole(self) -> BoundOp:
        """The operator with the layouts of its whole tensors."""
        return bind_node(self.node)

    @cached_property
    def bound(self) -> BoundOp:
        """What the loops cut."""
        return flattened(self.whole) if self.flat else self.whole

    @cached_property
    def schedule(self) -> Schedule:
        """The nest of loops that gives its tiles."""
        return Schedule(self.bound, self.loops, self.staging)

    @property
    def runnable(self) -> Schedule:
        """`schedule`, if its tiles are few enough to run. Its figures need only its blocks."""
        with blame(f"node {self.name!r}"):
            check_count(math.prod(self.counts.values()))
        return self.schedule

    @property
    def splits(self) -> tuple[Loop, ...]:
        """The innermost loop of each axis that is cut, in running order."""
        return self.schedule.tile_loops if self.loops else ()

    @property
    def beyond_adapter(self) -> dict[str, str]:
        """The axes whose cuts Huawei's graph engine would drop or refuse, and why."""
        reasons = {
            loop.axis.name: why_ge_would_not_cut(self.bound, loop.axis) for loop in self.splits
        }
        return {name: reason for name, reason in reasons.items() if reason}

    @cached_property
    def core_numbers(self) -> np.ndarray:
        """The core of each tile, or its device in the flattened mesh."""
        if not self.splits:
            return np.zeros(1, int)
        if not self.sharded:
            return self._launch.cores[trips(self._launch.loops, self.runnable.tile_loops)]
        along = {loop.mesh_axis: [loop] for loop in self.splits}
        places = [trips(along.get(name, []), self.splits) for name, _ in self.mesh]
        return np.ravel_multi_index(places, [size for _, size in self.mesh])

    @property
    def steps(self) -> int:
        """How many partial results make up one output tile."""
        return math.prod(len(loop.spans) for loop in self.splits if loop.axis.is_reduced)

    def tiles(self) -> Iterator[Tile]:
        """Yield each tile, in the order of the nest of loops."""
        found = _descend(self.bound, self.splits, {}, {}, {})
        for index, (bound, spans, reads, writes) in enumerate(found):
            inputs, outputs = (
                tuple({a: r for (i, a), r in ranges.items() if i == at} for at in range(len(descs)))
                for ranges, descs in ((reads, self.bound.inputs), (writes, self.bound.outputs))
            )
            core = self._core_of(index)
            yield Tile(self.name, index, core, spans, bound.op, inputs, outputs, bound)

    def _core_of(self, tile: int) -> int:
        """Find `core_numbers[tile]` without listing all tiles, which may be too many."""
        if not self.staging:
            return int(self.core_numbers[tile])
        places = np.unravel_index(tile, tuple(self.counts.values()))
        own = [replace(x, spans=x.spans[at : at + 1]) for x, at in zip(self.splits, places)]
        return self._launch.cores[trips(self._launch.loops, own)].item()

    @cached_property
    def _launch(self) -> Launch:
        return launch(self.schedule, self.cores)

    def describe_tile(self, tile: Tile) -> list[str]:
        """Write the range of each input and output. That of a bias that is left out is empty."""
        read = dict(enumerate(tile.bound.inputs))
        inputs = [
            format_ranges(tile.inputs[index], desc.rank) if read.get(index) else ""
            for index, desc in enumerate(self.bound.inputs)
            if desc
        ]
        return inputs + [format_ranges(r, d.rank) for r, d in zip(tile.outputs, self.bound.outputs)]

    @cached_property
    def buffers(self) -> Buffers:
        """What its largest tile takes of each buffer."""
        return buffers_of(self.schedule, self.budget)

    def why_no_fit(self) -> str | None:
        """Say what its fullest buffer lacks, or give None if it fits."""
        if fullest(self.buffers, self.budget) <= 1:
            return None
        capacity, buffers = self.budget.capacity, self.buffers
        buffer = max(buffers, key=lambda name: sum(buffers[name].values()) / capacity[name])
        held, is_doubled = buffers[buffer], self.budget.double_buffer and buffer != "L0C"
        cure = ", less with double_buffer off" if is_doubled else ""
        return (
            f"({self.describe()}) needs {sum(held.values()):,} bytes of {buffer}"
            f"{cure}, and a core has {capacity[buffer]:,}; "
            f"{max(held, key=held.__getitem__)} takes {max(held.values()):,} of them"
        )

    @cached_property
    def time(self) -> Time:
        """The estimated time, collectives included."""
        stored = self.stored or self.bound.inputs
        time = time_of(self.schedule, self.budget, self.cores, stored)
        for collective in self.collectives:
            time = replace(time.then(collective.time), family=None)
        return time

    @cached_property
    def figures(self) -> Figures:
        """Its bytes, balance and estimated time."""
        loaded = self.schedule.down_to(buffer_level(self.bound))
        costs = costs_of(self.schedule, loaded)
        parts, cores, _ = (loaded, self.core_numbers, None) if self.sharded else self._launch
        lengths = ([*map(length, loop.spans)] for loop in parts)
        work = np.bincount(cores, reduce(np.multiply.outer, lengths, np.ones(())).ravel())
        return Figures(
            tiles=math.prod(self.counts.values()),
            cores_used=int(np.count_nonzero(work)),
            buffers=self.buffers,
            fullest=fullest(self.buffers, self.budget),
            bytes_moved=round(
                _number(costs.bytes_moved) + _number(costs_of(self.schedule, parts).partial_bytes)
            ),
            tail_waste=_number(costs.tail_waste),
            halo_overhead=_number(costs.halo_overhead),
            work_done_twice=work_done_twice(self.bound, self.splits),
            core_balance=float(work.sum() / self.cores / work.max()),
            microseconds=self.time.microseconds,
            error=median_error(self.time.family, self.budget.chip),
            units=self.time.shares,
            bound_by=self.time.bound_by,
        )


_Ranges = dict[tuple[int, int], Range]


def _label(axis: str) -> str:
    return f"axis{axis}" if axis.isdigit() else axis


def _descend(
    bound: BoundOp, loops: Sequence[Loop], spans: dict[str, Range], reads: _Ranges, writes: _Ranges
) -> Iterator[tuple[BoundOp, dict[str, Range], _Ranges, _Ranges]]:
    if not loops:
        yield bound, spans, reads, writes
        return
    axis = loops[0].axis
    _, inputs, outputs = on_device(bound, axis.cut)
    for piece in pieces(bound, loops[0]):
        yield from _descend(
            narrow(bound, axis, piece),
            loops[1:],
            spans | {axis.name: piece.span},
            reads | {(i, place.axis): piece.ranges[i] for i, place in inputs.items()},
            writes | {(i, place.axis): piece.span for i, place in outputs.items()},
        )


def _number(counts: Any) -> float:
    return float(np.asarray(counts).item())

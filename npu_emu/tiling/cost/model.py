"""Byte counts of many tilings at once: a NumPy grid with one dimension for each axis to cut."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from npu_emu.compiler.graph.region import takes_indices
from npu_emu.layout import Format, TensorDesc
from npu_emu.layout.blocking import TILE_ROWS, ceil_div
from npu_emu.ops.core.images import spatial_shape
from npu_emu.slicing.axes import lanes_of, length, unmerged_shape
from npu_emu.target.chips import UB_BLOCK_BYTES
from npu_emu.tiling.cost.budget import Budget
from npu_emu.tiling.cost.working_memory import WIDENED_AT_ONCE, row_statistics, widened_inputs
from npu_emu.tiling.schedule.axes import SUMS, Axis, on_device
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.loops import Loop
from npu_emu.tiling.schedule.nest import accumulating
from npu_emu.tiling.schedule.pieces import pieces
from npu_emu.tiling.schedule.regions import member_loops

Counts = Any
"""A number, or an array of them that broadcasts over the grid."""

Operand = tuple[str, int]
"""("x", i) is input i, and ("y", i) is output i."""

_ACCUMULATOR_BYTES = 4


class _Footprint(NamedTuple):
    """The blocks that tiles take of one axis of one tensor: the largest tile, and all together."""

    origin_axis: int
    position: int
    blocks: int
    most: Counts
    total: Counts


class _AxisOptions(NamedTuple):
    axis: Axis
    count: Counts
    longest: Counts
    footprints: dict[Operand, _Footprint]


class CostModel:
    """Every combination of one loop from each list of `options`. The docs state its rules."""

    def __init__(self, bound: BoundOp, options: Sequence[Sequence[Loop]]) -> None:
        self.bound, self.options = bound, options
        self.shape = tuple(map(len, options))
        self.tensors = {("x", i): desc for i, desc in enumerate(bound.inputs) if desc}
        self.tensors |= {("y", i): desc for i, desc in enumerate(bound.outputs)}
        self.dimensions = [self._dimension(at) for at in range(len(options))]

    def along(self, at: int, values: Sequence[float]) -> np.ndarray:
        """One value for each option of dimension `at`."""
        shape = [-1 if other == at else 1 for other in range(len(self.shape))]
        return np.reshape(np.array(values, float), shape)

    def best(self, *keys: Counts) -> tuple[Loop, ...]:
        """The combination that has the least first key, then second key, and so on."""
        return next(self.ranked(*keys))

    def ranked(self, *keys: Counts) -> Iterator[tuple[Loop, ...]]:
        """Every combination, from the best."""
        columns = [np.broadcast_to(key, self.shape).ravel() for key in reversed(keys)]
        for place in np.lexsort(columns):
            index = np.unravel_index(place, self.shape)
            yield tuple(options[at] for options, at in zip(self.options, index))

    @cached_property
    def tiles(self) -> Counts:
        return math.prod(dimension.count for dimension in self.dimensions)

    @cached_property
    def output_tiles(self) -> Counts:
        return math.prod(d.count for d in self.dimensions if not d.axis.is_reduced)

    @property
    def axes_cut(self) -> Counts:
        return sum(dimension.count > 1 for dimension in self.dimensions)

    @property
    def bytes_moved(self) -> Counts:
        """Each tile loads what it reads, and each output tile is stored once."""
        return sum(
            desc.nbytes * math.prod(self._passes(name, d) for d in self.dimensions)
            for name, desc in self.tensors.items()
        )

    @property
    def partial_bytes(self) -> Counts:
        """What is stored besides, if the partial results of an output meet in global memory."""
        results = sum(_ACCUMULATOR_BYTES * math.prod(desc.shape) for desc in self.bound.outputs)
        steps = self.tiles / self.output_tiles
        return np.where(steps > 1, steps * results, 0)

    @property
    def bytes_per_tile(self) -> Counts:
        """What the largest tile moves, if it stores its own partial result."""
        moved = sum(desc.nbytes * self._fraction(name) for name, desc in self.tensors.items())
        return moved + self.partial_bytes / self.tiles

    @property
    def bytes_per_output_tile(self) -> Counts:
        """What the largest output tile moves, through all its steps on the reduced axes."""
        return sum(
            desc.nbytes
            * math.prod(
                self._passes(name, d) if d.axis.is_reduced else self._share(name, d)
                for d in self.dimensions
            )
            for name, desc in self.tensors.items()
        )

    @property
    def tail_waste(self) -> Counts:
        """The share of room that stays empty if every tile is given that of the largest."""
        return 1 - math.prod(d.axis.extent / (d.count * d.longest) for d in self.dimensions)

    @property
    def halo_overhead(self) -> Counts:
        """What windows read more than once, as a share of the inputs that they slide over."""
        sliding = [d for d in self.dimensions if d.axis.has_halo]
        names = {name for d in sliding for name in d.footprints if name[0] == "x"}
        read = sum(
            self.tensors[name].nbytes
            * math.prod(self._passes(name, d) for d in sliding if name in d.footprints)
            for name in sorted(names)
        )
        whole = sum(self.tensors[name].nbytes for name in names)
        return np.maximum(read / whole - 1, 0) if names else 0.0

    def buffers(self, budget: Budget) -> Iterator[tuple[str, str, Counts]]:
        """(buffer, what it holds, bytes) for the largest tile."""
        slots = budget.slots
        inputs = [name for name in self.tensors if name[0] == "x"]
        if self.bound.op.unit == "cube":
            yield from (("L1", label(name), slots * self._held(name)) for name in inputs)
            for buffer, (name, held) in zip(("L0A", "L0B"), self._cube_operands(inputs)):
                yield buffer, label(name), slots * held
            result = math.prod(self.bound.outputs[0].shape) * _ACCUMULATOR_BYTES
            yield "L0C", "y0", (1 + budget.double_l0c) * result * self._fraction(("y", 0))
            return
        # A gather fetches what its indices name, and leaves the table in global memory.
        gathers = self.bound.op.moves_data and takes_indices(self.bound.op)
        loaded = (name for name in self.tensors if not (gathers and name == ("x", 0)))
        yield from (("UB", label(name), slots * self._held(name)) for name in loaded)
        for index, desc in enumerate(self.bound.outputs):
            combining = [d for d in self.dimensions if d.axis.combines(index)]
            if combining:
                wide = accumulating(self.bound, [combining[0].axis]).outputs[index]
                in_steps = math.prod(d.count for d in combining) > 1
                held = self._held(("y", index)) * wide.nbytes / desc.nbytes
                yield "UB", f"y{index} accumulator", in_steps * held
        if budget.scratch is None:
            yield from self._working_memory()
        yield "UB", "scratch", (budget.scratch or 0) * self._held(("y", 0)) + budget.reserved

    def _working_memory(self) -> Iterator[tuple[str, str, Counts]]:
        """It has one slot, since only one tile is computed at a time."""
        count, all_rows = row_statistics(self.bound)
        across = (self._share(("x", 0), d) for d in self.dimensions if not d.axis.online)
        rows = np.maximum(np.rint(all_rows * math.prod(across)), 1) if count else np.inf
        for index in widened_inputs(self.bound):
            tile = 2 * self._held(("x", index))
            part = np.maximum(WIDENED_AT_ONCE, _rounded_up(tile / rows, UB_BLOCK_BYTES))
            yield "UB", f"x{index} in float32", np.minimum(tile, part)
        if count:
            each = _rounded_up(_ACCUMULATOR_BYTES * rows, UB_BLOCK_BYTES)
            yield "UB", "row statistics", count * each

    def stages(self) -> Iterator[tuple["CostModel", tuple[int, ...]]]:
        """The models of the members, which take turns in the buffers, with their grid shapes."""
        bound = self.bound
        if bound.members == (bound,):
            yield self, self.shape
            return
        routes = [[member_loops(bound, loop) for loop in row] for row in self.options]
        for back, member in enumerate(reversed(bound.members)):
            rows = [[route[back] for route in row if back < len(route)] for row in routes]
            yield CostModel(member, [row for row in rows if row]), tuple(len(r) or 1 for r in rows)

    def fullest(self, budget: Budget) -> Counts:
        """The use of the fullest buffer, as a share of its size."""
        shares = (np.reshape(stage._fullest(budget), shape) for stage, shape in self.stages())
        return reduce(np.maximum, shares)

    def fills(self, budget: Budget) -> dict[str, np.ndarray]:
        """The use of each buffer, as a share of its size."""
        used: dict[str, Counts] = dict.fromkeys(budget.capacity, 0)
        for buffer, _, count in self.buffers(budget):
            used[buffer] = used[buffer] + np.rint(count)
        return {b: np.broadcast_to(used[b] / n, self.shape) for b, n in budget.capacity.items()}

    def _fullest(self, budget: Budget) -> Counts:
        return np.max(list(self.fills(budget).values()), axis=0)

    def _dimension(self, at: int) -> _AxisOptions:
        bound, options = self.bound, self.options[at]
        axis, footprints = options[0].axis, {}
        found = [pieces(bound, loop) for loop in options]
        _, reads, writes = on_device(bound, axis.cut)
        for side, related in ("x", reads), ("y", writes):
            for index, place in related.items():
                taken = [
                    [length((piece.reads if side == "x" else piece.writes)[index]) for piece in row]
                    for row in found
                ]
                whole = unmerged_shape(self.tensors[side, index])[place.position]
                most, total = (self.along(at, [*map(f, taken)]) for f in (max, sum))
                footprints[side, index] = _Footprint(place.axis, place.position, whole, most, total)
        counts = self.along(at, [len(loop.spans) for loop in options])
        longest = self.along(at, [max(map(length, loop.spans)) for loop in options])
        return _AxisOptions(axis, counts, longest, footprints)

    def _passes(self, name: Operand, dimension: _AxisOptions) -> Counts:
        """How many times over the tiles of one axis move a tensor."""
        if footprint := dimension.footprints.get(name):
            is_read_again = dimension.axis.online and ("y", 0) in dimension.footprints
            reads = np.minimum(dimension.count, 2) if is_read_again and name == ("x", 0) else 1
            return reads * footprint.total / footprint.blocks
        once = dimension.axis.reduction in SUMS and name == ("x", self.bound.op.bias_input)
        return 1 if once or name[0] == "y" else dimension.count

    def _share(self, name: Operand, dimension: _AxisOptions) -> Counts:
        footprint = dimension.footprints.get(name)
        return footprint.most / footprint.blocks if footprint else 1

    def _fraction(self, name: Operand) -> Counts:
        return math.prod(self._share(name, dimension) for dimension in self.dimensions)

    def _held(self, name: Operand) -> Counts:
        """The bytes of a tensor's largest tile, with each contiguous run rounded up to 32."""
        desc = self.tensors[name]
        shape = unmerged_shape(desc)
        run: Counts = max(desc.nbytes, 1)
        footprints = (d.footprints[name] for d in self.dimensions if name in d.footprints)
        for footprint in sorted(footprints, key=lambda footprint: footprint.position):
            step = desc.nbytes / math.prod(shape[: footprint.position + 1])
            run = np.where(footprint.most < footprint.blocks, footprint.most * step, run)
        return desc.nbytes * self._fraction(name) / run * _rounded_up(run, UB_BLOCK_BYTES)

    def _cube_operands(self, inputs: list[Operand]) -> list[tuple[Operand, Counts]]:
        """A convolution holds one window position at a time: pixels by channels, and its matrix."""
        image = ("x", self.bound.op.main_input)
        filters = [name for name in inputs if _is_filter(self.tensors[name])]
        if not filters or "C" not in self.bound.outputs[0].blocking.names:
            return [(name, self._held(name)) for name in inputs[:2]]
        result = ("y", 0)
        elements = math.prod(self.tensors[result].shape) * self._fraction(result)
        pixels = _rounded_up(np.rint(elements / self._channels(result)), TILE_ROWS)
        row_bytes = self._channels(image) * self.tensors[image].dtype.itemsize
        taps = math.prod(spatial_shape(self.tensors[filters[0]]))
        return [(image, pixels * row_bytes), (filters[0], self._held(filters[0]) / taps)]

    def _channels(self, name: Operand) -> Counts:
        """The channels of an image's largest tile, padding included."""
        desc = self.tensors[name]
        axis = desc.blocking.names.index("C")
        lanes = lanes_of(desc, axis, "extended")
        footprints = (d.footprints[name] for d in self.dimensions if name in d.footprints)
        most = (footprint.most for footprint in footprints if footprint.origin_axis == axis)
        return lanes * next(most, ceil_div(desc.origin_shape[axis], lanes))


def label(name: Operand) -> str:
    return "{}{}".format(*name)


def _rounded_up(count: Counts, multiple: int) -> Counts:
    return np.ceil(count / multiple) * multiple


def _is_filter(desc: TensorDesc) -> bool:
    return desc.format in (Format.FRACTAL_Z, Format.FRACTAL_Z_3D) and "N" in desc.blocking.names

"""What one schedule holds in each buffer of a core."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npu_emu.layout.blocking import TILE_ROWS, ceil_div
from npu_emu.ops.attention.base import Attention
from npu_emu.target.chips import UB_BLOCK_BYTES
from npu_emu.tiling.cost.budget import Budget
from npu_emu.tiling.cost.model import CostModel, Counts
from npu_emu.tiling.schedule.loops import Level, Loop
from npu_emu.tiling.schedule.nest import Schedule
from npu_emu.tiling.schedule.spans import by_size

Buffers = dict[str, dict[str, int]]
"""For each buffer, the bytes of each thing in it."""

_Held = Iterable[tuple[str, str, Counts]]

_OUTPUT_SLOT_BYTES = 4 * 8192
_STATISTICS = 6
_L0_DEPTH = 64


def buffers_of(schedule: Schedule, budget: Budget) -> Buffers:
    """For a chain, what each buffer holds during the member that fills it most."""
    if isinstance(schedule.bound.op, Attention):
        return _of_attention(schedule, budget)
    if schedule.staging and schedule.bound.op.unit == "cube":
        return _collected(_in_two_levels(schedule, budget))
    peak: Buffers = {}
    for stage, _ in costs_of(schedule, schedule.tile_loops).stages():
        own = _collected(stage.buffers(budget))
        peak |= {b: h for b, h in own.items() if sum(h.values()) > sum(peak.get(b, {}).values())}
    return peak


def fullest(buffers: Buffers, budget: Budget) -> float:
    """The use of the fullest buffer, as a share of its size."""
    return max((sum(h.values()) / budget.capacity[b] for b, h in buffers.items()), default=0)


def costs_of(schedule: Schedule, loops: Sequence[Loop]) -> CostModel:
    return CostModel(schedule.bound, [[loop] for loop in loops])


def _collected(held: _Held) -> Buffers:
    found: Buffers = {}
    for buffer, name, count in held:
        if nbytes := round(np.asarray(count).item()):
            found.setdefault(buffer, {})[name] = nbytes
    return found


def _in_two_levels(schedule: Schedule, budget: Budget) -> _Held:
    """While K arrives in L1 in several steps, L0C holds the sums of the whole block."""
    assert schedule.staging
    staged = schedule.down_to(Level.L1)
    kept = [loop for loop in staged if not loop.axis.is_reduced]

    def held(loops: Sequence[Loop], *buffers: str) -> _Held:
        return (row for row in costs_of(schedule, loops).buffers(budget) if row[0] in buffers)

    in_l1 = {name: count for _, name, count in held(staged, "L1")}
    for name, depth in zip(("x0", "x1"), schedule.staging.depths or ()):
        [sums] = (loop for loop in schedule.at(Level.L1) if loop.axis.is_reduced)
        own = replace(sums, spans=by_size(sums.axis.extent, 1, depth))
        in_l1 |= {x: count for _, x, count in held([*kept, own], "L1") if x == name}
    yield from (("L1", name, count) for name, count in in_l1.items())
    yield from held(schedule.tile_loops, "L0A", "L0B")
    yield from held(staged if len(kept) < len(staged) else schedule.tile_loops, "L0C")


def attention_tile(schedule: Schedule, level: Level = Level.L1) -> tuple[int, int]:
    """The query rows and the keys of the largest tile at `level`."""
    op = schedule.bound.op
    assert isinstance(op, Attention)
    sizes = op.sizes(*schedule.bound.inputs)
    longest = {loop.axis.name: loop.longest for loop in schedule.down_to(level)}
    return longest.get("S", sizes.queries), longest.get("K", sizes.keys)


def _of_attention(schedule: Schedule, budget: Budget) -> Buffers:
    """The scores of a tile pass through L2, so a core takes them in parts.

    The cube takes the keys that L0 states at a time, and a vector core the rows that UB states.
    Where those are left out, they are as many as fit.
    """
    rows, keys = attention_tile(schedule)
    stated = {(loop.level, loop.axis.name): loop.longest for loop in schedule.loops}

    def largest(level: Level, axis: str, most: int, least: int, part: Any) -> Buffers:
        halves = (max(most >> shift, min(least, most)) for shift in range(most.bit_length()))
        sizes = [stated[level, axis]] if (level, axis) in stated else halves
        options = [_collected(part(schedule, budget, rows, keys, size)) for size in sizes]
        return next((each for each in options if fullest(each, budget) <= 1), options[-1])

    on_cube = largest(Level.L0, "K", keys, TILE_ROWS, _attention_on_the_cube)
    return on_cube | largest(Level.UB, "S", rows, 1, _attention_in_ub)


def _attention_on_the_cube(
    schedule: Schedule, budget: Budget, rows: int, _: int, keys: int
) -> Iterator[tuple[str, str, int]]:
    op, inputs = schedule.bound.op, schedule.bound.inputs
    assert isinstance(op, Attention)
    assert inputs[0]
    sizes, itemsize, slots = op.sizes(*inputs), inputs[0].dtype.itemsize, budget.slots
    rows, keys = (ceil_div(count, TILE_ROWS) * TILE_ROWS for count in (rows, keys))
    columns, step = max(keys, sizes.value_depth), min(sizes.depth, _L0_DEPTH)
    yield "L1", "query", itemsize * rows * sizes.depth
    yield "L1", "key and value", itemsize * keys * (sizes.depth + sizes.value_depth)
    yield "L1", "p", slots * itemsize * rows * keys
    yield "L0A", "query or p", slots * itemsize * rows * step
    yield "L0B", "key or value", slots * itemsize * columns * step
    yield "L0C", "scores or output", (1 + budget.double_l0c) * 4 * rows * columns


def _attention_in_ub(
    schedule: Schedule, budget: Budget, all_rows: int, keys: int, rows: int
) -> Iterator[tuple[str, str, int]]:
    op, inputs = schedule.bound.op, schedule.bound.inputs
    assert isinstance(op, Attention)
    given = {name: desc for name, desc in zip(op.row_names(), inputs) if desc}
    yield "UB", "scores", 4 * rows * keys * (budget.slots + 1)
    yield "UB", "output", _OUTPUT_SLOT_BYTES
    for name in sorted(given.keys() & {"atten_mask", op.names.bias}):
        yield "UB", name, given[name].dtype.itemsize * rows * keys
    yield "UB", "statistics", _STATISTICS * UB_BLOCK_BYTES * all_rows
    yield "UB", "scratch", budget.reserved

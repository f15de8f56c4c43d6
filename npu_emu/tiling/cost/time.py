"""The estimated time of a schedule: its blocks or tiles, handed to the formulas of `timing`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from npu_emu.layout import TensorDesc
from npu_emu.layout.blocking import ceil_div
from npu_emu.ops.attention.base import Attention
from npu_emu.ops.core.operands import Descs
from npu_emu.slicing.axes import length
from npu_emu.target.numerics.dtypes import bit_width
from npu_emu.tiling.cost.budget import Budget
from npu_emu.tiling.cost.buffers import attention_tile
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.cores import launch
from npu_emu.tiling.schedule.loops import Level, Loop, trips
from npu_emu.tiling.schedule.nest import Schedule
from npu_emu.tiling.schedule.pieces import narrow_to
from npu_emu.tiling.schedule.regions import work_done_twice
from npu_emu.tiling.timing.attention import time_of_attention
from npu_emu.tiling.timing.constants import SEPARATE_CORES, Constants
from npu_emu.tiling.timing.cube_blocks import Blocks, Panels, miss_shares, time_of_blocks
from npu_emu.tiling.timing.library import library_time, summing_time
from npu_emu.tiling.timing.pipes import CONTIGUOUS, Runs
from npu_emu.tiling.timing.products import Product, products_of
from npu_emu.tiling.timing.result import Time
from npu_emu.tiling.timing.vector_tiles import Loads, time_of_tiles
from npu_emu.tiling.timing.vector_work import is_like_the_measured, vector_work
from npu_emu.tiling.timing.work import multiplies_integers

Formula = Callable[[Constants], Time]
"""The time of given tiles, for any constants. Counting the tiles costs far more than a call."""

_ACCUMULATOR_BYTES = 4


@lru_cache(maxsize=1024)
def time_of(schedule: Schedule, budget: Budget, cores: int, stored: Descs) -> Time:
    """`stored` has the layouts in which global memory holds the inputs.

    A node that is not cut, and each shard of one, runs in a kernel of the library.
    """
    bound, chip = schedule.bound, budget.chip
    if schedule.at(Level.MESH) or not (schedule.tile_loops or schedule.staging):
        shard = _largest_tile(bound, schedule.tile_loops)
        return library_time(shard.op, shard.signature, chip)
    if isinstance(bound.op, Attention):
        return time_of_attention(bound.op, bound.signature, chip, attention_tile(schedule), cores)
    if all(member.op.unit == "vector" for member in bound.members):
        return on_vector_cores(schedule, budget, cores)(SEPARATE_CORES)
    is_product = len(bound.members) == 1 and len(products_of(bound.op, bound.signature)) == 1
    if is_product and len(bound.inputs) > 1 and all(bound.inputs[:2]):
        return on_cubes(schedule, budget, cores, stored)(SEPARATE_CORES)
    # No formula knows its tiles, so the library's time grows by idle cores and repeated work.
    core_of_block = launch(schedule, cores).cores
    busiest = np.bincount(core_of_block).max() / len(core_of_block)
    factor = busiest * chip.ai_cores * (1 + work_done_twice(bound, schedule.tile_loops))
    return replace(library_time(bound.op, bound.signature, chip).times(factor), family=None)


class _Trips:
    """The trips of a nest of loops. Those of equal sizes share one narrowed operator."""

    def __init__(self, bound: BoundOp, loops: Sequence[Loop], order: np.ndarray) -> None:
        self.kinds, numbers = [bound], np.zeros((), int)
        for loop in loops:
            sizes, own = np.unique([*map(length, loop.spans)], return_inverse=True)
            # One from the middle has its whole halo.
            alike = (np.flatnonzero(own == kind) for kind in range(len(sizes)))
            spans = [loop.spans[places[len(places) // 2]] for places in alike]
            self.kinds = [narrow_to(tile, loop, span) for tile in self.kinds for span in spans]
            numbers = np.add.outer(numbers * len(sizes), own)
        self._numbers = numbers.ravel()[order]

    def each(self, measure: Callable[[BoundOp], float]) -> np.ndarray:
        return np.array([measure(tile) for tile in self.kinds], float)[self._numbers]


def _largest_tile(bound: BoundOp, loops: Sequence[Loop]) -> BoundOp:
    for loop in loops:
        bound = narrow_to(bound, loop, max(loop.spans, key=length))
    return bound


def _product(tile: BoundOp) -> Product:
    return products_of(tile.op, tile.signature)[0]


def on_cubes(schedule: Schedule, budget: Budget, cores: int, stored: Descs) -> Formula:
    bound, started, chip = schedule.bound, launch(schedule, cores), budget.chip
    blocks, first = _Trips(bound, started.loops, started.order), bound.inputs[bound.op.main_input]
    assert first
    staged, base = (_largest_tile(bound, schedule.down_to(at)) for at in (Level.L1, Level.L0))
    depths = schedule.staging and schedule.staging.depths
    depth, taps = blocks.each(lambda tile: _product(tile).depth), _product(bound).taps

    def panels(side: int) -> Panels:
        index = side ^ bound.op.main_input
        step = depths[side] * taps if depths else _product(staged).depth
        own = [loop for loop in started.loops if index in loop.axis.cut.inputs]
        runs = _runs_of_a_factor(schedule, blocks, index, stored[index], step)
        nbytes = blocks.each(lambda tile: _bytes(tile.inputs[index], stored[index]))
        return Panels(trips(own, started.loops)[started.order], nbytes, runs, np.ceil(depth / step))

    result = bound.outputs[0]
    itemsize = _ACCUMULATOR_BYTES if started.splits_sums else bit_width(result.dtype) / 8
    in_l0 = _product(base)
    found = Blocks(
        started.cores[started.order],
        blocks.each(lambda tile: _product(tile).matrices),
        blocks.each(lambda tile: _product(tile).rows),
        blocks.each(lambda tile: _product(tile).columns),
        depth,
        (in_l0.rows, in_l0.columns, ceil_div(in_l0.depth, taps)),
        (panels(0), panels(1)),
        blocks.each(lambda tile: itemsize * tile.outputs[0].size),
        first.dtype,
    )
    miss = miss_shares(found, chip)
    parts = math.prod(len(loop.spans) for loop in started.loops if loop.axis.is_reduced)
    is_matmul = taps == 1 and "C" not in result.blocking.names
    is_measured = is_matmul and not multiplies_integers(bound.op, bound.signature)
    slots = {"double_buffer": budget.double_buffer, "double_l0c": budget.double_l0c}

    def formula(constants: Constants) -> Time:
        time = time_of_blocks(found, miss, chip, constants=constants, **slots)
        time = time.then(summing_time(parts, result, chip, constants)) if parts > 1 else time
        return time if is_measured else replace(time, family=None)

    return formula


def _bytes(tile: TensorDesc | None, stored: TensorDesc | None) -> int:
    assert tile
    assert stored
    return tile.plain().nbytes if stored.is_plain else tile.nbytes


def _runs_of_a_factor(
    schedule: Schedule, blocks: _Trips, index: int, stored: TensorDesc | None, step: int
) -> Runs:
    """An ND factor is read in pieces of its rows: a step of K, or the block's share."""
    assert stored
    if not stored.is_plain:
        return CONTIGUOUS
    itemsize, last = bit_width(stored.dtype) / 8, (stored.rank - 1,)
    lengths = blocks.each(lambda tile: tile.inputs[index].origin_shape[-1])  # type: ignore[union-attr]
    if any(x.axis.is_reduced and x.axis.cut.inputs.get(index) == last for x in schedule.loops):
        lengths = np.minimum(lengths, step)
    return Runs(lengths * itemsize, stored.origin_shape[-1] * itemsize)


def on_vector_cores(schedule: Schedule, budget: Budget, cores: int) -> Formula:
    bound, loops, started = schedule.bound, schedule.tile_loops, launch(schedule, cores)
    own = started.cores[trips(started.loops, loops)]
    tiles = _Trips(bound, loops, np.arange(len(own)))
    passes = 2 if any(loop.axis.online for loop in loops) else 1

    def loads(index: int, whole: TensorDesc) -> Loads:
        def of_input(measure: Callable[[TensorDesc], float]) -> np.ndarray:
            return tiles.each(lambda t: sum(map(measure, filter(None, t.inputs[index:][:1]))))

        runs = Runs(*(of_input(lambda desc, at=at: _runs(desc, whole)[at]) for at in range(2)))  # type: ignore[misc]
        return Loads(passes * of_input(lambda desc: desc.nbytes), runs, whole.nbytes)

    def cycles(tile: BoundOp) -> float:
        return sum(vector_work(member.op, member.signature).cycles for member in tile.members)

    def written(tile: BoundOp) -> float:
        """The steps of a reduction on one core share the one store of their result."""
        steps = [loop for loop in loops if loop not in started.loops]
        return sum(
            desc.nbytes / math.prod(len(x.spans) for x in steps if x.axis.combines(at))
            for at, desc in enumerate(tile.outputs)
        )

    read = [loads(index, desc) for index, desc in enumerate(bound.inputs) if desc]
    counts = own, read, tiles.each(cycles), tiles.each(written), budget.chip
    is_measured = all(is_like_the_measured(member.op) for member in bound.members)

    def formula(constants: Constants) -> Time:
        time = time_of_tiles(*counts, double_buffer=budget.double_buffer, constants=constants)
        return time if is_measured else replace(time, family=None)

    return formula


def _runs(tile: TensorDesc, whole: TensorDesc) -> Runs:
    """A run ends at the last device axis that is cut."""
    cut = [at for at, (own, size) in enumerate(zip(tile.shape, whole.shape)) if own < size]
    if not cut or math.prod(whole.shape[: cut[-1]]) == 1:
        return CONTIGUOUS
    inner = whole.nbytes / math.prod(whole.shape[: cut[-1] + 1])
    return Runs(tile.shape[cut[-1]] * inner, whole.shape[cut[-1]] * inner)

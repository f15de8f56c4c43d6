"""Picks the cheapest of the candidates that the search offers."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from npu_emu.slicing.axes import length
from npu_emu.tiling.cost.budget import Budget
from npu_emu.tiling.cost.model import CostModel, Counts
from npu_emu.tiling.schedule.axes import alignment, on_device
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.cores import shares_sums
from npu_emu.tiling.schedule.loops import Loop
from npu_emu.tiling.schedule.partitions import Sharding
from npu_emu.tiling.schedule.spans import MOST_TILES

# What a tile costs besides its data, in bytes, so that tiles are no smaller than is useful.
TILE_CHARGE = 1024

Options = Sequence[Sequence[Loop]]


def cheapest_tiles(bound: BoundOp, options: Options, count: int) -> tuple[Loop, ...]:
    """Come as near to `count` tiles as possible, on the fewest axes, with the fewest bytes."""
    costs = CostModel(bound, options)
    shortfall = np.where(costs.tiles <= count, count - costs.tiles, np.inf)
    return costs.best(shortfall, costs.axes_cut, _traffic(costs))


def cheapest_shards(
    bound: BoundOp, loops: Sequence[Loop], devices: int, arriving: Mapping[int, Sharding]
) -> tuple[Loop, ...]:
    """One of `loops`, if there is any. An input that arrives cut on another axis costs a gather."""

    def cost(loop: Loop) -> tuple[int, float, int]:
        wanted = on_device(bound, loop.axis.cut).reads
        gathered = [
            desc.nbytes
            for index, desc in enumerate(bound.inputs)
            if desc and index in arriving
            if index not in wanted or arriving[index][0].position != wanted[index].position
        ]
        traffic = _traffic(CostModel(bound, [[loop]])).item()
        return -len(loop.spans), traffic + devices * sum(gathered), -loop.axis.units

    return tuple(sorted(loops, key=cost)[:1])


def best_fit(bound: BoundOp, options: Options, budget: Budget) -> tuple[Loop, ...]:
    """Pick the tiling that fits and whose busiest core moves the fewest bytes.

    If none fits, it is the one that comes closest.
    """
    return next(by_bytes(bound, options, budget, budget.cores_for(bound.op)))


def by_bytes(
    bound: BoundOp, options: Options, budget: Budget, cores: int
) -> Iterator[tuple[Loop, ...]]:
    """The tilings that fit first, then the aligned ones, then by the busiest core's bytes."""
    costs = CostModel(bound, options)

    def misaligned(at: int) -> Counts:
        size = alignment(bound, options[at][0].axis)
        firsts = [length(loop.spans[0]) if len(loop.spans) > 1 else 0 for loop in options[at]]
        return costs.along(at, [first % size > 0 for first in firsts])

    return costs.ranked(
        np.where(costs.tiles <= MOST_TILES, np.maximum(costs.fullest(budget), 1), np.inf),
        sum(map(misaligned, range(len(options)))),
        _busiest(costs, cores),
        costs.axes_cut,
        costs.tiles,
    )


def most_useful_tiles(bound: BoundOp, budget: Budget) -> int:
    """So many tiles fill a 64th of the smallest buffer each, and so are fine enough to fit."""
    largest = max(desc.nbytes for desc in (*bound.inputs, *bound.outputs) if desc)
    room = max(min(budget.capacity.values()) - budget.reserved, 1) / (1 + (budget.scratch or 0))
    return min(max(budget.cores_for(bound.op), math.ceil(64 * largest / room)), MOST_TILES)


def _traffic(costs: CostModel) -> Counts:
    return np.rint(costs.bytes_moved + costs.partial_bytes)


def _busiest(costs: CostModel, cores: int) -> Counts:
    """The bytes of the busiest core. Only with cores to spare is a sum shared among them."""
    steps = costs.tiles / costs.output_tiles
    apart = np.ceil(costs.tiles / cores) * (costs.bytes_per_tile + TILE_CHARGE)
    turns = np.ceil(costs.output_tiles / cores)
    together = turns * (costs.bytes_per_output_tile + steps * TILE_CHARGE)
    return np.rint(np.where(shares_sums(costs.output_tiles, cores), apart, together))

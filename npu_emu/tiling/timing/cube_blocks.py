"""The time of a cube kernel whose blocks pass through L1 and L0."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from npu_emu.layout.blocking import TILE_ROWS
from npu_emu.target.chips import Chip
from npu_emu.target.numerics.dtypes import bit_width
from npu_emu.tiling.timing.constants import SEPARATE_CORES, Constants
from npu_emu.tiling.timing.pipes import (
    MTE2_START,
    Numbers,
    Runs,
    cube_cycles,
    fixpipe_cycles,
    launch_cycles,
    load_cycles,
    mte1_cycles,
)
from npu_emu.tiling.timing.products import terms_in_a_step
from npu_emu.tiling.timing.result import STEPS_IN_A_TIMELINE, Interval, Time

_MOST_STEPS_OF_K = 64


class Panels(NamedTuple):
    """What each block reads of one factor.

    Attributes:
        numbers: blocks that read the same panel have the same number.
        loads: in how many steps it arrives in L1.
    """

    numbers: np.ndarray
    nbytes: np.ndarray
    runs: Runs
    loads: Numbers


@dataclass(frozen=True)
class Blocks:
    """The blocks of a product, in the order in which they start. Each array has one entry for each.

    Attributes:
        count, rows, columns, depth: a block is `count` products of these sizes.
        base: the (rows, columns, depth) that L0 takes at a time.
        stored: the bytes of its result.
    """

    cores: np.ndarray
    count: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    depth: np.ndarray
    base: tuple[int, int, int]
    factors: tuple[Panels, Panels]
    stored: np.ndarray
    dtype: np.dtype


def time_of_blocks(
    blocks: Blocks,
    miss: np.ndarray,
    chip: Chip,
    *,
    double_buffer: bool,
    double_l0c: bool,
    constants: Constants = SEPARATE_CORES,
) -> Time:
    """The launch, and the longest sum of blocks on one core. `miss` is from `miss_shares`."""
    active = int(np.count_nonzero(np.bincount(blocks.cores)))
    units = _unit_cycles(blocks, miss, active, chip, constants)
    steps = _steps_of(blocks, units, double_buffer)
    work, fixpipe = steps.load + (steps.loads - 1) * steps.period + steps.use, units["FixPipe"]
    cycles = np.maximum(work, fixpipe) if double_l0c else work + fixpipe
    own = np.flatnonzero(blocks.cores == np.argmax(np.bincount(blocks.cores, cycles)))
    total = cycles[own].sum() + (np.minimum(work, fixpipe)[own].max() if double_l0c else 0)
    launch = launch_cycles(active, uses_cube=True, constants=constants)
    busy = {unit: each[own].sum() for unit, each in units.items()} | {"launch": launch}
    starts = launch + np.cumsum(cycles[own]) - cycles[own]
    return Time(
        chip.microseconds(launch + total),
        {unit: chip.microseconds(each) for unit, each in busy.items()},
        "tiling",
        tuple(_timeline(zip(own, starts), units, steps, chip)),
        len(own),
    )


class _Steps(NamedTuple):
    """Each block takes K into L1 in `loads` steps, one every `period` cycles.

    A step takes `load` cycles to arrive, and then `use` to pass through L0 and the cube.
    """

    loads: np.ndarray
    period: np.ndarray
    load: np.ndarray
    use: np.ndarray


def _steps_of(blocks: Blocks, units: Mapping[str, np.ndarray], double_buffer: bool) -> _Steps:
    count = np.maximum(np.maximum(*(f.loads for f in blocks.factors)), np.ones(len(blocks.cores)))
    load, mte1, cube = (units[unit] / count for unit in ("MTE2", "MTE1", "cube"))
    period = np.maximum.reduce([load, mte1, cube])
    if not double_buffer:
        # A factor's next load waits until MTE1 has emptied its slot, and MTE1 waits for the cube.
        left, right = (factor.nbytes for factor in blocks.factors)
        larger = np.maximum(left, right) / np.maximum(left + right, 1)
        period = np.maximum.reduce([load, larger * (load + mte1), mte1 + cube])
    products = np.maximum(blocks.count * np.prod(_trips_in_l0(blocks), axis=0) / count, 1)
    return _Steps(count, period, load, np.maximum(mte1, cube) + np.minimum(mte1, cube) / products)


def _timeline(
    starts: Iterable[tuple[int, float]], units: Mapping[str, np.ndarray], steps: _Steps, chip: Chip
) -> Iterator[Interval]:
    """MTE1 starts once a step has arrived, and the cube once MTE1 has filled L0."""
    stored, drawn = 0.0, 0
    for number, (block, start) in enumerate(islice(starts, STEPS_IN_A_TIMELINE)):
        count, period, load, use = (each[block] for each in steps)
        mte1, cube, fixpipe = (units[unit][block] for unit in ("MTE1", "cube", "FixPipe"))
        for arrived in start + load + period * np.arange(count):
            drawn += 1
            if drawn > _MOST_STEPS_OF_K:
                return
            for unit, begin, cycles in (
                ("MTE2", arrived - load, load),
                ("MTE1", arrived, mte1 / count),
                ("cube", arrived + use - cube / count, cube / count),
            ):
                yield Interval(unit, number, chip.microseconds(begin), chip.microseconds(cycles))
        begin = max(stored, arrived + use)
        stored = begin + fixpipe
        yield Interval("FixPipe", number, chip.microseconds(begin), chip.microseconds(fixpipe))


def _trips_in_l0(blocks: Blocks) -> list[np.ndarray]:
    sizes = blocks.rows, blocks.columns, blocks.depth
    return [np.ceil(size / base) for size, base in zip(sizes, blocks.base)]


def _unit_cycles(
    blocks: Blocks, miss: np.ndarray, active: int, chip: Chip, constants: Constants
) -> dict[str, Numbers]:
    terms, itemsize = terms_in_a_step(blocks.dtype), bit_width(blocks.dtype) / 8
    rows, columns = (np.ceil(x / TILE_ROWS) * TILE_ROWS for x in (blocks.rows, blocks.columns))
    depth = np.ceil(blocks.depth / terms) * terms
    down, across, along = _trips_in_l0(blocks)
    products, line = down * across * along, depth * itemsize
    loading = (
        MTE2_START / 2 * f.loads + load_cycles(f.nbytes, miss, f.runs, active, chip, constants)
        for f in blocks.factors
    )
    steps = rows * columns * depth / terms / TILE_ROWS**2
    to_l0 = mte1_cycles(line * rows * across, line * columns * down, 2 * products)
    return {
        "MTE2": sum(loading),
        "MTE1": blocks.count * to_l0,
        "cube": blocks.count * cube_cycles(steps, products),
        "FixPipe": fixpipe_cycles(blocks.stored),
    }


def miss_shares(blocks: Blocks, chip: Chip) -> np.ndarray:
    """For each block, the share of its wave's reads that are not in L2.

    Wave w is the w-th block of every core. L2 keeps the panels and results that were last used.
    """
    waves = turns(blocks.cores)
    reads = [list(zip(f.numbers.tolist(), f.nbytes.tolist())) for f in blocks.factors]
    cached: OrderedDict[tuple[int, int], float] = OrderedDict()
    held, shares = 0.0, []
    by_wave = np.split(np.argsort(waves, kind="stable"), np.cumsum(np.bincount(waves))[:-1])
    for wave, members in enumerate(by_wave):
        read = missed = 0.0
        for block in members.tolist():
            for side, panels in enumerate(reads):
                number, nbytes = panels[block]
                read += nbytes
                if (side, number) in cached:
                    cached.move_to_end((side, number))
                else:
                    cached[side, number] = nbytes
                    missed += nbytes
        cached[-1, wave] = written = float(blocks.stored[members].sum())
        held += missed + written
        while held > chip.l2:
            held -= cached.popitem(last=False)[1]
        shares.append(missed / max(read, 1))
    return np.array(shares)[waves]


def turns(cores: np.ndarray) -> np.ndarray:
    """For each block, how many its core has run before it."""
    order = np.argsort(cores, kind="stable")
    earlier = np.empty_like(order)
    earlier[order] = np.arange(len(cores)) - np.searchsorted(cores[order], cores[order])
    return earlier

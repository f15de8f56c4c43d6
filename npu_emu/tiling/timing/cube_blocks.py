"""The time of a cube kernel whose blocks pass through L1 and L0."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npu_emu.layout.blocking import TILE_ROWS
from npu_emu.target.chips import Chip
from npu_emu.target.numerics.dtypes import bit_width
from npu_emu.tiling.timing.memory import LOAD_START, Numbers, Runs, launch_microseconds, load_cycles
from npu_emu.tiling.timing.products import terms_in_a_step
from npu_emu.tiling.timing.result import Interval, Time

STEPS_IN_A_TIMELINE = 16

_MTE1_START, _L0A_RATE, _L0B_RATE = 28, 256, 128
_CUBE_START = 21
_FIXPIPE_START, _FIXPIPE_RATE = 20, 117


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
    blocks: Blocks, chip: Chip, *, double_buffer: bool, double_l0c: bool, warm: bool = False
) -> Time:
    """The launch, and the longest sum of blocks on one core."""
    active = len(np.unique(blocks.cores))
    units = _unit_cycles(blocks, _miss_shares(blocks, chip, warm), active, chip)
    mte2, mte1, cube, fixpipe = units.values()
    if double_buffer:
        inner, loads = np.maximum(mte1, cube), np.maximum(*(f.loads for f in blocks.factors))
        work = np.maximum(mte2, inner) + np.minimum(mte2, inner) / loads
    else:
        work = np.maximum(mte2 + mte1, cube)
    cycles = np.maximum(work, fixpipe) if double_l0c else work + fixpipe
    own = np.flatnonzero(blocks.cores == np.argmax(np.bincount(blocks.cores, cycles)))
    total = cycles[own].sum() + (np.minimum(work, fixpipe)[own[-1]] if double_l0c else 0)
    launch = launch_microseconds(active, chip)
    busy = {unit: chip.microseconds(each[own].sum()) for unit, each in units.items()}

    starts, timeline = np.cumsum(cycles[own]) - cycles[own], []
    for step, (block, start) in enumerate(zip(own[:STEPS_IN_A_TIMELINE], starts)):
        # Loads lead, the products end with the block's work, and its result leaves after them.
        wait = max(work[block] - max(mte1[block], cube[block]), 0)
        delays = 0, wait, wait, work[block]
        for (unit, each), delay in zip(units.items(), delays):
            begin, duration = (chip.microseconds(x) for x in (start + delay, each[block]))
            timeline.append(Interval(unit, step, launch + begin, duration))
    microseconds = launch + chip.microseconds(total)
    return Time(microseconds, busy | {"launch": launch}, "tiling", tuple(timeline))


def _unit_cycles(blocks: Blocks, miss: np.ndarray, active: int, chip: Chip) -> dict[str, Numbers]:
    terms, itemsize = terms_in_a_step(blocks.dtype), bit_width(blocks.dtype) / 8
    rows, columns = (np.ceil(x / TILE_ROWS) * TILE_ROWS for x in (blocks.rows, blocks.columns))
    depth = np.ceil(blocks.depth / terms) * terms
    down, across, along = (
        np.ceil(size / base)
        for size, base in zip((blocks.rows, blocks.columns, blocks.depth), blocks.base)
    )
    steps = down * across * along
    to_l0 = depth * itemsize * (rows * across / _L0A_RATE + columns * down / _L0B_RATE)
    return {
        "MTE2": sum(
            LOAD_START / 2 * f.loads + load_cycles(f.nbytes, miss, f.runs, active, chip)
            for f in blocks.factors
        ),
        "MTE1": blocks.count * (2 * _MTE1_START * steps + to_l0),
        "cube": blocks.count
        * (_CUBE_START * steps + rows * columns * depth / terms / TILE_ROWS**2),
        "FixPipe": _FIXPIPE_START + blocks.stored / _FIXPIPE_RATE,
    }


def _miss_shares(blocks: Blocks, chip: Chip, warm: bool) -> np.ndarray:
    """For each block, the share of its wave's reads that are not in L2.

    Wave w is the w-th block of every core. L2 keeps the panels and results that were last used.
    """
    waves = turns(blocks.cores)
    reads = [list(zip(f.numbers.tolist(), f.nbytes.tolist())) for f in blocks.factors]
    if warm and sum(sum(dict(side).values()) for side in reads) <= chip.l2:
        return np.zeros(len(waves))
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

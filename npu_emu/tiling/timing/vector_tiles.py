"""The time of a vector kernel that takes its data through UB, tile by tile."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npu_emu.target.chips import Chip
from npu_emu.tiling.timing.cube_blocks import STEPS_IN_A_TIMELINE
from npu_emu.tiling.timing.memory import (
    LOAD_START,
    QUEUED_LOAD_START,
    Numbers,
    Runs,
    launch_microseconds,
    load_cycles,
)
from npu_emu.tiling.timing.result import Interval, Time

_MTE3_START, _MTE3_RATE = 88, 73


class Loads(NamedTuple):
    """What each tile reads of one input, which has `whole` bytes."""

    nbytes: np.ndarray
    runs: Runs
    whole: float


def time_of_tiles(
    cores: np.ndarray,
    loads: Sequence[Loads],
    vector: Numbers,
    stored: np.ndarray,
    chip: Chip,
    *,
    double_buffer: bool,
) -> Time:
    """For each tile in order: its core, what it reads, its vector cycles and the bytes it stores.

    What tiles read again comes from L2, and results that L2 cannot keep go on to memory.
    """
    active = len(np.unique(cores))
    vector = np.broadcast_to(vector, cores.shape)
    # The loads of a plain copy wait for nothing, and so queue up.
    mte2 = np.where(vector > 0, LOAD_START, QUEUED_LOAD_START).astype(float)
    for each in loads:
        miss = min(1, each.whole / max(each.nbytes.sum(), 1))
        mte2 += load_cycles(each.nbytes, miss, each.runs, active, chip)
    mte3 = np.where(stored > 0, _MTE3_START + stored / _MTE3_RATE, 0)
    moves = np.maximum(mte2, mte3)
    cycles = np.maximum(moves, vector) if double_buffer else moves + vector
    own = np.flatnonzero(cores == np.argmax(np.bincount(cores, cycles)))
    total = sum(each.whole for each in loads) + stored.sum()
    evicted = max(total - chip.l2, 0) * stored.sum() / max(total, 1) / chip.memory_rate
    launch = launch_microseconds(active, chip)
    units = {"MTE2": mte2, "vector": vector, "MTE3": mte3}
    busy = {unit: chip.microseconds(each[own].sum()) for unit, each in units.items()}
    busy["MTE3"] += chip.microseconds(evicted)

    starts, timeline = np.cumsum(cycles[own]) - cycles[own], []
    for step, (tile, start) in enumerate(zip(own[:STEPS_IN_A_TIMELINE], starts)):
        delays = 0, mte2[tile], mte2[tile] + vector[tile]
        for (unit, each), delay in zip(units.items(), delays):
            begin, duration = (chip.microseconds(x) for x in (start + delay, each[tile]))
            timeline.append(Interval(unit, step, launch + begin, duration))
    microseconds = launch + chip.microseconds(cycles[own].sum() + evicted)
    return Time(microseconds, busy | {"launch": launch}, "tiling", tuple(timeline))

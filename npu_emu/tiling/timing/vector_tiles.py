"""The time of a vector kernel that takes its data through UB, tile by tile."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from npu_emu.target.chips import Chip
from npu_emu.tiling.timing.constants import SEPARATE_CORES, Constants
from npu_emu.tiling.timing.pipes import (
    MTE2_QUEUED_START,
    MTE2_START,
    Numbers,
    Runs,
    eviction_cycles,
    launch_cycles,
    load_cycles,
    mte3_cycles,
)
from npu_emu.tiling.timing.result import STEPS_IN_A_TIMELINE, Interval, Time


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
    constants: Constants = SEPARATE_CORES,
) -> Time:
    """For each tile in order: its core, what it reads, its vector cycles and the bytes it stores.

    What tiles read again comes from L2, and results that L2 cannot keep go on to memory.
    """
    active = int(np.count_nonzero(np.bincount(cores)))
    vector = np.broadcast_to(vector, cores.shape)
    # The loads of a plain copy wait for nothing, and so queue up.
    mte2 = np.where(vector > 0, MTE2_START, MTE2_QUEUED_START).astype(float)
    for each in loads:
        miss = min(1, each.whole / max(each.nbytes.sum(), 1))
        mte2 += load_cycles(each.nbytes, miss, each.runs, active, chip, constants)
    mte3 = np.where(stored > 0, mte3_cycles(stored), 0)
    moves = np.maximum(mte2, mte3)
    cycles = np.maximum(moves, vector) if double_buffer else moves + vector
    own = np.flatnonzero(cores == np.argmax(np.bincount(cores, cycles)))
    units = {"MTE2": mte2[own], "vector": vector[own], "MTE3": mte3[own]}
    # The pipeline fills and drains once: one tile passes through all three units in turn.
    draining = (mte2 + vector + mte3 - cycles)[own].max()
    evicted = eviction_cycles(sum(each.whole for each in loads), stored.sum(), chip)
    launch = launch_cycles(active, uses_cube=False, constants=constants)
    busy = {unit: each.sum() for unit, each in units.items()} | {"launch": launch}
    busy["MTE3"] += evicted
    return Time(
        chip.microseconds(launch + cycles[own].sum() + draining + evicted),
        {unit: chip.microseconds(each) for unit, each in busy.items()},
        "tiling",
        tuple(_timeline(units, launch, 2 if double_buffer else 1, chip)),
        len(own),
    )


def _timeline(
    units: Mapping[str, np.ndarray], launch: float, slots: int, chip: Chip
) -> Iterator[Interval]:
    """A unit takes a tile once the unit before has it done, and the unit after has freed a slot."""
    ends: dict[tuple[int, int], float] = {}
    for step in range(min(len(units["MTE2"]), STEPS_IN_A_TIMELINE)):
        for at, (unit, cycles) in enumerate(units.items()):
            awaited = (at - 1, step), (at, step - 1), (at + 1, step - slots)
            start = max(ends.get(each, launch) for each in awaited)
            ends[at, step] = start + cycles[step]
            yield Interval(unit, step, chip.microseconds(start), chip.microseconds(cycles[step]))

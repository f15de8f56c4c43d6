"""The cycles of one instruction on each pipe of a core, and the launch of a kernel.

The figures are Huawei's for the 910B. No other chip has published ones, so all borrow these.
"""

from typing import Any, NamedTuple

import numpy as np

from npu_emu.target.chips import Chip
from npu_emu.tiling.timing.constants import SEPARATE_CORES, Constants

Numbers = Any
"""A number, or an array with one for each block, tile or kernel."""

MTE2_START, MTE2_QUEUED_START = 200, 20
MTE1_START, L0A_RATE, L0B_RATE = 28, 256, 128
CUBE_START = 21
FIXPIPE_START, FIXPIPE_RATE = 20, 117
VECTOR_START, FLOAT32_LANES = 27, 64
MTE3_START, MTE3_RATE = 88, 73

_LINE_BYTES = 512


class Runs(NamedTuple):
    """A tile lies in runs of `length` contiguous bytes, `pitch` bytes apart."""

    length: Numbers
    pitch: Numbers


CONTIGUOUS = Runs(_LINE_BYTES, _LINE_BYTES)


def load_cycles(
    nbytes: Numbers,
    miss: Numbers,
    runs: Runs,
    cores: int,
    chip: Chip,
    constants: Constants = SEPARATE_CORES,
) -> Numbers:
    """MTE2, once started, on one of `cores` cores. The share `miss` of `nbytes` is not in L2.

    Memory is served in lines, so runs that straddle lines cost more, and so do short ones.
    """
    length, pitch = np.maximum(runs.length, 1), runs.pitch
    ragged = (pitch % _LINE_BYTES != 0) | (length % _LINE_BYTES != 0) & (_LINE_BYTES % length != 0)
    odd = np.where((length < pitch) & ragged, 1 + _LINE_BYTES / np.maximum(length, _LINE_BYTES), 1)
    short = np.maximum(constants.full_speed_run / length, 1)
    memory = min(constants.core_memory_rate, chip.memory_rate / cores)
    l2 = chip.l2_rate * min(1, chip.ai_cores / cores)
    return odd * nbytes * np.maximum(miss / memory + (1 - miss) / l2, short / l2)


def mte1_cycles(to_l0a: Numbers, to_l0b: Numbers, moves: Numbers = 1) -> Numbers:
    """`moves` instructions take so many bytes from L1 to L0A and to L0B."""
    return MTE1_START * moves + to_l0a / L0A_RATE + to_l0b / L0B_RATE


def cube_cycles(steps: Numbers, products: Numbers = 1) -> Numbers:
    """`products` instructions multiply `steps` pairs of fractals, as `Product.steps` counts."""
    return CUBE_START * products + steps


def fixpipe_cycles(nbytes: Numbers) -> Numbers:
    """One instruction stores `nbytes` of results from L0C."""
    return FIXPIPE_START + nbytes / FIXPIPE_RATE


def vector_cycles(elements: Numbers, lanes: int, instructions: Numbers = 1) -> Numbers:
    """Each of `instructions` runs over `elements`, of which it takes `lanes` in a cycle."""
    return instructions * (VECTOR_START + elements / lanes)


def mte3_cycles(nbytes: Numbers) -> Numbers:
    """One instruction stores `nbytes` from UB."""
    return MTE3_START + nbytes / MTE3_RATE


def eviction_cycles(read: Numbers, stored: Numbers, chip: Chip) -> Numbers:
    """Results that L2 cannot keep, beside all the bytes that are `read`, go on to memory."""
    return max(read + stored - chip.l2, 0) * stored / max(read + stored, 1) / chip.memory_rate


def staggering_cycles(start: Numbers, cores: Numbers, constants: Constants) -> Numbers:
    """How long after the first core the last starts, in a kernel whose own start is `start`."""
    return (cores - 1) * (constants.core_start + constants.code_fetch * start)


def launch_cycles(cores: int, *, uses_cube: bool, constants: Constants = SEPARATE_CORES) -> float:
    """From the launch of a user's own kernel until the last of its `cores` starts to work."""
    start = constants.cube_start if uses_cube else constants.flat_start
    return start + staggering_cycles(start, cores, constants)

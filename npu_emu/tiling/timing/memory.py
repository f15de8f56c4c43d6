"""The cycles that moves between global memory and the cores take."""

from typing import Any, NamedTuple

import numpy as np

from npu_emu.target.chips import Chip

Numbers = Any
"""A number, or an array with one for each block or tile."""

LOAD_START, QUEUED_LOAD_START = 200, 20
_LINE_BYTES = 512
_FULL_SPEED_RUN = 480
_MOST_OF_MEMORY_FOR_A_CORE = 51


class Runs(NamedTuple):
    """A tile lies in runs of `length` contiguous bytes, `pitch` bytes apart."""

    length: Numbers
    pitch: Numbers


CONTIGUOUS = Runs(_LINE_BYTES, _LINE_BYTES)


def load_cycles(nbytes: Numbers, miss: Numbers, runs: Runs, cores: int, chip: Chip) -> Numbers:
    """One of `cores` cores loads `nbytes`, of which the share `miss` is not in L2.

    Memory is served in lines, so runs that straddle lines cost more, and so do short ones.
    """
    length, pitch = np.maximum(runs.length, 1), runs.pitch
    ragged = (pitch % _LINE_BYTES != 0) | (length % _LINE_BYTES != 0) & (_LINE_BYTES % length != 0)
    odd = np.where((length < pitch) & ragged, 1 + _LINE_BYTES / np.maximum(length, _LINE_BYTES), 1)
    short = np.maximum(_FULL_SPEED_RUN / length, 1)
    memory = min(_MOST_OF_MEMORY_FOR_A_CORE, chip.memory_rate / cores)
    l2 = chip.l2_rate * min(1, chip.ai_cores / cores)
    return odd * nbytes * np.maximum(miss / memory + (1 - miss) / l2, short / l2)


def launch_microseconds(cores: int, chip: Chip) -> float:
    return 2 + 0.36 * min(cores, chip.ai_cores)


def streaming_cycles(read: float, written: float, chip: Chip, warm: bool = False) -> float:
    """All cores read and write these bytes once. Results that L2 keeps do not reach memory."""
    total = read + written
    kept = min(1, chip.l2 / max(total, 1))
    from_memory = (0 if warm and kept == 1 else read) + written * (1 - kept)
    return max(from_memory / chip.memory_rate, total / (chip.ai_cores * chip.l2_rate))

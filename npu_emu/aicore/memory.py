"""Memories as bytes, and the buffers in them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npu_emu.aicore.accesses import AccessLog
from npu_emu.aicore.findings import SourceLine
from npu_emu.aicore.patterns import Pattern, first_shared_byte
from npu_emu.target.chips import Chip

POISON = 0xFF
"""What unwritten bytes hold: NaN in every float, and -1 in every integer."""
SLACK = 1 << 12
"""A run goes on after an access that ends within so many bytes past a memory."""
CACHE_LINE = 64

MEMORY_AT = {
    **dict.fromkeys(("VECIN", "VECOUT", "VECCALC"), "UB"),
    **dict.fromkeys(("A1", "B1", "C1"), "L1"),
    "A2": "L0A",
    "B2": "L0B",
    "CO1": "L0C",
    "C2": "the bias table",
    "C2PIPE2GM": "the Fixpipe buffer",
}
ALIGNMENTS = {
    "UB": 32,
    "L1": 32,
    "L0A": 512,
    "L0B": 512,
    "L0C": 64,
    "the bias table": 64,
    "the Fixpipe buffer": 128,
}


def sizes_of(chip: Chip) -> dict[str, int]:
    """The size of the Fixpipe buffer is assumed."""
    own = {"UB": chip.ub, "L1": chip.l1, "L0A": chip.l0a, "L0B": chip.l0b, "L0C": chip.l0c}
    return own | {"the bias table": 1 << 10, "the Fixpipe buffer": 2 << 10}


class Origin(NamedTuple):
    """The instruction that read `what` although nothing had written it."""

    where: SourceLine
    name: str
    what: str


class Taint(NamedTuple):
    """A write at `where` of values that stem from `origin`."""

    origin: Origin
    where: SourceLine
    name: str


class Memory:
    """One local memory of a core, or the global memory of one argument.

    Attributes:
        unwritten: for each byte, the bits that nothing has written, or that stem from such.
        taints: the latest writes that have put such bits here, by their place.
        cached: the core that has set an element of each cache line, and not yet published it.
    """

    def __init__(self, kind: str, data: np.ndarray, is_written: bool) -> None:
        """`data` has `SLACK` bytes more than the memory."""
        self.kind, self.data, self.size = kind, data, data.size - SLACK
        self.unwritten = np.zeros(data.size, np.uint8)
        if not is_written:
            self.data[: self.size] = self.unwritten[: self.size] = POISON
        self.is_given, self.may_be_unwritten = is_written, not is_written
        self.accesses, self.cache_lines = AccessLog(self.size), AccessLog(self.size)
        self.taints: dict[tuple[int, Pattern], Taint] = {}
        self.cached: dict[int, tuple[object, SourceLine]] = {}
        self.loaded_bytes = self.stored_bytes = 0

    def origin_at(self, address: int, pattern: Pattern) -> Origin | None:
        """Of the latest tainted write to these bytes."""
        for (start, written), taint in reversed(self.taints.items()):
            is_near = (
                start + written.low < address + pattern.high and address < start + written.high
            )
            if is_near and first_shared_byte(pattern, written, start - address) is not None:
                return taint.origin
        return None


@dataclass(eq=False)
class Allocation:
    """Bytes `low` to `high` of a memory, which a kernel knows as `name`.

    `freed_at` is where a queue has taken it back, until it is allocated again.
    """

    memory: Memory
    low: int
    high: int
    name: str
    position: str = "GM"
    freed_at: SourceLine | None = None

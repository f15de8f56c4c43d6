"""The latest accesses to each part of a memory, for finding those that a new one meets."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from npu_emu.aicore.findings import SourceLine
from npu_emu.aicore.patterns import Pattern, first_shared_byte

_SMALL = 64


class Access(NamedTuple):
    """It is the `tick`-th instruction of that pipe. `mode` is "reads", "writes" or "updates"."""

    core: Any
    pipe: int
    tick: int
    mode: str
    name: str
    where: SourceLine


class Footprint:
    """Bytes that instructions have touched, with the latest access of each pipe in each mode."""

    __slots__ = "address", "high", "low", "pattern", "reads", "writes"

    def __init__(self, address: int, pattern: Pattern) -> None:
        self.address, self.pattern = address, pattern
        self.low, self.high = address + pattern.low, address + pattern.high
        self.reads: dict[Hashable, Access] = {}
        self.writes: dict[Hashable, Access] = {}

    def meets(self, other: "Footprint") -> bool:
        """For one whose bounds overlap with these."""
        if other is self or (self.pattern.is_dense and other.pattern.is_dense):
            return True
        shift = other.address - self.address
        return first_shared_byte(self.pattern, other.pattern, shift) is not None


class _Grid:
    """Footprints by the cells of `size` bytes that they reach into."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.cells: dict[int, dict[Footprint, None]] = {}

    def add(self, footprint: Footprint) -> None:
        for cell in self._span(footprint):
            self.cells.setdefault(cell, {})[footprint] = None

    def remove(self, footprint: Footprint) -> None:
        for cell in self._span(footprint):
            del self.cells[cell][footprint]
            if not self.cells[cell]:
                del self.cells[cell]

    def near(self, footprint: Footprint) -> list[Footprint]:
        cells, span, low, high = self.cells, self._span(footprint), footprint.low, footprint.high
        reached = span if len(span) <= len(cells) else [cell for cell in cells if cell in span]
        found = [f for c in reached for f in cells.get(c, ()) if f.low < high and low < f.high]
        return found if len(span) == 1 else list(dict.fromkeys(found))

    def _span(self, footprint: Footprint) -> range:
        return range(footprint.low // self._size, (footprint.high - 1) // self._size + 1)


class AccessLog:
    """Of one memory. Reads are not even indexed until something writes to it."""

    def __init__(self, size: int) -> None:
        self._footprints: dict[tuple[int, Pattern], Footprint] = {}
        self._small, self._large = _Grid(_SMALL), _Grid(max(size >> 12, 1 << 14))
        self._is_written = False

    def conflicts(
        self, address: int, pattern: Pattern, access: Access
    ) -> Iterator[tuple[Access, Footprint]]:
        """Log `access`, and give the earlier ones that it must be ordered after."""
        writes = access.mode != "reads"
        if writes and not self._is_written:
            self._is_written = True
            for earlier in self._footprints.values():
                self._grid(earlier).add(earlier)
        if (own := self._footprints.get((address, pattern))) is None:
            own = self._footprints[address, pattern] = Footprint(address, pattern)
            if self._is_written:
                self._grid(own).add(own)
        near = self._large.near(own)
        for other in near + self._small.near(own) if self._small.cells else near:
            if not (other.writes or (writes and other.reads)) or not own.meets(other):
                continue
            for before in (*other.writes.values(), *(other.reads.values() if writes else ())):
                if not before.mode == access.mode == "updates":
                    yield before, other
            if access.mode == "writes":
                self._forget_if_covered(other, own)
        (own.writes if writes else own.reads)[access.core, access.pipe, access.mode] = access

    def _forget_if_covered(self, other: Footprint, written: Footprint) -> None:
        """Whatever meets it from now on meets the new write too."""
        if other is written:
            other.reads.clear()
            other.writes.clear()
        elif written.pattern.is_dense and written.low <= other.low and other.high <= written.high:
            self._grid(other).remove(other)
            del self._footprints[other.address, other.pattern]

    def _grid(self, footprint: Footprint) -> _Grid:
        return self._small if footprint.high - footprint.low <= _SMALL else self._large

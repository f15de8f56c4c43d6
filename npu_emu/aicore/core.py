"""One core while a kernel runs on it: every instruction reads and writes through here."""

import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from npu_emu._base import limits
from npu_emu.aicore.accesses import Access, Footprint
from npu_emu.aicore.findings import FindingKind, Findings, Halt, SourceLine
from npu_emu.aicore.memory import (
    ALIGNMENTS,
    CACHE_LINE,
    POISON,
    SLACK,
    Allocation,
    Memory,
    Origin,
    Taint,
    sizes_of,
)
from npu_emu.aicore.ordering import PIPES, PIPES_OF, Clocks, S, Signal, V
from npu_emu.aicore.patterns import Pattern
from npu_emu.aicore.trace import Awaited, CoreId, Issued, Load, Raised, Trace
from npu_emu.errors import NpuEmuError
from npu_emu.target.chips import Chip

ALL_LANES = (1 << 128) - 1
_MOST_TAINTS = 256
_running = threading.local()


class Pointer(Protocol):
    """An operand: where it starts, in which buffer."""

    allocation: Allocation
    address: int
    dtype: np.dtype


class Contents(NamedTuple):
    """Flat `values`, and for each the bits that stem from unwritten memory, if any do."""

    values: np.ndarray
    unwritten: np.ndarray | None

    def map(self, rearrange: Callable[[np.ndarray], np.ndarray]) -> "Contents":
        values, unwritten = self
        return Contents(rearrange(values), None if unwritten is None else rearrange(unwritten))

    def unwritten_rows(self) -> np.ndarray | None:
        return None if self.unwritten is None else np.asarray(self.unwritten.any(1))


class Shared:
    """What all cores of a run have in common. `cores` are the (cube, vector) cores of a block."""

    def __init__(self, chip: Chip, blocks: int, cores: tuple[int, int], auto_sync: bool) -> None:
        self.chip, self.blocks, self.cores, self.auto_sync = chip, blocks, cores, auto_sync
        self.findings = Findings()
        self.trace: Trace = []
        self.global_memories: list[Memory] = []
        self.is_halted = self.is_in_callback = False
        self.rendezvous: Any = None
        self.blocks_at_once = chip.ai_cores if cores[0] else chip.vector_cores // cores[1]


class Core:
    """Its memories, its pipes' clocks and its registers.

    Attributes:
        where: the line of the call that is being made.
        flags: the raised ones, and `early_waits` the waits that came first, by (from, to, id).
        mask: the lanes that are on, as bits; or with `counts_lanes` a number of elements.
        atomic: how a copy into global memory is combined with what is there, and in which dtype.
    """

    def __init__(self, shared: Shared, name: CoreId) -> None:
        self.shared, self.id, self.clocks = shared, name, Clocks()
        self.where, self.is_native = SourceLine("", 0), False
        self.memories: dict[str, Memory] = {}
        self.flags: dict[tuple[int, int, int], list[tuple[Signal, SourceLine]]] = {}
        self.early_waits: dict[tuple[int, int, int], tuple[int, SourceLine]] = {}
        self.mask, self.counts_lanes = ALL_LANES, False
        self.atomic: tuple[Any, np.dtype | None, SourceLine] | None = None
        self.registers: dict[str, Any] = {}
        self._access = Access(name, S, 0, "", "", self.where)
        self._origin: Origin | None = None

    def enter(self) -> None:
        """Make this the core of the calling thread."""
        _running.core = self

    def memory(self, kind: str) -> Memory:
        if kind not in self.memories:
            data = np.zeros(sizes_of(self.shared.chip)[kind] + SLACK, np.uint8)
            self.memories[kind] = Memory(kind, data, is_written=False)
        return self.memories[kind]

    def report(self, kind: FindingKind, message: str, other: SourceLine | None = None) -> None:
        self.shared.findings.add(kind, self.where, message, other)

    def halt(self, kind: FindingKind, message: str) -> NoReturn:
        """Report a fault after which nothing would be known."""
        self.report(kind, message)
        raise Halt

    def has(self, name: str, *pipes: int, on: str | None = None) -> bool:
        """Whether this core has those pipes, or is of the kind `on`.

        In a mixed kernel, each core passes over the other kind's instructions.
        """
        own = PIPES_OF[self.id.kind]
        if on in (None, self.id.kind) and all(pipe in own for pipe in pipes):
            return True
        if not all(self.shared.cores):
            self.halt(
                "misuse", f"{name} cannot run on a {self.id.kind} core; declare a mixed kernel"
            )
        return False

    def signal(self, pipe: int) -> Signal:
        signal = self.clocks.signal(pipe)
        self.shared.trace.append(Raised(self.id, pipe, signal))
        return signal

    def wait(self, pipe: int, signal: Signal) -> None:
        self.clocks.wait(pipe, signal)
        self.shared.trace.append(Awaited(self.id, pipe, signal))

    def issue(self, name: str, pipe: int, cost: float | Load) -> None:
        """Start an instruction. Its reads and writes follow."""
        clocks = self.clocks
        if pipe == S or (pipe == V and self.shared.auto_sync):
            clocks.barrier(pipe)
        clocks.issued[pipe] += 1
        self._access = Access(self.id, pipe, clocks.issued[pipe], "reads", name, self.where)
        self._origin = None
        self.shared.trace.append(Issued(self.id, pipe, name, self.where, cost))

    def read(self, x: Pointer, pattern: Pattern, alignment: int | None = None) -> Contents:
        memory = self._touch(x, pattern, self._access, alignment)
        values = pattern.take(memory.data, x.address).view(x.dtype)
        if not (memory.may_be_unwritten and pattern.any(memory.unwritten, x.address)):
            return Contents(values, None)
        bits = pattern.take(memory.unwritten, x.address)
        if self._origin is None:
            self._origin = memory.origin_at(x.address, pattern)
        if self._origin is None:
            run, within = divmod(int(np.flatnonzero(bits)[0]), pattern.run)
            first = x.address + int(pattern.starts[run]) + within - x.allocation.low
            what = (
                f"{np.count_nonzero(bits):,} bytes of {x.allocation.name}, from its byte {first:,}"
            )
            self._origin = Origin(self.where, self._access.name, what)
        return Contents(values, bits.view(f"u{x.dtype.itemsize}"))

    def write(
        self, x: Pointer, pattern: Pattern, contents: Contents, alignment: int | None = None
    ) -> None:
        """`unwritten` may also be a bool for each value."""
        values, unwritten = contents
        is_atomic = self.atomic and x.allocation.memory.kind == "GM" and self._access.pipe != S
        core, pipe, tick, _, name, where = self._access
        access = Access(core, pipe, tick, "updates" if is_atomic else "writes", name, where)
        memory = self._touch(x, pattern, access, alignment)
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        if is_atomic:
            data, unwritten = self._combined(x, pattern, data, unwritten), None
        pattern.put(memory.data, x.address, data)
        memory.taints.pop((x.address, pattern), None)
        if unwritten is None or not unwritten.any():
            if memory.may_be_unwritten:
                pattern.clear(memory.unwritten, x.address)
            return
        if unwritten.dtype == bool:
            unwritten = np.repeat(unwritten * np.uint8(POISON), data.size // unwritten.size)
        pattern.put(
            memory.unwritten, x.address, np.ascontiguousarray(unwritten).reshape(-1).view(np.uint8)
        )
        origin = self._origin or Origin(self.where, access.name, "padding that it does not set")
        memory.may_be_unwritten = True
        memory.taints[x.address, pattern] = Taint(origin, self.where, access.name)
        if memory.kind != "GM" and len(memory.taints) > _MOST_TAINTS:
            del memory.taints[next(iter(memory.taints))]

    def report_unwritten(self, consequence: str) -> None:
        """For the instruction that has just read it."""
        assert self._origin
        self.report(
            "uninitialised",
            describe_origin(self._origin, self.where, consequence),
            self._origin.where,
        )

    def check_cache_line(self, x: Pointer, pattern: Pattern) -> None:
        """A scalar store rewrites a whole line of the cache, which nothing keeps coherent."""
        memory, start = x.allocation.memory, x.address - x.address % CACHE_LINE
        access = self._access._replace(mode="writes")
        for before, _ in memory.cache_lines.conflicts(start, pattern, access):
            if before.core != self.id and not self._follows(before):
                self.report(
                    "race",
                    f"{self.id} and {before.core} (line {before.where.seen_from(self.where)}) "
                    f"both set elements of the cache line at byte {start:,} of "
                    f"{x.allocation.name}; give each core whole lines, or store with DataCopyPad",
                    before.where,
                )
        memory.cached[start] = self.id, self.where

    def _combined(
        self, x: Pointer, pattern: Pattern, data: np.ndarray, unwritten: np.ndarray | None
    ) -> np.ndarray:
        assert self.atomic
        memory, (combine, dtype, _) = x.allocation.memory, self.atomic
        if unwritten is not None and unwritten.any() and self._origin:
            self.report_unwritten("an atomic update takes them")
        if memory.may_be_unwritten and pattern.any(memory.unwritten, x.address):
            message = (
                f"an atomic update starts from bytes of {x.allocation.name} that nothing wrote"
            )
            self.report("uninitialised", f"{message}; clear them first")
        dtype = dtype or x.dtype
        old = pattern.take(memory.data, x.address)
        return combine(old.view(dtype), data.view(dtype)).astype(dtype).view(np.uint8)

    def _touch(self, x: Pointer, pattern: Pattern, access: Access, alignment: int | None) -> Memory:
        allocation, address = x.allocation, x.address
        memory = allocation.memory
        if address % (alignment := alignment or ALIGNMENTS.get(memory.kind) or x.dtype.itemsize):
            start = f"byte {address - allocation.low:,} of {allocation.name}"
            self.report(
                "alignment", f"{access.name} starts at {start}, off a multiple of {alignment}"
            )
        low, high = address + pattern.low, address + pattern.high
        if low < allocation.low or high > allocation.high:
            self.report(
                "bounds",
                f"{access.name} {access.mode} bytes {low - allocation.low:,} to "
                f"{high - allocation.low:,} of {allocation.name}, which has "
                f"{allocation.high - allocation.low:,}",
            )
            if low < 0 or high > memory.size + SLACK:
                raise Halt
        if freed := allocation.freed_at:
            message = f"{access.name} {access.mode} {allocation.name} after its FreeTensor at line"
            self.report("misuse", f"{message} {freed.seen_from(self.where)}", freed)
        if memory.cached and access.mode != "writes":
            self._check_published(x, low, high, access)
        for before, footprint in memory.accesses.conflicts(address, pattern, access):
            if not self._follows(before):
                self._race(x, pattern, access, before, footprint)
        return memory

    def _follows(self, before: Access) -> bool:
        """Whether the instruction that is being issued is sure to start after `before` is done."""
        own = self._access
        if before.core is not self.id:
            ticks = self.clocks.remote.get(before.core)
            return ticks is not None and ticks[before.pipe] >= before.tick
        known = self.clocks.known[own.pipe][before.pipe] >= before.tick
        return known or (before.pipe == own.pipe and before.tick == own.tick)

    def _race(
        self, x: Pointer, pattern: Pattern, access: Access, before: Access, footprint: Footprint
    ) -> None:
        is_local, earlier = before.core is self.id, before.where.seen_from(self.where)
        is_inserted = self.shared.auto_sync and self.id.kind == "vector"
        if is_local and is_inserted and S in (access.pipe, before.pipe):
            issued = self.shared.trace.pop()
            self.wait(access.pipe, self.signal(before.pipe))
            self.shared.trace.append(issued)
            return
        lines = f"between lines {earlier} and {self.where.line}"
        if not is_local:
            cure = f"{before.core} does so, and nothing orders it before {self.id}"
        elif before.pipe == access.pipe:
            cure = f"no PipeBarrier<PIPE_{PIPES[access.pipe]}> {lines}"
        else:
            cure = f"no {PIPES[before.pipe]}_{PIPES[access.pipe]} event {lines}"
        low = max(footprint.low, x.address + pattern.low) - x.allocation.low
        high = min(footprint.high, x.address + pattern.high) - x.allocation.low
        self.report(
            "race",
            f"{access.name} {access.mode} bytes {low:,} to {high:,} of {x.allocation.name}, which "
            f"{before.name} {before.mode} at line {earlier}: {cure}",
            before.where,
        )

    def _check_published(self, x: Pointer, low: int, high: int, access: Access) -> None:
        cached = x.allocation.memory.cached
        lines = range(low - low % CACHE_LINE, high, CACHE_LINE)
        for line in lines if len(lines) < len(cached) else [at for at in cached if at in lines]:
            owner, where = cached.get(line, (None, None))
            if where and (owner is not self.id or access.pipe != S):
                self.report(
                    "race",
                    f"{access.name} {access.mode} byte {line:,} of {x.allocation.name}, which the "
                    f"SetValue at line {where.seen_from(self.where)} has left in a cache: no "
                    "DataCacheCleanAndInvalid after it",
                    where,
                )
                return


def describe_origin(origin: Origin, here: SourceLine, consequence: str) -> str:
    line = origin.where.seen_from(here)
    return (
        f"{origin.name} at line {line} reads {origin.what}, which nothing wrote, and {consequence}"
    )


def current() -> Core:
    """The core on which the calling kernel runs. It also notes the kernel's line."""
    core: Core | None = getattr(_running, "core", None)
    if core is None:
        raise NpuEmuError("this works only inside a kernel; give the kernel to aicore.run")
    shared = core.shared
    if shared.is_halted:
        raise Halt
    shared.findings.calls += 1
    if shared.findings.calls > limits.KERNEL_INSTRUCTIONS:
        raise NpuEmuError(
            f"the kernel makes more than {limits.KERNEL_INSTRUCTIONS:,} calls, the last at "
            f"{core.where.file}:{core.where.line}; use smaller operands, or end its loop"
        )
    if not core.is_native:
        frame = sys._getframe(2)
        while frame.f_globals.get("__package__") == __package__ and frame.f_back:
            frame = frame.f_back
        core.where = SourceLine(frame.f_code.co_filename, frame.f_lineno)
    return core

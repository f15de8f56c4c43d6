"""The time of a trace: each pipe runs its instructions in turn, at the rates of the time model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from npu_emu.aicore.core import Shared
from npu_emu.aicore.findings import SourceLine
from npu_emu.aicore.ordering import MTE1, PIPES, S
from npu_emu.aicore.trace import Awaited, CoreId, Issued, Load, Raised
from npu_emu.tiling.timing import pipes


class Busy(NamedTuple):
    """One instruction on its pipe, in microseconds."""

    core: CoreId
    pipe: str
    name: str
    where: SourceLine
    start: float
    duration: float


@dataclass(frozen=True)
class Timeline:
    """`launch` is the part of `microseconds` before any core works.

    Attributes:
        last_core: the one that ends last.
        busy: for each pipe, the most microseconds that it works on one core.
    """

    microseconds: float
    launch: float
    last_core: CoreId | None
    busy: dict[str, float]
    instructions: Sequence[Busy]

    @property
    def bound_by(self) -> str:
        """The pipe that works longest."""
        return max(self.busy, key=self.busy.__getitem__, default="S")

    def as_chrome_trace(self) -> dict[str, Any]:
        """As Perfetto opens it: a process for each core, and a thread for each pipe."""
        cores = {
            core: at for at, core in enumerate(dict.fromkeys(x.core for x in self.instructions), 1)
        }
        tracks = dict.fromkeys((cores[x.core], x.pipe) for x in self.instructions)

        def named(kind: str, name: str, **ids: int) -> dict[str, Any]:
            return {"ph": "M", "name": f"{kind}_name", "args": {"name": name}, **ids}

        events = [named("process", str(core), pid=at) for core, at in cores.items()]
        events += [named("thread", pipe, pid=at, tid=_track(at, pipe)) for at, pipe in tracks]
        events += [
            {
                "ph": "X",
                "name": x.name,
                "pid": cores[x.core],
                "tid": _track(cores[x.core], x.pipe),
                "ts": round(x.start, 3),
                "dur": round(round(x.start + x.duration, 3) - round(x.start, 3), 3),
                "args": {"source": f"{x.where.file}:{x.where.line}"},
            }
            for x in self.instructions
        ]
        return {"traceEvents": events, "displayTimeUnit": "ns"}


def _track(process: int, pipe: str) -> int:
    return process * len(PIPES) + PIPES.index(pipe)


def schedule(shared: Shared) -> Timeline:
    """Blocks beyond the chip's cores start as earlier ones end."""
    chip, (cubes, vectors) = shared.chip, shared.cores
    at_once = min(shared.blocks, shared.blocks_at_once)
    launch = pipes.launch_cycles(at_once, uses_cube=bool(cubes))
    loaders = len(
        {x.core for x in shared.trace if isinstance(x, Issued) and isinstance(x.cost, Load)}
    )

    @cache
    def load_cycles(load: Load) -> float:
        """What is loaded again comes from L2."""
        memory, pattern = load
        miss = min(1, memory.size / max(memory.loaded_bytes, 1))
        runs, active = (
            pipes.Runs(pattern.run, pattern.pitch),
            min(loaders, at_once * (cubes + vectors)),
        )
        return pipes.MTE2_START / 2 + float(
            pipes.load_cycles(pattern.nbytes, miss, runs, active, chip)
        )

    free: dict[CoreId, list[float]] = {}
    earlier: dict[tuple[str, int, int], list[float]] = {}
    is_streaming: set[CoreId] = set()
    busy: dict[tuple[object, int], float] = defaultdict(float)
    instructions, microsecond = [], chip.microseconds(1)
    for entry in shared.trace:
        core, pipe = entry.core, entry.pipe
        place = core.kind, core.block % at_once, core.sub
        if (own := free.get(core)) is None:
            own = earlier[place] = free[core] = [max(earlier.get(place, [launch]))] * len(PIPES)
        now = max(own[pipe], own[S])
        if isinstance(entry, Raised):
            entry.signal.cycle = now
        elif isinstance(entry, Awaited):
            own[pipe] = max(now, entry.signal.cycle)
            is_streaming -= {core} if pipe == MTE1 else set()
        else:
            cycles = load_cycles(entry.cost) if isinstance(entry.cost, Load) else entry.cost
            if pipe == MTE1 and core not in is_streaming:  # Moves in a row start up together.
                cycles += pipes.MTE1_START
                is_streaming.add(core)
            own[pipe] = now + cycles
            busy[place, pipe] += cycles * microsecond
            times = now * microsecond, cycles * microsecond
            instructions.append(Busy(core, PIPES[pipe], entry.name, entry.where, *times))
    last = max(free, key=lambda core: max(free[core]), default=None)
    end = (max(free[last]) if last else launch) + _eviction_cycles(shared)
    most = {PIPES[pipe]: time for (_, pipe), time in sorted(busy.items(), key=lambda each: each[1])}
    return Timeline(end * microsecond, launch * microsecond, last, most, instructions)


def _eviction_cycles(shared: Shared) -> float:
    memories = shared.global_memories
    read = sum(min(memory.size, memory.loaded_bytes) for memory in memories)
    stored = sum(min(memory.size, memory.stored_bytes) for memory in memories)
    return float(pipes.eviction_cycles(read, stored, shared.chip))

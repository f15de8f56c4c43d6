"""TPipe, which hands out buffers, and its queues, which bring their own sync."""

from collections import Counter, deque

from numpy.typing import DTypeLike

from npu_emu.aicore.core import Core, current
from npu_emu.aicore.memory import MEMORY_AT, Allocation
from npu_emu.aicore.ordering import Signal
from npu_emu.aicore.sync import EVENT_IDS, pipe_barrier, pipes_of
from npu_emu.aicore.tensors import KernelTensor, aligned, allocate
from npu_emu.errors import require_known
from npu_emu.target.numerics.dtypes import as_dtype

_MOST_BUFFERS = 64
# The pipe that fills a buffer, and the one that empties it.
_EVENTS = {
    "VECIN": "MTE2_V",
    "VECOUT": "V_MTE3",
    "VECIN to VECOUT": "MTE2_MTE3",
    **dict.fromkeys(("A1", "B1", "C1"), "MTE2_MTE1"),
    **dict.fromkeys(("A2", "B2", "C2"), "MTE1_M"),
    "CO1": "M_FIX",
    "C2PIPE2GM": "FIX_FIX",
    "VECCALC": "V_V",
}


class TBuf:
    """One buffer with no sync. `TPipe.buffer` makes one."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation

    def get(self, dtype: DTypeLike) -> KernelTensor:
        """View the whole buffer as a tensor of `dtype`."""
        return KernelTensor(self._allocation, self._allocation.low, as_dtype(dtype))


class TQue:
    """Buffers that pass from one pipe to another and back. `TPipe.queue` makes one.

    Its events go by its position alone, whatever the kernel does with a buffer.
    """

    def __init__(self, buffers: list[Allocation], event: str, depth: int) -> None:
        self._buffers, self._depth = buffers, depth
        self._producer, self._consumer = pipes_of(event)
        self._free: dict[Allocation, Signal | None] = dict.fromkeys(buffers)
        self._queued: deque[tuple[KernelTensor, Signal]] = deque()
        self._turn = 0

    def __len__(self) -> int:
        """How many tensors wait for `deque`."""
        return len(self._queued)

    @property
    def idle(self) -> int:
        """How many buffers are free."""
        return len(self._free)

    def alloc_tensor(self, dtype: DTypeLike) -> KernelTensor:
        """The next free buffer. The pipe that fills it waits until it has been emptied."""
        core, count = current(), len(self._buffers)
        turns = ((self._turn + step) % count for step in range(count))
        at = next((at for at in turns if self._buffers[at] in self._free), None)
        if at is None:
            core.halt(
                "hang", f"all {count} buffer(s) of this queue are in use: a FreeTensor is missing"
            )
        buffer, self._turn = self._buffers[at], at + 1
        if emptied := self._free.pop(buffer):
            core.wait(self._producer, emptied)
        buffer.freed_at = None
        return KernelTensor(buffer, buffer.low, as_dtype(dtype))

    def enque(self, tensor: KernelTensor) -> None:
        """Hand it on, once the pipe that fills it has done its earlier work."""
        self._require_in_use(core := current(), "EnQue", tensor)
        if self._depth and len(self._queued) >= self._depth:
            core.report("misuse", f"this queue has a depth of {self._depth}, and is full")
        self._queued.append((tensor, core.signal(self._producer)))

    def deque(self, dtype: DTypeLike | None = None) -> KernelTensor:
        """The tensor that was enqueued first. The pipe that empties it waits until it is filled."""
        core = current()
        if not self._queued:
            core.halt("hang", "this queue is empty: an EnQue is missing")
        tensor, filled = self._queued.popleft()
        core.wait(self._consumer, filled)
        buffer = tensor.allocation
        return KernelTensor(buffer, buffer.low, tensor.dtype if dtype is None else as_dtype(dtype))

    def free_tensor(self, tensor: KernelTensor) -> None:
        """Give it back, once the pipe that empties it has done its earlier work."""
        self._require_in_use(core := current(), "FreeTensor", tensor)
        if any(each.allocation is tensor.allocation for each, _ in self._queued):
            core.report("misuse", f"{tensor.allocation.name} is freed before its DeQue")
        self._free[tensor.allocation] = core.signal(self._consumer)
        tensor.allocation.freed_at = core.where

    def free_all_event(self) -> None:
        """Wait until every buffer that was given back has been emptied."""
        core = current()
        for buffer, emptied in self._free.items():
            if emptied:
                core.wait(self._producer, emptied)
                self._free[buffer] = None

    def _require_in_use(self, core: Core, name: str, tensor: KernelTensor) -> None:
        buffer = tensor.allocation
        if buffer not in self._buffers:
            core.halt("misuse", f"{name} is given {buffer.name}, which is not of this queue")
        if buffer in self._free:
            core.halt("misuse", f"{name} is given {buffer.name}, which has been freed")


class TPipe:
    """Hands out each local memory from its start, and the ids of events."""

    def __init__(self) -> None:
        self._next: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._queues: list[TQue] = []
        self._held_ids: set[tuple[str, int]] = set()

    def queue(self, position: str, buffers: int, nbytes: int, depth: int = 0) -> TQue:
        """A TQue and its InitBuffer. Two buffers give double buffering.

        `position` is as in "VECIN", or "VECIN to VECOUT" for a TQueBind. With a `depth`, only so
        many tensors may wait in it.
        """
        core = current()
        require_known("position", [position], _EVENTS)
        self._counts[position] += buffers
        if self._counts[position] > EVENT_IDS and position != "VECCALC":
            count = self._counts[position]
            core.report(
                "capacity", f"{count} queue buffers are at {position}, which has {EVENT_IDS} events"
            )
        name = f"the {position} queue of line {core.where.line}"
        own = [self._allocated(core, position.split()[0], nbytes, name) for _ in range(buffers)]
        self._queues.append(TQue(own, _EVENTS[position], depth))
        return self._queues[-1]

    def buffer(self, nbytes: int, position: str = "VECCALC") -> TBuf:
        """A TBuf and its InitBuffer."""
        core = current()
        require_known("position", [position], MEMORY_AT)
        return TBuf(
            self._allocated(core, position, nbytes, f"the buffer of line {core.where.line}")
        )

    def fetch_event_id(self, event: str) -> int:
        """The lowest id of `event` that is not held."""
        core = current()
        free = (at for at in range(EVENT_IDS) if (event, at) not in self._held_ids)
        if (found := next(free, None)) is None:
            core.halt(
                "capacity", f"all {EVENT_IDS} ids of {event} are held: a ReleaseEventID is missing"
            )
        return found

    def alloc_event_id(self, event: str) -> int:
        """The same, which it then holds."""
        self._held_ids.add((event, found := self.fetch_event_id(event)))
        return found

    def release_event_id(self, event: str, event_id: int) -> None:
        """Give back an id, so that it can be allocated again."""
        self._held_ids.discard((event, event_id))

    def reset(self) -> None:
        """Wait for the queues, and take all buffers and ids back."""
        for queue in self._queues:
            queue.free_all_event()
        for held in self._next, self._counts, self._queues, self._held_ids:
            held.clear()

    def destroy(self) -> None:
        """`reset`, and a barrier on all pipes."""
        self.reset()
        pipe_barrier("ALL")

    def _allocated(self, core: Core, position: str, nbytes: int, name: str) -> Allocation:
        kind = MEMORY_AT[position]
        self._counts["all"] += 1
        if self._counts["all"] > _MOST_BUFFERS:
            core.report("capacity", f"a kernel has at most {_MOST_BUFFERS} buffers")
        allocation = allocate(core, position, self._next[kind], int(nbytes), name)
        self._next[kind] = aligned(allocation.high, kind)
        return allocation

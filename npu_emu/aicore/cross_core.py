"""Flags between cores. Cores take turns, and one runs until it must wait for another."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from npu_emu.aicore.core import Core, Shared, current
from npu_emu.aicore.findings import Halt
from npu_emu.aicore.ordering import PIPES, S, Signal, merged
from npu_emu.aicore.sync import pipe_barrier
from npu_emu.aicore.trace import Awaited, CoreId
from npu_emu.errors import require_known

_IDS, _MOST_PENDING = 16, 15
_SYNC_ALL_ID, _MIXED_SYNC_ALL_ID = 14, 11

_Release = list[tuple[CoreId, Signal]]
"""The reports that have together raised a counter."""


class Rendezvous:
    """The counters of all cores, and the baton that lets one of their threads run."""

    def __init__(self, shared: Shared, cores: Sequence[CoreId]) -> None:
        self._shared, self.cores = shared, cores
        self._reports: dict[tuple[object, ...], deque[Signal]] = defaultdict(deque)
        self.counters: dict[tuple[CoreId, int], deque[_Release]] = defaultdict(deque)
        self._waiting: dict[Core, tuple[int, threading.Semaphore]] = {}
        self._paused = threading.Semaphore(0)
        self._error: BaseException | None = None

    def run(self, body: Callable[[Core], None]) -> None:
        """`body` on every core. It raises what one of them has raised, but for `Halt`."""
        shared, unstarted = self._shared, deque(self.cores)
        try:
            while not shared.is_halted:
                ready = (c for c, (flag, _) in self._waiting.items() if self.counters[c.id, flag])
                if core := next(ready, None):
                    self._waiting.pop(core)[1].release()
                elif unstarted:
                    arguments = body, Core(shared, unstarted.popleft())
                    threading.Thread(target=self._thread, args=arguments, daemon=True).start()
                else:
                    for core, (flag, _) in self._waiting.items():
                        core.report(
                            "hang",
                            f"{core.id} waits for flag {flag}, which the others never all set",
                        )
                    break
                self._paused.acquire()
        finally:
            shared.is_halted = True
            for _, baton in self._waiting.values():
                baton.release()
        for _ in self._waiting:
            self._paused.acquire()
        if self._error:
            raise self._error

    def report(
        self,
        core: Core,
        pipe: int,
        flag: int,
        senders: Sequence[CoreId],
        receivers: Sequence[CoreId],
    ) -> None:
        """Once each of `senders` has reported, a counter rises at each of `receivers`."""
        group = flag, senders[0], len(senders), receivers[0]
        self._reports[(*group, core.id)].append(core.signal(pipe))
        if not all(self._reports[(*group, sender)] for sender in reversed(senders)):
            return
        release = [(sender, self._reports[(*group, sender)].popleft()) for sender in senders]
        for receiver in receivers:
            self.counters[receiver, flag].append(release)
            if len(self.counters[receiver, flag]) > _MOST_PENDING:
                message = (
                    f"flag {flag} may be set over {_MOST_PENDING} times before {receiver} waits"
                )
                core.report("misuse", f"{message}; let it answer")

    def wait(self, core: Core, flag: int) -> None:
        if not self.counters[core.id, flag]:
            self._waiting[core] = flag, (baton := threading.Semaphore(0))
            self._paused.release()
            baton.acquire()
            if self._shared.is_halted:
                raise Halt
        release = self.counters[core.id, flag].popleft()
        remotes = {id(signal.remote): signal.remote for _, signal in release}
        reported = {sender: signal.ticks for sender, signal in release}
        core.clocks.remote = merged(core.clocks.remote, *remotes.values(), reported)
        # Its own work may have come back to it through the others.
        core.clocks.wait(S, Signal(core.clocks.remote.get(core.id, [0] * len(PIPES)), {}))
        self._shared.trace.extend(Awaited(core.id, S, signal) for _, signal in release)

    def _thread(self, body: Callable[[Core], None], core: Core) -> None:
        core.enter()
        try:
            body(core)
        except BaseException as error:  # The thread that has started the run raises it.
            self._shared.is_halted = True
            self._error = self._error or (None if isinstance(error, Halt) else error)
        finally:
            self._paused.release()


def cross_core_set_flag(mode: int, pipe: str, flag_id: int) -> None:
    """Report to other cores, once `pipe` has done its earlier work.

    Mode 0 joins all cores of this kind, and mode 1 the vector cores of this block. In mode 2 the
    cube core releases those, or they together release it.
    """
    core = current()
    require_known("pipe", [pipe], (*PIPES, "ALL"))
    if pipe in ("S", "ALL") or mode not in (0, 1, 2) or not 0 <= flag_id < _IDS:
        core.halt(
            "misuse", f"CrossCoreSetFlag takes modes 0 to 2, ids to {_IDS - 1}, and not S or ALL"
        )
    if not core.has("CrossCoreSetFlag", PIPES.index(pipe)):
        return
    cores = _all_cores(core) if mode == 0 else _of_block(core)
    alike = [other for other in cores if other.kind == core.id.kind]
    receivers = [other for other in cores if other not in alike] if mode == 2 else alike
    if not receivers:
        core.halt("misuse", "mode 2 needs a mixed kernel, with a cube core and vector cores")
    core.shared.rendezvous.report(core, PIPES.index(pipe), flag_id, alike, receivers)


def cross_core_wait_flag(flag_id: int) -> None:
    """Issue nothing more until that flag has been set for this core."""
    core = current()
    core.shared.rendezvous.wait(core, flag_id)


def sync_all(vector_only: bool = True) -> None:
    """Wait until all vector cores, or all cores, have come this far and finished their work."""
    core = current()
    if vector_only and not core.has("SyncAll", on="vector"):
        return
    pipe_barrier("ALL")
    cores = [other for other in _all_cores(core) if not vector_only or other.kind == "vector"]
    flag = _SYNC_ALL_ID if vector_only else _MIXED_SYNC_ALL_ID
    core.shared.rendezvous.report(core, S, flag, cores, cores)
    core.shared.rendezvous.wait(core, flag)


def _all_cores(core: Core) -> Sequence[CoreId]:
    shared = core.shared
    if shared.blocks > shared.blocks_at_once:
        core.halt(
            "hang",
            f"{shared.blocks} blocks must meet, but {shared.blocks_at_once} run at once",
        )
    return shared.rendezvous.cores


def _of_block(core: Core) -> Sequence[CoreId]:
    count = sum(core.shared.cores)
    return core.shared.rendezvous.cores[core.id.block * count :][:count]

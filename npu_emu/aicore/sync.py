"""Flags and barriers within a core, and what a core knows of itself."""

from functools import cache

from npu_emu.aicore.core import ALL_LANES, Core, current
from npu_emu.aicore.memory import CACHE_LINE
from npu_emu.aicore.ordering import MTE3, PIPES, PIPES_OF, M, S
from npu_emu.aicore.tensors import KernelTensor
from npu_emu.errors import require, require_known

EVENT_IDS = 8


@cache
def pipes_of(event: str) -> tuple[int, int]:
    """Of a name such as "MTE2_V"."""
    names = str(event).split("_")
    require(len(names) == 2, f'an event names two pipes, as in "MTE2_V", unlike {event!r}')
    require_known("pipe", names, PIPES)
    return PIPES.index(names[0]), PIPES.index(names[1])


def set_flag(event: str, event_id: int = 0) -> None:
    """Raise a flag once the first pipe of `event`, such as "MTE2_V", has done its earlier work."""
    if (key := _flag(core := current(), "SetFlag", event, event_id)) is None:
        return
    signal = core.signal(key[0])
    if key in core.early_waits:
        issued, where = core.early_waits.pop(key)
        if issued != core.clocks.issued[key[1]]:
            line = where.seen_from(core.where)
            core.halt(
                "unsupported", f"the wait at line {line} holds back work until this later SetFlag"
            )
        core.wait(key[1], signal)
        return
    if raised := core.flags.setdefault(key, []):
        earlier = raised[-1][1]
        message = f"{event} {event_id} is still raised from line {earlier.seen_from(core.where)}"
        core.report("misuse", f"{message}, and a second SetFlag may hang the core", earlier)
    raised.append((signal, core.where))


def wait_flag(event: str, event_id: int = 0) -> None:
    """Hold the second pipe of `event` until the flag is raised, and lower it."""
    if (key := _flag(core := current(), "WaitFlag", event, event_id)) is None:
        return
    if core.flags.get(key):
        core.wait(key[1], core.flags[key].pop(0)[0])
    elif key[1] == S or key in core.early_waits:
        core.halt("hang", f"no SetFlag raises {event} {event_id} for this wait")
    else:
        core.early_waits[key] = core.clocks.issued[key[1]], core.where


def pipe_barrier(pipe: str = "ALL") -> None:
    """Finish the earlier work of `pipe`, or of all pipes, before any later work of it."""
    core = current()
    if pipe != "ALL":
        require_known("pipe", [pipe], (*PIPES, "ALL"))
        core.clocks.barrier(PIPES.index(pipe))
        return
    report_early_waits(core)
    for each in PIPES_OF[core.id.kind]:
        core.wait(S, core.signal(each))


def report_early_waits(core: Core) -> None:
    for (source, target, number), (_, where) in core.early_waits.items():
        core.where = where
        core.halt(
            "hang", f"no SetFlag raises {PIPES[source]}_{PIPES[target]} {number} for this wait"
        )


def finish(core: Core) -> None:
    """What a kernel leaves behind harms the next one."""
    report_early_waits(core)
    for (source, target, number), raised in core.flags.items():
        message = f"no WaitFlag lowers {PIPES[source]}_{PIPES[target]} {number} before the end"
        for _, where in raised:
            core.shared.findings.add("misuse", where, message)
    if core.atomic:
        core.shared.findings.add("misuse", core.atomic[2], "no SetAtomicNone ends this atomic mode")


def _flag(core: Core, name: str, event: str, event_id: int) -> tuple[int, int, int] | None:
    source, target = pipes_of(event)
    if not 0 <= event_id < EVENT_IDS:
        core.halt("misuse", f"{name} takes an id from 0 to {EVENT_IDS - 1}, not {event_id}")
    if {source, target} == {M, MTE3}:
        core.halt("misuse", f"there is no event {event}")
    return (source, target, int(event_id)) if core.has(name, source, target) else None


def data_cache_clean_and_invalid(x: KernelTensor, entire: bool = False) -> None:
    """Publish what `set_value` has written to the cache line of `x`, or to all lines."""
    core = current()
    for memory in core.shared.global_memories if entire else [x.allocation.memory]:
        lines = list(memory.cached) if entire else [x.address - x.address % CACHE_LINE]
        for line in lines:
            if memory.cached.get(line, (None,))[0] is core.id:
                del memory.cached[line]


def init_soc_state() -> None:
    """Reset the mask and the atomic mode."""
    core = current()
    core.mask, core.counts_lanes, core.atomic = ALL_LANES, False, None


def get_block_idx() -> int:
    """This core's number among those of its kind."""
    return current().id.number


def get_block_num() -> int:
    """The `blocks` of the launch."""
    return current().shared.blocks


def get_sub_block_idx() -> int:
    """Which of its block's vector cores this is."""
    return current().id.sub


def is_aic() -> bool:
    """Whether this is a cube core, and not a vector core."""
    return current().id.kind == "cube"

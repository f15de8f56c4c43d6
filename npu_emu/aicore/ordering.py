"""What orders the pipes of one core: vector clocks, flags and barriers."""

from collections.abc import Mapping, Sequence
from typing import Any

PIPES = "S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX"
S, V, M, MTE1, MTE2, MTE3, FIX = range(len(PIPES))
PIPES_OF = {"vector": (S, V, MTE2, MTE3), "cube": (S, M, MTE1, MTE2, MTE3, FIX)}

Ticks = Sequence[int]
"""For each pipe, how many of its instructions are known to be done."""


class Signal:
    """That the instructions in `ticks` are done, and those of other cores in `remote`.

    The timeline gives it its `cycle`.
    """

    __slots__ = "cycle", "remote", "ticks"

    def __init__(self, ticks: Ticks, remote: Mapping[Any, Ticks]) -> None:
        self.ticks, self.remote, self.cycle = ticks, remote, 0.0


class Clocks:
    """What each pipe of a core may rely on when its next instruction starts.

    A pipe does not even rely on its own earlier instructions, unless a barrier says so.
    """

    def __init__(self) -> None:
        self.issued = [0] * len(PIPES)
        self.known = [[0] * len(PIPES) for _ in PIPES]
        self.remote: Mapping[Any, Ticks] = {}

    def signal(self, pipe: int) -> Signal:
        """Once all that has been issued to `pipe` is done."""
        ticks = self.known[pipe].copy()
        ticks[pipe] = self.issued[pipe]
        return Signal(ticks, self.remote)

    def wait(self, pipe: int, signal: Signal) -> None:
        """What the scalar unit has waited for precedes all that it issues later."""
        for each in range(len(PIPES)) if pipe == S else (pipe,):
            self.known[each] = list(map(max, self.known[each], signal.ticks))

    def barrier(self, pipe: int) -> None:
        self.known[pipe][pipe] = self.issued[pipe]


def merged(*remotes: Mapping[Any, Ticks]) -> dict[Any, Ticks]:
    found: dict[Any, Ticks] = {}
    for remote in remotes:
        for core, ticks in remote.items():
            before = found.get(core, ticks)
            found[core] = ticks if before is ticks else tuple(map(max, before, ticks))
    return found

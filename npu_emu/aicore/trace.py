"""The record of a run: each instruction and each sync, in an order in which they can happen."""

from typing import NamedTuple

from npu_emu.aicore.findings import SourceLine
from npu_emu.aicore.memory import Memory
from npu_emu.aicore.ordering import Signal
from npu_emu.aicore.patterns import Pattern


class CoreId(NamedTuple):
    """`block` is the index of the launch, and `sub` tells the vector cores of one block apart."""

    kind: str
    number: int
    block: int
    sub: int

    def __str__(self) -> str:
        return f"{self.kind} core {self.number}"


class Load(NamedTuple):
    """A read of global memory, whose time depends on what all cores load."""

    memory: Memory
    pattern: Pattern


class Issued(NamedTuple):
    core: CoreId
    pipe: int
    name: str
    where: SourceLine
    cost: float | Load


class Raised(NamedTuple):
    core: CoreId
    pipe: int
    signal: Signal


class Awaited(NamedTuple):
    core: CoreId
    pipe: int
    signal: Signal


Trace = list[Issued | Raised | Awaited]

"""The bits of L0C by which Mmad and Fixpipe take turns without events."""

import numpy as np

from npu_emu.aicore.core import Core
from npu_emu.aicore.ordering import FIX, M
from npu_emu.aicore.patterns import FRACTAL, Pattern
from npu_emu.aicore.tensors import KernelTensor

_KEEP_BIT, _FLIP_BIT = 2, 3


def _units(c: KernelTensor, pattern: Pattern) -> list[int]:
    """The parts of 512 bytes that it touches, each of which has a bit."""
    firsts = (c.address + pattern.starts) // FRACTAL
    count = -(-pattern.run // FRACTAL)
    return np.unique(firsts[:, None] + np.arange(count)).tolist()


def await_units(core: Core, pipe: int, c: KernelTensor, pattern: Pattern, unit_flag: int) -> None:
    """With a unit flag, Mmad waits until each bit is 0, and Fixpipe until it is 1."""
    if unit_flag not in (0, _KEEP_BIT, _FLIP_BIT):
        core.halt("misuse", f"unitFlag is 0, {_KEEP_BIT} or {_FLIP_BIT}, not {unit_flag}")
    bits = core.registers.setdefault("unit_flags", {})
    flips = {bits.get(unit, (FIX, None)) for unit in (_units(c, pattern) if unit_flag else ())}
    for by, signal in flips:
        if by == pipe:
            other = "Fixpipe" if pipe == M else "Mmad"
            core.halt("hang", f"this call waits for L0C's unit flags, which no {other} has flipped")
        if signal:
            core.wait(pipe, signal)


def flip_units(core: Core, pipe: int, c: KernelTensor, pattern: Pattern, unit_flag: int) -> None:
    if unit_flag == _FLIP_BIT:
        core.registers["unit_flags"] |= dict.fromkeys(_units(c, pattern), (pipe, core.signal(pipe)))

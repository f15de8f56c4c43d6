"""The Ascend chips, under the names that ATC's --soc_version takes."""

from dataclasses import dataclass
from typing import Literal

from npu_emu.errors import unknown, warn

KIB = 1024
UB_BLOCK_BYTES = 32

Generation = Literal["310", "310P", "310B", "910", "910B"]


@dataclass(frozen=True)
class Chip:
    """A `Chip` describes the cores and buffers of one SoC. Buffer sizes are bytes for each core.

    Attributes:
        name: its --soc_version name.
        generation: selects the behaviour of operators that differ between chips. "910" is the
            first-generation 910, and "910B" stands for the 910B1 to B4 and the 910_93.
        ai_cores: the number of cores that run cube operators.
        vector_cores: the number of separate vector cores.
        ub: the size of the unified buffer, which holds the operands of vector operators.
        l1: the size of the buffer through which the operands of cube operators pass.
        l0c: the size of the cube's accumulator.
        l0a: the size of the buffer for the cube's left factor.
        l0b: the size of the buffer for the cube's right factor.
    """

    name: str
    generation: Generation
    ai_cores: int
    vector_cores: int
    ub: int
    l1: int
    l0c: int
    l0a: int = 64 * KIB
    l0b: int = 64 * KIB

    @property
    def wide_cube(self) -> bool:
        """Whether the cube multiplies fp32 and HF32, and the chip has bf16."""
        return self.generation in ("310B", "910B")

    @property
    def always_saturates(self) -> bool:
        return self.generation != "910B"


_TABLE: list[tuple[str, Generation, int, int, int, int, int]] = [
    # names, generation, AI cores, vector cores, and UB, L1 and L0C in KiB
    ("310", "310", 2, 0, 248, 1024, 256),
    ("310P1", "310P", 10, 8, 256, 1024, 256),
    ("310P3 310P5 310P7", "310P", 8, 7, 256, 1024, 256),
    ("310B1 310B2 310B3 310B4", "310B", 1, 1, 248, 1024, 128),
    ("910A 910ProA 910PremiumA", "910", 32, 0, 256, 1024, 256),
    ("910B 910ProB", "910", 30, 0, 256, 1024, 256),
    ("910B1 910B2 910B2C 910_9381 910_9382 910_9391 910_9392", "910B", 24, 48, 192, 512, 128),
    ("910B3 910B4 910B4-1 910_9362 910_9363 910_9372", "910B", 20, 40, 192, 512, 128),
]

CHIPS = {
    f"Ascend{name}": Chip(f"Ascend{name}", generation, ai, vector, ub * KIB, l1 * KIB, l0c * KIB)
    for names, generation, ai, vector, ub, l1, l0c in _TABLE
    for name in names.split()
}
DEFAULT_SOC = "Ascend910B1"


def find_chip(soc: str | Chip) -> Chip:
    """The chip of that name, in any letter case and with or without "Ascend"."""
    if isinstance(soc, Chip):
        return soc
    wanted = "ascend" + str(soc).strip().lower().removeprefix("ascend")
    chip = next((chip for name, chip in CHIPS.items() if name.lower() == wanted), None)
    if chip is None:
        raise unknown("chip", soc, CHIPS)
    if chip.name == "Ascend910B":
        warn(
            "Ascend910B with no digit is a first-generation 910; "
            'the chips known as "910B" are Ascend910B1 to Ascend910B4'
        )
    return chip

"""The Ascend chips, under the names that ATC's --soc_version takes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from npu_emu._base.arguments import as_integer
from npu_emu._base.frozen import set_fields
from npu_emu.errors import require_known, unknown, warn
from npu_emu.target.architectures import ARCHITECTURES, Architecture, Dtypes
from npu_emu.target.kernels import Kernels, kernels_of

KIB, MIB = 1 << 10, 1 << 20
UB_BLOCK_BYTES = 32
_L0 = 64 * KIB


@dataclass(frozen=True, init=False)
class Chip:
    """A `Chip` is all that is known of one SoC. Sizes are bytes, and a buffer's is for each core.

    A chip of your own may leave out the figures from `l0a` on, which are then those of the usual
    chip of its generation.

    Attributes:
        name: its --soc_version name.
        generation: "310", "310P", "310B", "910" or "910B", which decides how it computes. "910"
            is the first-generation 910, and "910B" stands for the 910B1 to B4 and the 910_93.
        ai_cores: the number of cores that run cube operators.
        vector_cores: the number of separate vector cores.
        ub: the size of the unified buffer, which holds the operands of vector operators.
        l1: the size of the buffer through which the operands of cube operators pass.
        l0c: the size of the cube's accumulator.
        l0a: the size of the buffer for the cube's left factor.
        l0b: the size of the buffer for the cube's right factor.
        l2: the size of the cache that all cores share.
        mhz: the cube's clock.
        l2_rate: the bytes a cycle that one cube reads from L2.
        memory_gbps: the gigabytes a second that all cores together get from global memory.
    """

    name: str
    generation: str
    ai_cores: int
    vector_cores: int
    ub: int
    l1: int
    l0c: int
    l0a: int
    l0b: int
    l2: int
    mhz: int
    l2_rate: int
    memory_gbps: int

    def __init__(
        self,
        name: str,
        generation: str,
        ai_cores: int,
        vector_cores: int,
        ub: int,
        l1: int,
        l0c: int,
        l0a: int | None = None,
        l0b: int | None = None,
        l2: int | None = None,
        mhz: int | None = None,
        l2_rate: int | None = None,
        memory_gbps: int | None = None,
    ) -> None:
        require_known("generation of chips", [str(generation)], ARCHITECTURES)
        set_fields(self, name=str(name), generation=str(generation))
        given = ai_cores, vector_cores, ub, l1, l0c, l0a, l0b, l2, mhz, l2_rate, memory_gbps
        for field, figure in zip(list(self.__dataclass_fields__)[2:], given, strict=True):
            if figure is None:
                figure = getattr(CHIPS[self.architecture.stand_in], field)
            least = int(field != "vector_cores")
            set_fields(self, **{field: as_integer(f"a chip's {field}", figure, least)})

    @property
    def architecture(self) -> Architecture:
        """What it shares with its generation: dtypes, overflow, kernels and ATC's rules."""
        return ARCHITECTURES[self.generation]

    @property
    def vector_units(self) -> int:
        """How many cores run vector operators. With few vector cores, the AI cores do."""
        return max(self.ai_cores, self.vector_cores)

    @property
    def memory_rate(self) -> float:
        """The bytes a cycle that all cores together get from global memory."""
        return 1000 * self.memory_gbps / self.mhz

    def microseconds(self, cycles: float) -> float:
        """Convert cycles of its clock to a time."""
        return float(cycles / self.mhz)

    def kernels(self, op_type: str) -> Kernels:
        """Look up the kernels of a device operator, on the AI Core and on the AI CPU."""
        return kernels_of(op_type, "910_93" if "910_93" in self.name else self.generation)

    def lacks(self, op_type: str) -> bool:
        """Say whether it has no kernel for a device operator, although another chip has."""
        return self.kernels(op_type).is_lacking

    def kernel_dtypes(self, op_type: str, unit: str) -> Dtypes:
        """Give the floats of an operator's fastest kernels. One that it lacks runs as on a 910B."""
        own, kernels = self.architecture, self.kernels(op_type)
        names = kernels_of(op_type, "910B").core if kernels.is_lacking else kernels.core
        listed = self.floats_among(kernels.ai_cpu if names == frozenset() else names)
        return listed or (own.cube_dtypes if unit == "cube" else own.vector_dtypes)

    def floats_among(self, names: Collection[str] | None) -> Dtypes:
        """Give those of its floats that have one of these names."""
        return frozenset(d for d in self.architecture.vector_dtypes if d.name in (names or ()))


# Sizes and clocks are those of the platform files of CANN 8.1, which lack the 910_9363. The rate of
# memory is what published kernels achieve; the 310 has none, and borrows that of the 310B1.
_TABLE: list[Any] = [
    # names, generation, AI cores, vector cores; UB, L1, L0C in KiB; L2 in MiB; MHz, L2 rate, GB/s
    ("310", "310", 2, 0, 248, 1024, 256, 8, 680, 128, 52),
    ("310P1", "310P", 10, 8, 256, 1024, 256, 16, 1060, 114, 187),
    ("310P3", "310P", 8, 7, 256, 1024, 256, 16, 1060, 114, 187),
    ("310P5", "310P", 8, 7, 256, 1024, 256, 16, 800, 114, 187),
    ("310P7", "310P", 8, 7, 256, 1024, 256, 16, 550, 114, 187),
    ("310B1 310B2 310B3", "310B", 1, 1, 248, 1024, 128, 4, 1224, 256, 52),
    ("310B4", "310B", 1, 1, 248, 1024, 128, 4, 500, 256, 4),
    ("910A", "910", 32, 0, 256, 1024, 256, 32, 1000, 110, 1024),
    ("910ProA", "910", 32, 0, 256, 1024, 256, 32, 1100, 110, 1024),
    ("910PremiumA", "910", 32, 0, 256, 1024, 256, 32, 1220, 110, 1024),
    ("910B", "910", 30, 0, 256, 1024, 256, 32, 900, 110, 864),
    ("910ProB", "910", 30, 0, 256, 1024, 256, 32, 1150, 110, 864),
    ("910B1 910_9391 910_9392", "910B", 24, 48, 192, 512, 128, 192, 1850, 110, 1400),
    ("910B2 910B2C 910_9381 910_9382", "910B", 24, 48, 192, 512, 128, 192, 1800, 110, 1400),
    ("910B3 910_9372", "910B", 20, 40, 192, 512, 128, 192, 1800, 110, 1400),
    ("910B4", "910B", 20, 40, 192, 512, 128, 96, 1500, 110, 700),
    ("910B4-1 910_9362 910_9363", "910B", 20, 40, 192, 512, 128, 168, 1500, 110, 1400),
]

CHIPS: dict[str, Chip] = {
    name: Chip(name, kind, ai, vector, ub * KIB, l1 * KIB, l0c * KIB, _L0, _L0, l2 * MIB, *rates)
    for names, kind, ai, vector, ub, l1, l0c, l2, *rates in _TABLE
    for name in map("Ascend{}".format, names.split())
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

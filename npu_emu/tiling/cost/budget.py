"""The cores and buffers that tiles must fit."""

from dataclasses import dataclass
from typing import Any

from npu_emu._base.arguments import as_integer
from npu_emu._base.frozen import set_fields
from npu_emu.compiler.graph.region import member_ops
from npu_emu.errors import require
from npu_emu.ops import Op
from npu_emu.target.chips import DEFAULT_SOC, Chip, find_chip


@dataclass(frozen=True, init=False)
class Budget:
    """A `Budget` names a chip, and says how a kernel uses its buffers.

    Args:
        soc: a --soc_version name, or a `Chip` that describes another.
        double_buffer: whether each tile in UB, L1, L0A and L0B has a second slot to load into.
        double_l0c: whether L0C has one too, so that a result leaves while the next is summed.
        scratch: how many more buffers of the size of its output tile a vector kernel needs. By
            default the operator's own working memory is counted instead.
        reserved: bytes of UB that are taken whatever the tile.
    """

    chip: Chip
    double_buffer: bool
    scratch: int | None
    reserved: int
    double_l0c: bool

    def __init__(
        self,
        soc: str | Chip = DEFAULT_SOC,
        *,
        double_buffer: bool = True,
        scratch: int | None = None,
        reserved: int = 0,
        double_l0c: bool = False,
    ) -> None:
        require(double_buffer in (True, False), "double_buffer is true or false")
        require(double_l0c in (True, False), "double_l0c is true or false")
        set_fields(
            self,
            chip=find_chip(soc),
            double_buffer=bool(double_buffer),
            scratch=None if scratch is None else as_integer("scratch", scratch, least=0),
            reserved=as_integer("reserved", reserved, least=0),
            double_l0c=bool(double_l0c),
        )

    def __str__(self) -> str:
        return f"{self.chip.name}, {'double' if self.double_buffer else 'single'} buffering"

    @property
    def slots(self) -> int:
        """How many tiles of each tensor a buffer holds at a time."""
        return 2 if self.double_buffer else 1

    @property
    def options(self) -> dict[str, Any]:
        """The constructor's arguments besides the chip."""
        return {name: value for name, value in vars(self).items() if name != "chip"}

    @property
    def capacity(self) -> dict[str, int]:
        """Bytes in each buffer of one core."""
        chip = self.chip
        return {"UB": chip.ub, "L1": chip.l1, "L0A": chip.l0a, "L0B": chip.l0b, "L0C": chip.l0c}

    def cores_for(self, op: Op) -> int:
        """Count the cores for `op`."""
        chip = self.chip
        uses_cube = any(member.unit == "cube" for member in member_ops(op))
        return chip.ai_cores if uses_cube else chip.vector_units


def as_budget(budget: Budget | Chip | str) -> Budget:
    return budget if isinstance(budget, Budget) else Budget(budget)

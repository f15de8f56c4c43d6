"""Which kernels each chip has, as CANN 8.1 lists them. Dtypes go by NumPy's names.

In kernels.tsv, a cell has the dtypes of the data input. `-` is no kernel, `?` one that decides in
code, and `=` repeats the cell to its left. What follows a `+` comes with CANN 9 or an add-on
package, or has been seen on a device. `mix` has each chip's list: white, gray or black.
`becomes` is the operator that a pass makes of one with no kernel, "nothing" if it needs none,
or "host" if it runs there.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Literal

from npu_emu.target.tables import read_table

Colour = Literal["white", "gray", "black"]
Engine = Literal["AI Core", "AI CPU", "none"]

_COLUMNS = "310", "310P", "310B", "910", "910B", "910_93"
_COLOURS: dict[str, Colour] = {"w": "white", "g": "gray", "b": "black"}
_INTEGERS = {
    f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
_FLOATS = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_NAMES = {**_FLOATS, **_INTEGERS, "bool": "bool"}

LISTED_DTYPES = frozenset(_NAMES.values())


@dataclass(frozen=True)
class Kernels:
    """One device operator on one chip.

    Attributes:
        core: the dtypes that the AI Core takes; None if the table does not say.
        ai_cpu: the same for the AI CPU.
        colour: its list in the mixed precision modes, if it is on one.
        is_lacking: whether nothing can run it here, although another chip has it.
    """

    core: frozenset[str] | None = None
    ai_cpu: frozenset[str] | None = frozenset()
    colour: Colour | None = None
    is_lacking: bool = False

    def engine(self, dtype: str) -> Engine | None:
        """Say what runs it on `dtype`; None if the table does not tell."""
        halves = {"float16", "float32"}  # The precision mode picks between these.
        if self.core is None:
            if dtype != "float64":
                return "AI Core" if dtype in halves else None
        elif dtype in self.core or (dtype in halves and halves & self.core):
            return "AI Core"
        if (
            self.ai_cpu is None
            or dtype in self.ai_cpu
            or (dtype in halves and halves & self.ai_cpu)
        ):
            return "AI CPU"
        return "none"


@cache
def kernels_of(device_op: str, column: str) -> Kernels:
    """Look up an operator. Of one that the table lacks, nothing is known."""
    if (row := _rows().get(device_op)) is None:
        return Kernels()
    cells = [_dtypes(row[name]) for name in _COLUMNS]
    at, ai_cpu = _COLUMNS.index(column), _dtypes(row["ai_cpu"])
    own = Kernels(cells[at], ai_cpu, _COLOURS.get(row["mix"][at]))
    if row["becomes"] == "nothing":
        return replace(own, core=LISTED_DTYPES)
    if row["becomes"] == "host":
        return replace(own, ai_cpu=None)
    if own.core != frozenset():
        return own
    if row["becomes"]:
        made = kernels_of(row["becomes"], column)
        return Kernels() if made.is_lacking else made
    if ai_cpu != frozenset():
        return own
    # Where no chip has a kernel, the operator may be newer than the table.
    is_elsewhere = any(cell != frozenset() for cell in cells)
    return replace(own, is_lacking=True) if is_elsewhere else Kernels()


@cache
def _rows() -> dict[str, dict[str, str]]:
    rows = {row["device_op"]: row for row in read_table("kernels.tsv")}
    for row in rows.values():
        for left, name in pairwise(_COLUMNS):
            row[name] = row[left] if row[name] == "=" else row[name]
    return rows


def _dtypes(cell: str) -> frozenset[str] | None:
    words = cell.replace("ints", " ".join(_INTEGERS)).split()
    return None if cell == "?" else frozenset(_NAMES[word] for word in words if word not in "+-")

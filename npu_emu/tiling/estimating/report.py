"""An estimated time, node by node."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from npu_emu._base.reporting.reports import Block, Report, Table
from npu_emu.target.chips import Chip
from npu_emu.tiling.timing.accuracy import Family, describe_error, median_error
from npu_emu.tiling.timing.result import describe_time

_ROWS_SHOWN = 30


@dataclass(frozen=True)
class Row:
    """One kernel that the device launches.

    Attributes:
        name: that of its first node in the lowered graph.
        op_type: the operator of that node.
        origins: the ONNX nodes that it computes.
        units: for each unit, the share of the time for which it works.
        bound_by: the unit that works longest, or "launch".
        mark: "conversion", "AI CPU" or "control flow"; empty for any other kernel.
        operations: the cube's multiplications and additions, and the vector unit's instructions.
        bytes_moved: what it reads from global memory and writes there.
    """

    name: str
    op_type: str
    origins: tuple[str, ...]
    microseconds: float
    units: Mapping[str, float]
    bound_by: str
    mark: str
    operations: float
    bytes_moved: float


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Report):
    """What `estimate` found. `rows` has the slowest first."""

    chip: Chip
    family: Family | None
    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()

    _kind = "estimate"

    @property
    def microseconds(self) -> float:
        return sum(row.microseconds for row in self.rows)

    @property
    def error(self) -> float | None:
        """The median relative error of such estimates; None if none was measured on this chip."""
        return median_error(self.family, self.chip)

    def _content(self) -> Mapping[str, Any]:
        total = {"soc": self.chip.name, "microseconds": self.microseconds, "error": self.error}
        notes = describe_error(self.family, self.chip), *self.notes
        return total | {"notes": notes, "rows": self.rows}

    def _blocks(self) -> Iterator[Block]:
        yield f"Estimated time on {self.chip.name}: {describe_time(self.microseconds)}."
        yield describe_error(self.family, self.chip)
        yield from self.notes
        shown, rest = self.rows[:_ROWS_SHOWN], self.rows[_ROWS_SHOWN:]
        columns = "node", "op", "estimated µs", "%", "bound by", "mark", "fused with"
        yield Table("", columns, list(map(self._cells, shown)))
        if rest:
            time = describe_time(sum(row.microseconds for row in rest))
            yield f"{len(rest):,} more take {time}; `rows` and the JSON report have all."
            yield self._by_type()

    def _cells(self, row: Row) -> list[Any]:
        others = [name for name in row.origins if name != row.name and not row.mark]
        fused = ", ".join(others[:2])
        if len(others) > 2:
            fused += f" and {len(others) - 2} more"
        time = round(row.microseconds, 1), self._percent(row.microseconds)
        return [row.name, row.op_type, *time, row.bound_by, row.mark, fused]

    def _by_type(self) -> Table:
        counts, times = Counter[str](), dict[str, float]()
        for row in self.rows:
            kind = row.mark or row.op_type
            counts[kind] += 1
            times[kind] = times.get(kind, 0) + row.microseconds
        rows = [
            (kind, counts[kind], round(time, 1), self._percent(time))
            for kind, time in sorted(times.items(), key=lambda item: -item[1])
        ]
        return Table("By kind", ("kind", "kernels", "estimated µs", "%"), rows)

    def _percent(self, microseconds: float) -> float:
        return round(100 * microseconds / (self.microseconds or 1), 1)

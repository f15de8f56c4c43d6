"""An estimated time, node by node."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from npu_emu._base.reporting.reports import Block, Report, Table
from npu_emu.target.chips import Chip
from npu_emu.tiling.timing.accuracy import Family, describe_error, median_error, range_of
from npu_emu.tiling.timing.result import describe_time, describe_trust

_KINDS_SHOWN, _KERNELS_SHOWN, _MEASURED_SHOWN = 6, 5, 10

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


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
        range: the least and the most microseconds to expect.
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
    range: tuple[float, float]


@dataclass(frozen=True)
class Measurement:
    """One kernel of a profile.

    Attributes:
        name, op_type: as the profile has them.
        microseconds: the median of its `runs`.
        node, estimate: the name and the time of its row; None if no node matches it.
        slow: whether it took longer than the range of its estimate allows.
        remark: what the profile shows that may explain a difference.
    """

    name: str
    op_type: str
    runs: int
    microseconds: float
    node: str | None
    estimate: float | None
    slow: bool
    remark: str

    @property
    def excess(self) -> float:
        """The microseconds by which it is over its estimate."""
        return self.microseconds - (self.microseconds if self.estimate is None else self.estimate)


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Report):
    """What `estimate` found. `rows` has the slowest first, and `profile` the most excessive."""

    chip: Chip
    family: Family | None
    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()
    profile: tuple[Measurement, ...] = ()

    _kind = "estimate"

    @property
    def microseconds(self) -> float:
        return _total(self.rows)

    @property
    def error(self) -> float | None:
        """The cross-validated median relative error of such estimates; None if it is unchecked."""
        return median_error(self.family, self.chip)

    @property
    def range(self) -> tuple[float, float]:
        """The least and the most microseconds to expect. It holds at least 8 times in 10."""
        return range_of(self.microseconds, self.family, self.chip)

    def _content(self) -> Mapping[str, Any]:
        total = {"soc": self.chip.name, "microseconds": self.microseconds, "range": self.range}
        notes = describe_error(self.family, self.chip), *self.notes
        lists = {"notes": notes, "rows": self.rows, "profile": self.profile}
        return total | {"error": self.error} | lists

    def _blocks(self) -> Iterator[Block]:
        if self.profile:
            yield from self._against_the_profile()
        yield f"Estimated time on {self.chip.name}: {describe_time(self.microseconds)}."
        yield describe_trust(self.microseconds, self.family, self.chip)
        yield from self.notes
        if not self.profile and (launched := [row for row in self.rows if row.microseconds]):
            if len(launched) > 1:
                yield self._by_kind(launched)
            yield from self._slowest(launched)

    def _by_kind(self, rows: Sequence[Row]) -> Table:
        kinds = grouped((row.mark or row.op_type, row) for row in rows)
        ranked = sorted(kinds.items(), key=lambda item: -_total(item[1]))
        if len(rest := ranked[_KINDS_SHOWN:]) > 1:
            ranked[_KINDS_SHOWN:] = [(f"{len(rest)} others", [r for _, own in rest for r in own])]
        cells = [(kind, len(own), *self._time_cells(own)) for kind, own in ranked]
        return Table("By kind", ("kind", "kernels", "estimated µs", "%"), cells)

    def _slowest(self, rows: Sequence[Row]) -> Iterator[Block]:
        """Kernels that do the same work, as those of repeated layers do, share a line."""
        layers = _folded(rows, lambda r: (r.op_type, r.mark, r.operations, r.microseconds))
        layers.sort(key=lambda own: -_total(own))
        cells = [
            (own[0].name, own[0].op_type, len(own), *self._time_cells(own), own[0].bound_by)
            for own in layers[:_KERNELS_SHOWN]
        ]
        marks = (own[0].mark for own in layers)
        columns = "node", "op", "alike", "estimated µs in all", "%", "bound by", "mark"
        yield Table("Slowest kernels", columns, [(*line, mark) for line, mark in zip(cells, marks)])
        if rest := [row for own in layers[_KERNELS_SHOWN:] for row in own]:
            time = describe_time(_total(rest))
            yield f"{len(rest):,} more take {time}; `rows` and the JSON report have all."

    def _time_cells(self, rows: Sequence[Row]) -> tuple[float, float]:
        return round(_total(rows), 1), round(100 * _total(rows) / self.microseconds, 1)

    def _against_the_profile(self) -> Iterator[Block]:
        matched = [each for each in self.profile if each.node is not None]
        slow = [each for each in matched if each.slow]
        count = f"{len(slow):,} of the {len(matched):,} measured kernels that match a node"
        if slow:
            lost = describe_time(sum(each.excess for each in slow))
            yield f"Slower than the range of the estimate: {count}, by {lost} in all."
            yield from _measured("Much slower than estimated", slow)
        else:
            yield f"Slower than the range of the estimate: {count}."
        yield from _measured(
            "The others, by their time", _longest(e for e in matched if not e.slow)
        )
        yield from _measured("With no node", _longest(e for e in self.profile if e.node is None))
        estimated = describe_time(sum(each.estimate or 0 for each in matched))
        yield f"The kernels that match took {describe_time(_total(matched))}, against {estimated}."
        seen = {each.node for each in matched}
        if absent := [row for row in self.rows if row.microseconds and row.name not in seen]:
            yield (
                f"Not in the profile: {len(absent):,} of the model's kernels, such as "
                f"{absent[0].name!r}. ATC may have fused or removed them."
            )


def grouped(pairs: Iterable[tuple[Key, Item]]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups


def _folded(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    return list(grouped((key(item), item) for item in items).values())


def _total(kernels: Iterable[Row | Measurement]) -> float:
    return sum(kernel.microseconds for kernel in kernels)


def _longest(kernels: Iterable[Measurement]) -> list[Measurement]:
    return sorted(kernels, key=lambda kernel: -kernel.microseconds)


def _measured(title: str, kernels: Sequence[Measurement]) -> Iterator[Block]:
    """Equal layers share a line, under the name and the times of the first."""

    def cells(first: Measurement, *others: Measurement) -> tuple[Any, ...]:
        ratio = round(first.microseconds / first.estimate, 1) if first.estimate else None
        estimate = None if first.estimate is None else round(first.estimate, 1)
        times = round(first.microseconds, 1), estimate, ratio
        return first.node, first.name, first.op_type, 1 + len(others), *times, first.remark

    layers = _folded(kernels, lambda k: (k.op_type, k.remark, k.estimate or k.name))
    columns = "node", "kernel", "op", "alike", "measured µs", "estimated µs", "ratio", "remark"
    if kernels:
        yield Table(title, columns, [cells(*own) for own in layers[:_MEASURED_SHOWN]])
    if rest := sum(map(len, layers[_MEASURED_SHOWN:])):
        yield f"And {rest:,} more; `profile` and the JSON report have all."

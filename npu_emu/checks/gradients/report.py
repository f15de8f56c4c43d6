"""What a gradient check found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from npu_emu._base.reporting.reports import Block, Report, Table, Verdict
from npu_emu.checks.judging.rules import Figure, broken, closest_call

Status = Literal["ok", "wrong", "undecided", "no gradient"]

_MOST_ROWS = 60


@dataclass(frozen=True)
class Fault:
    """The worst element that the search met: where it lies, what the backward gives for it
    (`actual`), and what the differences of the forward give (`expected`)."""

    index: tuple[int, ...]
    device_index: tuple[int, ...]
    actual: float
    expected: float
    cause: str | None


@dataclass(frozen=True)
class InputResult:
    """The verdict on one input. `node` is empty except in a model.

    If every element was judged, it has `rules` and the relative Euclidean `distance` that `compare`
    gives too. Otherwise it has the `rtol` of the search.
    """

    node: str
    input: str
    tensor: str
    status: Status
    rtol: float | None = None
    fault: Fault | None = None
    rules: Sequence[Figure] = ()
    distance: float | None = None

    @property
    def label(self) -> str:
        return f"input {self.input!r}" + f" of {self.node!r}" * bool(self.node)


@dataclass(frozen=True, repr=False)
class GradientReport(Report):
    """The result of `check_gradients`.

    Attributes:
        results: one for each input, or for each input of each node.
        set_aside: how many points were left out as kinks.
    """

    subject: str
    results: Sequence[InputResult]
    set_aside: int
    notes: Sequence[str]
    standard: str | None = None

    _kind = "gradient_check"

    @property
    def failures(self) -> list[InputResult]:
        return [result for result in self.results if result.status == "wrong"]

    @property
    def ok(self) -> bool:
        """Whether something was checked, and nothing is wrong."""
        return not self.failures and any(result.status == "ok" for result in self.results)

    def _blocks(self) -> Iterator[Block]:
        yield self.subject
        rows = self.results
        if len(rows) > _MOST_ROWS:
            rows = [result for result in rows if result.status in ("wrong", "undecided")]
        first = 0 if any(result.node for result in self.results) else 1
        cells = [(r.node, r.input, r.tensor, _bound(r), r.distance, r.status)[first:] for r in rows]
        if cells:
            yield Table(
                "", ("node", "input", "tensor", "bound", "distance", "result")[first:], cells
            )
        if self.set_aside:
            yield f"Points set aside as kinks, where there is no derivative: {self.set_aside:,}."
        yield from self.notes
        for result in self.failures:
            verdict = f"fails standard {self.standard}" if self.standard else "is wrong"
            yield Verdict(False, f"The gradient of {result.label} {verdict}.")
            if result.rules:
                yield f"Broken: {broken(result.rules)}."
            if fault := result.fault:
                yield (
                    f"Worst element: {[*fault.index]}, on the device {[*fault.device_index]}. "
                    f"The backward gives {fault.actual:.6g}, the differences {fault.expected:.6g}."
                )
                yield from [f"Likely cause: {fault.cause}."] * bool(fault.cause)
        if self.ok:
            passed = sum(result.status == "ok" for result in self.results)
            verdict = "agree with central differences"
            verdict = f"meet standard {self.standard}" if self.standard else verdict
            yield Verdict(True, f"Gradients {verdict} ({passed:,} checked).")
        elif not self.failures:
            yield Verdict(None, "Nothing could be checked: the forward is smooth nowhere here.")

    def _content(self) -> Mapping[str, Any]:
        return {"ok": self.ok, **vars(self)}


def _bound(result: InputResult) -> str | None:
    return closest_call(result.rules) or (result.rtol and f"rtol {result.rtol:g}") or None

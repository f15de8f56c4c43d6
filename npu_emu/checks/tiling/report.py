"""The outcome of a tiling check."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from npu_emu._base.reporting.reports import Block, Report, Table, Verdict
from npu_emu.checks.tiling.locating import Mismatch
from npu_emu.checks.tiling.nodes import NodeCheck
from npu_emu.tiling import Plan

_MISMATCHES_SHOWN = 8


@dataclass(frozen=True)
class OutputCheck:
    """One output of a model, after the whole of the tiled run."""

    name: str
    error: float
    allowed: float
    ok: bool
    note: str = ""


@dataclass(frozen=True, repr=False, eq=False)
class TilingReport(Report):
    """What `check_tiling` found.

    Attributes:
        outputs: those of the tiled run: a model's by name, or an operator's Tensors in a tuple.
        nodes: each node of the plan, checked on the inputs that it has in the whole run.
        end_to_end: a model's outputs, against those of the whole run.
    """

    plan: Plan
    outputs: Any
    nodes: tuple[NodeCheck, ...]
    end_to_end: tuple[OutputCheck, ...]

    _kind = "tiling_report"

    @property
    def ok(self) -> bool:
        """Whether tiled equals whole and the tiles fit, if the plan says that they must."""
        return self._is_equal and self.plan.ok

    @property
    def _is_equal(self) -> bool:
        return not self.mismatches and all(output.ok for output in self.end_to_end)

    @property
    def mismatches(self) -> tuple[Mismatch, ...]:
        """In the order of the nodes."""
        return tuple(mismatch for node in self.nodes for mismatch in node.mismatches)

    def _content(self) -> Mapping[str, Any]:
        checks = {"ok": self.ok, "nodes": self.nodes, "end_to_end": self.end_to_end}
        return checks | {"misfits": self.plan.misfits, "plan": self.plan.to_dict()}

    def _blocks(self) -> Iterator[Block]:
        rows = [
            (c.name, c.op_type, c.cut, c.rule, c.error, c.allowed, _result(c), plan.remarks())
            for c, plan in zip(self.nodes, self.plan.nodes)
        ]
        yield Table("", ("node", "op", "cut", "bound", "error", "allowed", "result", "notes"), rows)
        if self.end_to_end:
            ends = [(o.name, o.error, o.allowed, _result(o), o.note) for o in self.end_to_end]
            yield Table("End to end", ("output", "error", "allowed", "result", "notes"), ends)
        yield from (note for node in self.nodes for note in node.notes)
        yield from map(str, self.mismatches[:_MISMATCHES_SHOWN])
        yield self.plan.describe_fit()
        yield self._verdict()

    def _verdict(self) -> Verdict:
        summary, bad = self.plan.summary(), [node for node in self.nodes if not node.ok]
        if bad:
            return Verdict(
                False, f"FAILED at {len(bad)} node(s), first {bad[0].name!r}. {summary}."
            )
        if not self._is_equal:
            return Verdict(False, f"FAILED end to end, although each node passes. {summary}.")
        if not self.ok:
            return Verdict(False, f"FAILED: tiled equals whole, but does not fit. {summary}.")
        if not any(node.rule for node in self.nodes):
            return Verdict(None, "Nothing was cut, so there was nothing to check; see the notes.")
        return Verdict(True, f"Tiled equals whole. {summary}.")


def _result(check: NodeCheck | OutputCheck) -> str:
    return "" if check.error is None else "ok" if check.ok else "WRONG"

"""The result of a comparison."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from npu_emu._base.arguments import as_path
from npu_emu._base.reporting.page import folded_table, html_page
from npu_emu._base.reporting.reports import Block, Report, Table, Verdict, blocks_as_html
from npu_emu._base.storage import PathLike, write_file
from npu_emu.checks.accuracy.int8.findings import Int8Findings
from npu_emu.checks.accuracy.judge.verdict import OutputVerdict
from npu_emu.checks.accuracy.locating import FEW_NODES
from npu_emu.checks.accuracy.nodes.device import DeviceTensor
from npu_emu.checks.accuracy.nodes.probe import Effect, LostWeight
from npu_emu.checks.accuracy.nodes.ranges import ValueRange
from npu_emu.checks.accuracy.nodes.survivors import Survivors
from npu_emu.checks.accuracy.readings import OpenReading
from npu_emu.checks.accuracy.reporting.charts import error_chart, range_chart
from npu_emu.checks.accuracy.tally import distance_of
from npu_emu.checks.accuracy.task import Score
from npu_emu.checks.data.datasets import Unusable
from npu_emu.checks.metrics import COLUMNS, Metrics

Outcome = Literal["pass", "fail", "inconclusive"]

_KEEP = "Next: --suggest_keep_dtype FILE, or suggest_keep_dtype(), finds nodes to keep."
_ADAPT = "Next: no keep_dtype list cures that on this chip; `npu-emu adapt` tries other cures."
_SHOWN_ROWS, _PAGE_ROWS = 6, 10
_BRIEF = (
    "node",
    "op_type",
    "own_error",
    COLUMNS[1],
    "overflowed",
    "became_nan",
    "flushed",
    "headroom",
)
_HEADINGS = (
    "node",
    "type",
    "own error",
    "error so far",
    "overflowed",
    "NaN",
    "flushed",
    "headroom",
)
_PAGE_COLUMNS = (
    *_BRIEF,
    "peak",
    "typical",
    "tensor",
    "output",
    "lost_weights",
    COLUMNS[0],
    *COLUMNS[2:],
)


@dataclass(frozen=True)
class NodeRow:
    """One output of an ONNX node. `metrics` is the error so far, and `effect` the node's own.

    `values` is the range that it has in the reference.
    """

    node: str
    output: int
    op_type: str
    tensor: str
    metrics: Metrics | None
    effect: Effect
    values: ValueRange


@dataclass(frozen=True)
class Fusion:
    """The pass `name` has fused these ONNX nodes, or would have but for an `obstacle`."""

    name: str
    nodes: Sequence[str]
    obstacle: str


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """What `compare` found. `to_dict` and `save` give all of it.

    Attributes:
        verdict: "pass", "fail" or "inconclusive".
        stretch: if the outputs do not pass, the nodes from `first_bad` to where its values would be
            back in range.
        worst_sample: the name of the sample that is furthest from passing.
        unusable: the samples that could not be read or run.
        doubts: each reason that bars a pass though nothing need have failed.
        searched: whether a search for nodes to keep has followed.
        search_stopped: whether time or an interrupt ended that search early.
        random_inputs: whether the inputs were made up, so that it cannot pass.
        scores: the means of `metric` for both runs.
        accept: the least of those that passes, if they decide.
        open_readings: the facts about the device that the verdict depends on, and that are open.
        can_keep: whether the nodes that the chip can keep are enough for the worst sample.
        int8: for a deploy model, its `layers` with their `own_error` and `clipped`, and the names
            to `leave_in_float`.
    """

    numerics: str
    verdict: Outcome
    stretch: list[str]
    outputs: list[OutputVerdict]
    expected: list[OutputVerdict]
    nodes: list[NodeRow]
    weights: list[LostWeight]
    survivors: list[Survivors]
    device: list[DeviceTensor]
    unmatched_dumps: list[str]
    dump_errors: list[str]
    not_modelled: list[str]
    keep_dtype: list[str] | None = None
    notes: Sequence[str] = ()
    samples: int = 1
    worst_sample: str | None = None
    unusable: Sequence[Unusable] = ()
    doubts: Sequence[str] = ()
    scores: Sequence[Score] = ()
    searched: bool = False
    fusions: Sequence[Fusion] = ()
    int8: Int8Findings | None = None
    search_stopped: bool = False
    random_inputs: bool = False
    accept: float | None = None
    open_readings: Sequence[OpenReading] = ()
    can_keep: bool = False

    _kind = "comparison"

    @property
    def ok(self) -> bool:
        return self.verdict == "pass"

    @property
    def first_bad(self) -> str | None:
        """The node that causes the outputs to fail."""
        return self.stretch[0] if self.stretch else None

    def save(self, path: PathLike) -> None:
        """Write it as one HTML page, as a CSV table of the nodes, or else as JSON, by suffix."""
        suffix = as_path("path", path).suffix.lower()
        if suffix in (".csv", ".html"):
            write_file(path, self._csv() if suffix == ".csv" else self._page())
        else:
            super().save(path)

    def _csv(self) -> str:
        table = _table("", self.nodes)
        if self.random_inputs:
            table = Table("", [*table.columns, "inputs"], [[*row, "random"] for row in table.rows])
        return table.as_csv()

    def _page(self) -> str:
        rows = [_record(row) for row in self.nodes]
        errors = [(r["node"], r[COLUMNS[1]], r["own_error"]) for r in rows]
        ranges = [(r["node"], r["typical"], r["peak"]) for r in rows]
        parts = [blocks_as_html(self._lead())]
        parts += [error_chart(errors, self.first_bad), range_chart(ranges, self.first_bad)]
        for blocks, is_open in (self._findings(_PAGE_ROWS), True), (self._details(None), False):
            parts += [
                folded_table(b, is_open=is_open) if isinstance(b, Table) else blocks_as_html([b])
                for b in blocks
            ]
        return html_page("npu-emu compare", parts)

    def _content(self) -> Mapping[str, Any]:
        content: dict[str, Any] = {"ok": self.ok, "first_bad": self.first_bad}
        for field in fields(self):
            value = getattr(self, field.name)
            is_rows = isinstance(value, list) and value and not isinstance(value[0], str)
            content[field.name] = list(map(_record, value)) if is_rows else value
        return content

    def _blocks(self) -> Iterator[Block]:
        yield from self._lead()
        yield from self._findings(_SHOWN_ROWS)
        yield from self._details(_SHOWN_ROWS)

    def _lead(self) -> Iterator[Block]:
        """The verdict, its cause and the next step."""
        yield self._verdict()
        yield from self._cause()
        yield from self._advice()

    def _findings(self, most: int) -> Iterator[Block]:
        if self.scores:
            yield _table("Metrics, as means over the samples", self.scores)
        if self.unusable:
            yield _table("Samples that cannot be used", self.unusable, most, ("name", "cause"))
        worst_first = ", worst first" if self.samples > 1 else ""
        truth = "the float model" if self.int8 and self.int8.measured else "the reference"
        yield _judgements(f"Outputs against {truth}{worst_first}", self.outputs, most)
        if self.expected:
            yield _judgements("Outputs against the expected ones", self.expected, most)
        yield from self.int8.blocks(most) if self.int8 else ()
        if self.nodes:
            yield self._worst_nodes(most)

    def _details(self, most: int | None) -> Iterator[Block]:
        """With no `most`, every row of everything."""
        if not most:
            yield _table(f"All {len(self.nodes):,} node outputs", self.nodes, None, _PAGE_COLUMNS)
            yield _table("Every output on every sample", [*self.outputs, *self.expected])
            yield from self.int8.blocks(None) if self.int8 else ()
        weights = sorted(self.weights, key=lambda w: (-w.clipped, -w.flushed / w.size))
        # A large weight always has a few values that are too small for fp16.
        telling = [w for w in weights if w.clipped or w.flushed * 20 > w.size or not most]
        if telling:
            yield _table("Weights that were clipped or flushed to zero", telling, most)
        if self.survivors:
            changed_first = sorted(self.survivors, key=lambda s: s.emulated == s.reference)
            yield _table("Candidates that survive each selection", changed_first, most)
        if missed := [fusion for fusion in self.fusions if fusion.obstacle]:
            rows = [(fusion.name, fusion.nodes[0], fusion.obstacle) for fusion in missed]
            title = _counted("Fusions that just fail to match", rows, most)
            yield Table(title, ("pass", "from node", "why"), rows[:most])
        yield from self._device_blocks(most)
        if most and max(len(self.nodes), len(self.outputs)) > most:
            yield '--html FILE, or save("report.html"), has the charts and every row.'
        yield f"Not modelled: {'; '.join(self.not_modelled)}."

    def _summary(self, most: int) -> list[Block]:
        return [self._verdict(), *self._cause(), self._worst_nodes(most)]

    def _verdict(self) -> Verdict:
        return Verdict(None if self.verdict == "inconclusive" else self.ok, self._headline())

    def _headline(self) -> str:
        failing = self.outputs if self.verdict == "fail" else []
        if self.verdict == "inconclusive":
            return f"INCONCLUSIVE: {self.doubts[0]}{'' if self.doubts[0].endswith('?') else '.'}"
        if by_metric := self._by_metric():
            return by_metric
        if own := self.int8 and self.int8.headline(self.numerics, self.ok, failing, self.samples):
            return own
        if self.first_bad and any(judgement.fails for judgement in self.outputs):
            return f"FAIL: node {self.first_bad!r} breaks the outputs on {self.numerics}."
        if self.ok:
            samples = f" on {self.samples:,} samples" if self.samples > 1 else ""
            return f"PASS: the outputs on {self.numerics} agree with the reference{samples}."
        other = "the device" if any(t.is_suspect for t in self.device) else "the reference"
        if any(judgement.fails for judgement in self.expected):
            other = "your expected outputs"
        return f"FAIL: the emulation of {self.numerics} differs from {other}."

    def _by_metric(self) -> str | None:
        if self.accept is None or not self.scores or any(each.fails for each in self.outputs):
            return None
        score = min(self.scores, key=lambda each: (each.emulated >= self.accept, each.emulated))  # type: ignore[operator]
        mean = f"{score.metric} is {score.emulated:.5g} on {self.numerics}"
        if self.ok:
            return f"PASS: {mean}, over {self.samples:,} sample(s); {self.accept:g} is accepted."
        if score.emulated >= self.accept:
            return None
        if not score.reference >= self.accept:
            own = f"the reference's {score.reference:.5g}"
            return f"FAIL: {mean}, and {own} is below {self.accept:g} too."
        culprit = f", by node {self.first_bad!r}" if self.first_bad else ""
        return f"FAIL: {mean}, below {self.accept:g}{culprit}."

    def _cause(self) -> Iterator[str]:
        fusions = [f for f in self.fusions if self.first_bad in f.nodes and not f.obstacle]
        names = {self.first_bad, *(name for fusion in fusions for name in fusion.nodes)}
        if culprit := next((row for row in self.nodes if row.node in names), None):
            what = f"node, fused by {fusions[0].name}" if fusions else culprit.op_type
            what = f"this {what}" if self.verdict == "fail" else f"node {self.first_bad!r}"
            yield f"In {what}, {_what_it_loses(culprit)}."
            if len(self.stretch) > FEW_NODES and not culprit.effect.overflowed:
                yield (
                    f"It is not alone: the error builds up over the {len(self.stretch):,} nodes "
                    f"from there to {self.stretch[-1]!r}."
                )
        if self.first_bad and (failing := [j for j in self.outputs if j.fails]):
            worst = max(failing, key=lambda j: (j.sample_name == self.worst_sample, j.severity))
            yield f"Output {worst.output!r} fails: {worst.remark}."
            if self.samples > 1:
                count = len({judgement.sample for judgement in failing})
                yield f"{count:,} of {self.samples:,} samples fail; the worst, {self.worst_sample}."

    def _advice(self) -> Iterator[str]:
        if self.first_bad and not (self.searched or self.int8 or self.random_inputs):
            yield _KEEP if self.can_keep else _ADAPT
        yield from self.notes
        if not self.first_bad and any(judgement.fails for judgement in self.expected):
            yield "Precision is not the cause: check the inputs, preprocessing and export."
        shown = 1 if self.verdict == "inconclusive" else 0
        yield from (f"Also in doubt: {doubt}." for doubt in self.doubts[shown:_SHOWN_ROWS])
        if self.ok and (count := len({row.node for row in self.nodes if row.effect.overflowed})):
            yield f"Values overflow in {count:,} of the nodes, but that does not reach the outputs."
        excused = {j.output: j for j in reversed(self.outputs) if j.excuse and self.ok}
        for output, judgement in list(excused.items())[:_SHOWN_ROWS]:
            yield f"Output {output!r}: {judgement.remark}. That passes: {judgement.excuse}."

    def _worst_nodes(self, most: int) -> Table:
        def harm(row: NodeRow) -> tuple[bool, bool, float]:
            effect = row.effect
            return (
                row.node == self.first_bad,
                effect.overflowed + effect.became_nan > 0,
                effect.own_error,
            )

        alike: dict[tuple[str, ...], list[NodeRow]] = {}
        for row in sorted(self.nodes, key=harm, reverse=True):
            role = re.sub(r"\d+", "", row.node), row.op_type, row.tensor, str(row.output)
            alike.setdefault(role, []).append(row)
        others = {id(rows[0]): len(rows) - 1 for rows in list(alike.values())[:most]}
        shown = [
            [
                row.node + f" (+{others[id(row)]})" * bool(others[id(row)]),
                *map(_record(row).get, _BRIEF[1:]),
            ]
            for row in self.nodes
            if id(row) in others
        ]
        title = (
            f"The {len(shown)} nodes of {len(self.nodes):,} that lose most, in the model's order"
        )
        return Table(
            title + " (+N: repeats that lose less)" * any(others.values()), _HEADINGS, shown
        )

    def _device_blocks(self, most: int | None) -> Iterator[Block]:
        if self.device:
            tensors = sorted(self.device, key=lambda t: t.metrics.agree) if most else self.device
            brief = ("node", "output", *COLUMNS[:2], "emulation_agrees")
            yield _table("The device against the emulation", tensors, most, brief if most else ())
        if suspect := next((tensor for tensor in self.device if tensor.is_suspect), None):
            yield (
                f"The device first differs at node {suspect.node!r}, where the emulation agrees "
                "with the reference: the compiler or the kernel is the suspect."
            )
        if self.unmatched_dumps:
            rows = [[name] for name in self.unmatched_dumps]
            yield Table(_counted("Unmatched dumps", rows, most), ["file"], rows[:most])
        yield from (f"error: {error}" for error in self.dump_errors)


def _what_it_loses(row: NodeRow) -> str:
    effect = row.effect
    if effect.overflowed:
        excess = f", by up to {1 / effect.headroom:.3g} times" if effect.headroom < 1 else ""
        return f"{effect.overflowed:,} values overflow{excess}"
    if effect.became_nan:
        return f"{effect.became_nan:,} values become NaN"
    if effect.lost_weights or effect.flushed:
        what = "weights are clipped or" if effect.lost_weights else "values are"
        return f"{effect.lost_weights or effect.flushed:,} {what} flushed to zero"
    digits, most = ("bf16 has two", 256) if "bfloat16" in row.tensor else ("fp16 has three", 2048)
    return (
        f"rounding adds an error of {effect.own_error:.2g}, in digits that the outputs need "
        f"({digits}, and holds whole numbers only up to {most})"
    )


def _record(row: Any) -> dict[str, Any]:
    """A row as flat data, with its metrics under msprobe's names."""
    record: dict[str, Any] = {}
    for key, value in vars(row).items():
        if key == "metrics":
            record |= value.by_column() if value else dict.fromkeys(COLUMNS)
        else:
            record |= vars(value) if key in ("effect", "values") else {key: value}
    return record | ({"ok": row.ok} if isinstance(row, OutputVerdict) else {})


def _counted(title: str, rows: Sequence[Any], most: int | None) -> str:
    return f"{title} ({most} of {len(rows):,})" if most and len(rows) > most else title


def _table(
    title: str, rows: Sequence[Any], most: int | None = None, keys: Sequence[str] = ()
) -> Table:
    records = [_record(row) for row in rows[:most]]
    keys = keys or [*(records[0] if records else ["node"])]
    return Table(_counted(title, rows, most), keys, [[r[key] for key in keys] for r in records])


def _judgements(title: str, rows: Sequence[OutputVerdict], most: int) -> Table:
    keys = ["output", "ok", *COLUMNS[:2]]
    if any(row.sample for row in rows):
        keys.insert(0, "sample_name")
    if any(row.remark for row in rows):
        keys.append("remark")
    worst_first = sorted(rows, key=lambda row: (row.ok, -row.severity, -distance_of([row])))
    return _table(title, worst_first, most, keys)

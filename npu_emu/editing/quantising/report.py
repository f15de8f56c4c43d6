"""The outcome of `quantise`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from npu_emu._base.reporting.reports import Block, Command, Report, Table, Verdict
from npu_emu._base.storage import shell_word
from npu_emu.checks.data.records import Record
from npu_emu.editing.quantising.gains import Cost

_SHOWN_ROWS = 10


@dataclass(frozen=True, repr=False)
class Quantisation(Report):
    """What `quantise` wrote.

    Attributes:
        output, record_file: the deploy model, and its scales in AMCT's format.
        layers: the record of each int8 layer by its name: `scale_d`, `offset_d` and `scale_w`.
        float_layers: why each other layer stays in float.
        samples: how many it was calibrated on, or checked on against its QDQ model.
        ok: whether it meets `accept`, if that was given.
        fp16, int8: the `weight_bytes`, `microseconds` and `scores` of the float model and of this.
        slower_layers: those whose estimated time is longer in int8, for `skip=`.
    """

    output: Path
    record_file: Path
    layers: Mapping[str, Record]
    float_layers: Mapping[str, str]
    samples: int
    notes: Sequence[str] = ()
    atc_command: str = ""
    ok: bool = True
    accept: float | None = None
    fp16: Cost | None = None
    int8: Cost | None = None
    slower_layers: Sequence[str] = ()

    _kind = "quantisation"

    def _content(self) -> Mapping[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _blocks(self) -> Iterator[Block]:
        total = len(self.layers) + len(self.float_layers)
        if self.accept is not None and self.int8:
            held_out = f"{self.accept:g} on {self.int8.scores[0].samples:,} held-out sample(s)"
            verdict = "PASS: it reaches" if self.ok else "FAIL: it falls short of"
            yield Verdict(self.ok, f"{verdict} {held_out}.")
        yield f"Wrote {self.output}, with {len(self.layers):,} of {total:,} layers in int8."
        yield f"Their scales are in {self.record_file}."
        yield from self.notes
        yield from self._gains()
        if self.float_layers:
            rows = list(self.float_layers.items())
            some = f" ({_SHOWN_ROWS} of {len(rows):,})" if rows[_SHOWN_ROWS:] else ""
            yield Table(
                f"Layers that stay in float{some}", ("layer", "because"), rows[:_SHOWN_ROWS]
            )
        yield "Next: `compare` with --float_model (float_model=) measures what int8 loses."
        yield from ("Once `check` passes it, convert it with:", Command(self.atc_command))

    def _gains(self) -> Iterator[Block]:
        if not (self.fp16 and self.int8):
            return
        costs = self.fp16, self.int8
        rows: list[Sequence[Any]] = [
            (a.metric, f"{a.emulated:.6g}", f"{b.emulated:.6g}")
            for a, b in zip(self.fp16.scores, self.int8.scores)
        ]
        rows.append(("bytes of weights", *(f"{cost.weight_bytes:,}" for cost in costs)))
        if all(cost.microseconds for cost in costs):
            rows.append(("estimated µs, unchecked", *(f"{c.microseconds:,.0f}" for c in costs)))
        yield Table("What int8 buys", ("", "float", "int8"), rows)
        if len(self.slower_layers) == len(self.layers):
            yield "By the estimate, every one of these layers is slower in int8 than in float."
        elif slower := self.slower_layers:
            yield f"By the estimate, {len(slower):,} layer(s) only get slower. To skip them:"
            yield Command(" ".join(shell_word(f"--skip={name}") for name in slower))

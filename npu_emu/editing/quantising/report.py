"""The outcome of `quantise`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from npu_emu._base.reporting.reports import Block, Command, Report, Table
from npu_emu.checks.data.records import Record

_SHOWN_ROWS = 10


@dataclass(frozen=True, repr=False)
class Quantisation(Report):
    """What `quantise` wrote.

    Attributes:
        output, record_file: the deploy model, and its scales in AMCT's format.
        layers: the record of each int8 layer by its name: `scale_d`, `offset_d` and `scale_w`.
        float_layers: why each other layer stays in float.
        samples: how many it was calibrated on, or checked on against its QDQ model.
    """

    output: Path
    record_file: Path
    layers: Mapping[str, Record]
    float_layers: Mapping[str, str]
    samples: int
    notes: Sequence[str] = ()
    atc_command: str = ""

    _kind = "quantisation"

    def _content(self) -> Mapping[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _blocks(self) -> Iterator[Block]:
        total = len(self.layers) + len(self.float_layers)
        yield f"Wrote {self.output}, with {len(self.layers):,} of {total:,} layers in int8."
        yield f"Their scales are in {self.record_file}."
        yield from self.notes
        if self.float_layers:
            rows = list(self.float_layers.items())
            some = f" ({_SHOWN_ROWS} of {len(rows):,})" if rows[_SHOWN_ROWS:] else ""
            yield Table(
                f"Layers that stay in float{some}", ("layer", "because"), rows[:_SHOWN_ROWS]
            )
        yield "Next: `compare` with --float_model (float_model=) measures what int8 loses."
        yield from ("Once `check` passes it, convert it with:", Command(self.atc_command))

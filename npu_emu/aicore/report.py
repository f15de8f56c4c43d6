"""What a run of a kernel gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npu_emu._base.reporting.reports import Block, Report, Verdict
from npu_emu._base.storage import PathLike, write_json
from npu_emu.aicore.findings import KernelFinding
from npu_emu.aicore.timeline import Timeline

_SHOWN = 12


@dataclass(frozen=True, repr=False)
class KernelRun(Report):
    """The result of `aicore.run`.

    Attributes:
        arrays: the final content of each array or TensorDesc argument, in order. What nothing has
            written is NaN, or -1.
        findings: each has `kind`, `file`, `line` and `message`.
        is_complete: whether every core has reached its end.
        unwritten: for each of `arrays`, how many elements nothing has written.
    """

    arrays: list[np.ndarray]
    findings: list[KernelFinding]
    timeline: Timeline
    soc: str
    is_complete: bool
    unwritten: Sequence[int] = field(default=())

    _kind = "kernel_run"

    @property
    def ok(self) -> bool:
        """Whether nothing was found. It does not say that the results are right."""
        return not self.findings

    @property
    def microseconds(self) -> float:
        """The estimated time on the device, with the launch."""
        return self.timeline.microseconds

    @property
    def bound_by(self) -> str:
        """The pipe that works longest."""
        return self.timeline.bound_by

    def save_trace(self, path: PathLike) -> None:
        """Write the timeline of every core as a JSON file that Perfetto opens."""
        write_json(path, self.timeline.as_chrome_trace())

    def _content(self) -> Mapping[str, Any]:
        names = "ok", "soc", "is_complete", "findings", "microseconds", "bound_by", "unwritten"
        return {name: getattr(self, name) for name in names} | {"busy": self.timeline.busy}

    def _blocks(self) -> Iterator[Block]:
        count = len(self.timeline.instructions)
        if self.ok:
            yield Verdict(True, f"No finding in {count:,} instructions on {self.soc}.")
        else:
            stopped = "" if self.is_complete else ", and the last one has stopped the run"
            yield Verdict(False, f"{len(self.findings):,} finding(s) on {self.soc}{stopped}.")
        yield from map(str, self.findings[:_SHOWN])
        if self.findings[_SHOWN:]:
            yield f"{len(self.findings) - _SHOWN:,} more are in `findings`, and in --json FILE."
        if not self.is_complete:
            return
        for at, left in enumerate(self.unwritten):
            yield from [
                f"Nothing writes {left:,} of the {self.arrays[at].size:,} elements of array {at}."
            ] * bool(left)
        timeline, total = self.timeline, self.microseconds
        times = {
            **dict(sorted(timeline.busy.items(), key=lambda x: -x[1])),
            "launch": timeline.launch,
        }
        shares = ", ".join(f"{name} {time / total:.0%}" for name, time in times.items())
        yield f"Estimated time: {total:.3g} µs, bound by {self.bound_by}. Busy: {shares}."

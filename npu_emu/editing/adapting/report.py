"""The outcome of `adapt`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from npu_emu._base.reporting.reports import Block, Command, Report, Verdict
from npu_emu.checks.accuracy import Comparison
from npu_emu.editing.drafting.draft import Change, Uncured
from npu_emu.editing.drafting.proof import Proof
from npu_emu.frontend.precheck import ConversionReport
from npu_emu.frontend.precheck.findings import Finding, alike, describe_group

_NAMES_SHOWN = 2
_FIGURES = re.compile(r"-?\d[\d.e+-]*")


@dataclass(frozen=True, repr=False)
class Adaptation(Report):
    """What `adapt` did. Printing it shows a summary, and its JSON has everything.

    Attributes:
        output: the new model; None if it differs from the original, and so was not written.
        changes: every edit, in order.
        uncured: what still stands between the new model and a right result on the device.
        keep_dtype: the nodes to keep, which are the lines of `keep_dtype_file`.
        reasons: why each of those that you did not name is kept.
        proof: the new model against the original; None if the emulator cannot run the original.
        conversion: what `check_conversion` says of the new model.
        comparison: what `compare` says of it with `keep_dtype`, if it could be run.
    """

    output: Path | None
    changes: Sequence[Change]
    uncured: Sequence[Uncured]
    keep_dtype: list[str]
    reasons: Mapping[str, str]
    keep_dtype_file: Path | None
    proof: Proof | None
    conversion: ConversionReport
    comparison: Comparison | None
    atc_command: str
    notes: Sequence[str] = ()

    _kind = "adaptation"

    @property
    def ok(self) -> bool:
        """Whether the new file equals the old, has nothing uncured, and passes both checks."""
        parts = (self.proof, self.conversion, self.comparison)
        return not self.uncured and all(part is not None and part.ok for part in parts)

    def _content(self) -> Mapping[str, Any]:
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        reports = {
            name: part.to_dict() for name, part in content.items() if isinstance(part, Report)
        }
        return {"ok": self.ok, **content, **reports}

    def _blocks(self) -> Iterator[Block]:
        yield self._verdict()
        for title, entries in (("Not cured", self.uncured), ("Changes", self.changes)):
            if entries:
                yield from ("", f"{title} ({len(entries):,}):", *_grouped(entries))
        if self.output is None:
            return
        yield ""
        if self.proof:
            yield (
                f"proof: equal to the original on {self.proof.samples:,} sample(s); the largest "
                f"relative difference is {self.proof.difference:.2g}."
            )
        yield f"check: {self.conversion._verdict().text}"
        for group in alike(self._warnings()):
            yield f"  {describe_group(group)}"
        if self.comparison:
            yield f"compare: {self.comparison._headline()}"
        if self.keep_dtype:
            yield f"{self.keep_dtype_file} keeps {len(self.keep_dtype):,} node(s) in their dtype."
            yield from _grouped(Uncured(name, "", why) for name, why in self.reasons.items())
        if self.comparison and self.comparison.search_stopped:
            yield (
                "The search for nodes to keep was stopped before its end, so a longer one "
                "(--seconds) may find a better list."
            )
        yield from self.notes
        yield from ("", "Convert it with:" if self.ok else "Once that is cured:")
        yield Command(self.atc_command)

    def _warnings(self) -> list[Finding]:
        """List the warnings that are not already among the uncured findings."""
        warnings = (found for found in self.conversion.findings if found.severity == "warning")
        return [found for found in warnings if found.cause != "dropped_attribute"]

    def _verdict(self) -> Verdict:
        if self.output is None:
            return Verdict(False, "FAIL: the new model differs from the old, so none is written.")
        if self.ok and self._warnings():
            return Verdict(
                None, f"{self.output} has no known error, but see the warnings of check."
            )
        if self.ok:
            return Verdict(True, f"PASS: {self.output} is ready for {self.conversion.soc}.")
        if self.comparison and self.comparison.random_inputs:
            only_doubt = len(self.uncured) == 1 and self.comparison.verdict == "inconclusive"
            word = "INCONCLUSIVE" if only_doubt else "FAIL"
            text = f"{word}: {self.output} is written, but was tried only on random inputs."
            return Verdict(None if only_doubt else False, text)
        return Verdict(False, f"FAIL: {self.output} is written, but not all is cured.")


def _grouped(entries: Iterable[Change | Uncured]) -> Iterator[str]:
    """One line for the entries that differ only in their node and their figures."""
    groups = defaultdict(list)
    for entry in entries:
        groups[
            entry.op_type, (entry.node and _FIGURES.sub("", entry.message)) or entry.message
        ].append(entry)
    for (op_type, _), group in groups.items():
        names = ", ".join(repr(entry.node) for entry in group[:_NAMES_SHOWN] if entry.node)
        more = f" and {len(group) - _NAMES_SHOWN:,} more" if group[_NAMES_SHOWN:] else ""
        subject, message = f"{op_type} {names}{more}".strip(), group[0].message
        message += ", or the like" * any(entry.message != message for entry in group)
        yield f"  {subject}: {message}" if subject else f"  {message}"

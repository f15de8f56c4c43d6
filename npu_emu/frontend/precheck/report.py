"""The outcome of a conversion check."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, get_args

from npu_emu._base.reporting.reports import Block, Report, Verdict
from npu_emu.frontend.precheck.findings import Cause, Finding, Severity, alike, describe_group

_GROUPS_SHOWN = {"error": 8, "warning": 5, "note": 3}
_HEADINGS: dict[Cause, str] = {
    "flag": "the command",
    "opset": "the opset",
    "no_parser": "nodes with no parser",
    "refused_attribute": "attributes that a parser refuses",
    "graph": "the form of the graph",
    "unbound_shape": "unbound shapes",
    "no_kernel": "operators that the chip lacks",
    "dtype": "dtypes that the chip lacks",
    "dropped_attribute": "attributes that a parser silently drops",
    "manual_limit": "limits in the manual",
    "dynamic_shape": "dynamic shapes",
    "old_toolkit": "older toolkits",
    "ai_cpu": "nodes on the AI CPU",
    "unknown": "unknown",
}


@dataclass(frozen=True, repr=False)
class ConversionReport(Report):
    """What `check_conversion` found. Printing it shows a summary, and its JSON has everything.

    Attributes:
        soc: the name of the chip.
        findings: the errors, then the warnings, then the notes, each in groups by cause.
    """

    soc: str
    findings: tuple[Finding, ...]

    _kind = "conversion_report"

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(found.severity != "error" for found in self.findings)

    def _content(self) -> Mapping[str, Any]:
        return {"ok": self.ok, "soc": self.soc, "findings": self.findings}

    def _blocks(self) -> Iterator[Block]:
        yield self._verdict()
        errors = [found.adapt_cures for found in self.findings if found.severity == "error"]
        if any(errors):
            share = "all" if all(errors) else f"{sum(errors):,}"
            yield f"`npu-emu adapt` cures {share} of the errors."
        for (severity, cause), section in groupby(self.findings, lambda f: (f.severity, f.cause)):
            findings = list(section)
            yield ""
            yield f"{severity}: {_HEADINGS[cause]} ({len(findings):,})"
            groups = sorted(alike(findings), key=len, reverse=True)
            shown, hidden = groups[: _GROUPS_SHOWN[severity]], groups[_GROUPS_SHOWN[severity] :]
            for group, following in zip(shown, [*shown[1:], None]):
                yield f"  {describe_group(group)}"
                if following is None or _advice(following[0]) != _advice(group[0]):
                    yield f"    {_advice(group[0])}"
            if hidden:
                yield f"  {_summary(hidden)}"

    def _verdict(self) -> Verdict:
        counts = Counter(found.severity for found in self.findings)
        tally = ", ".join(f"{counts[severity]:,} {severity}(s)" for severity in get_args(Severity))
        if not self.ok:
            return Verdict(False, f"ATC would refuse this model for {self.soc}: {tally}.")
        causes = {found.cause for found in self.findings if found.severity == "warning"}
        if causes & {"unknown", "dtype"}:
            return Verdict(None, f"Whether ATC converts this for {self.soc} is unknown: {tally}.")
        if causes:
            return Verdict(None, f"No known error for {self.soc}, but see the warnings: {tally}.")
        return Verdict(True, f"No known obstacle to converting for {self.soc}: {tally}.")


def _advice(found: Finding) -> str:
    origin = found.release if found.standing == "read" else f"{found.release}, {found.standing}"
    cure = "run `npu-emu adapt`" if found.adapt_cures else found.cure
    return f"cure: {cure} [{'; '.join(filter(None, (found.code, origin)))}]"


def _summary(groups: list[list[Finding]]) -> str:
    op_types = list(dict.fromkeys(group[0].op_type for group in groups if group[0].op_type))
    names = f" ({', '.join(op_types[:8])}{', ...' if op_types[8:] else ''})" if op_types else ""
    return f"and {sum(map(len, groups)):,} more{names}, which --json and `findings` list"

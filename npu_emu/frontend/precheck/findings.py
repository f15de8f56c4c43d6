"""One thing that the user should know before converting a model."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from npu_emu.target.atc.error_codes import ErrorCode
from npu_emu.target.atc.node import NodeFacts
from npu_emu.target.atc.sources import Citation, Standing

Severity = Literal["error", "warning", "note"]
Cause = Literal[
    "flag",
    "opset",
    "no_parser",
    "refused_attribute",
    "graph",
    "unbound_shape",
    "no_kernel",
    "dtype",
    "dropped_attribute",
    "manual_limit",
    "dynamic_shape",
    "old_toolkit",
    "ai_cpu",
    "unknown",
]


@dataclass(frozen=True)
class Finding:
    """A finding of `check_conversion`.

    Attributes:
        node: ATC's name of the node, an input's name or a flag; empty for the whole model.
        op_type: the node's ONNX type; empty if the finding is not about one node.
        code: the code that ATC would print; empty if it prints none, or none is known.
        release: the release of CANN that the fact is from.
        standing: whether the fact was "read" there, is from an "unverified" copy, or "assumed".
        cure: the edit that removes the finding.
        adapt_cures: whether `adapt` removes it.
    """

    severity: Severity
    cause: Cause
    node: str
    op_type: str
    message: str
    code: str
    release: str
    standing: Standing
    cure: str
    adapt_cures: bool = False


def finding(
    severity: Severity,
    cause: Cause,
    subject: NodeFacts | str,
    message: str,
    cure: str,
    source: Citation,
    code: ErrorCode | None = None,
) -> Finding:
    node, op_type = (subject, "") if isinstance(subject, str) else (subject.name, subject.op_type)
    printed = code.code if code else ""
    return Finding(
        severity, cause, node, op_type, message, printed, source.release, source.standing, cure
    )


def alike(findings: Iterable[Finding]) -> list[list[Finding]]:
    """The findings in groups that differ only in their node."""
    groups = defaultdict(list)
    for found in findings:
        groups[found.severity, found.cause, found.op_type, found.message, found.adapt_cures].append(
            found
        )
    return list(groups.values())


def describe_group(group: list[Finding]) -> str:
    """Their message, and the first few of their nodes."""
    first = group[0]
    names = ", ".join(repr(found.node) for found in group[:2] if found.node)
    more = f" and {len(group) - 2:,} more" if group[2:] else ""
    subject = "" if first.cause == "flag" else f"{first.op_type} {names}{more}".strip()
    return f"{subject}: {first.message}" if subject else first.message

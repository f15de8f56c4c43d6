"""The limits that a node breaks, or may break."""

from collections.abc import Iterator

from npu_emu.frontend.precheck.findings import Cause, Finding, Severity, finding
from npu_emu.target.atc import error_codes
from npu_emu.target.atc.error_codes import ErrorCode
from npu_emu.target.atc.limits import limits_of
from npu_emu.target.atc.limits.limit import Kind
from npu_emu.target.atc.node import NodeFacts

_OUTCOMES: dict[Kind, tuple[Severity, Cause, ErrorCode | None, str]] = {
    "refused": ("error", "refused_attribute", error_codes.INTERNAL, ""),
    "crash": ("error", "refused_attribute", None, ""),
    "add_on": ("warning", "refused_attribute", None, ", so the add-on package would refuse it"),
    "dropped": ("warning", "dropped_attribute", None, "; the model converts with no message"),
    "manual": ("warning", "manual_limit", None, ""),
    "old_manual": ("warning", "manual_limit", None, "; newer toolkits may have lifted this"),
    "ai_cpu": ("note", "ai_cpu", error_codes.SLOW_KERNEL, ", so it runs on the AI CPU"),
    "old_ai_cpu": ("note", "ai_cpu", error_codes.SLOW_KERNEL, ", so it may run on the AI CPU"),
}


def limit_findings(node: NodeFacts) -> Iterator[Finding]:
    for limit in limits_of(node.op_type):
        if node.is_folded and not limit.binds_the_parser:
            continue
        is_broken = limit.is_broken(node)
        severity, cause, code, outcome = _OUTCOMES[limit.kind]
        if is_broken is None:
            message = f"{limit.rule}; whether that affects this node is unknown"
            severity = "warning" if severity == "error" else "note"
            yield finding(severity, "unknown", node, message, limit.cure, limit.source, code)
        elif is_broken:
            shown = list(filter(None, map(node.shown, limit.shown.split())))
            quoted = f" (it has {', '.join(shown)})" if shown else ""
            message = f"{limit.rule}{quoted}{outcome}"
            yield finding(severity, cause, node, message, limit.cure, limit.source, code)

"""Runs every rule over a model and its options."""

from collections.abc import Iterator
from typing import get_args

import onnx_ir as ir

from npu_emu.errors import NpuEmuError
from npu_emu.frontend.onnx_io.file import ModelLike, path_of, read_proto
from npu_emu.frontend.onnx_io.normalise import as_written
from npu_emu.frontend.onnx_io.text import with_text_names
from npu_emu.frontend.options import Options
from npu_emu.frontend.precheck.command import Command
from npu_emu.frontend.precheck.facts import GraphFacts
from npu_emu.frontend.precheck.findings import Cause, Finding, Severity, alike, describe_group
from npu_emu.frontend.precheck.lookup import lookup_findings, opset_findings, parser_of
from npu_emu.frontend.precheck.node_limits import limit_findings
from npu_emu.frontend.precheck.placement import placement_findings
from npu_emu.frontend.precheck.trial import trial_findings
from npu_emu.frontend.precheck.whole_model import input_findings, shape_findings, structure_findings
from npu_emu.target.atc.parsers import ATTENTION_OPS, DEFAULT_DOMAIN, device_op_of

_GROUPS_IN_AN_ERROR = 10


def find_all(model: ModelLike, options: Options) -> list[Finding]:
    """The findings in the order of their severity, then of their cause, then of the graph."""
    proto, path = with_text_names(read_proto(model)), path_of(model)
    findings = list(graph_findings(as_written(proto), options, len(proto.opset_import)))
    if not any(found.severity == "error" and found.cause == "flag" for found in findings):
        blamed = {found.node for found in findings if found.severity == "error"}
        findings += [f for f in trial_findings(proto, path, options) if f.node not in blamed - {""}]
    severities, causes = get_args(Severity), get_args(Cause)
    return sorted(findings, key=lambda f: (severities.index(f.severity), causes.index(f.cause)))


def graph_findings(model: ir.Model, options: Options, imports: int) -> Iterator[Finding]:
    """All that needs no lowering. The model gains the shapes that follow from the options."""
    command = Command(model.graph, options)
    shapes, has_gears = command.extents, bool(command.shapes.gears)
    facts = GraphFacts(model, shapes, has_gears)
    functions = {(own.domain or DEFAULT_DOMAIN, own.name) for own in model.functions.values()}
    yield from command.findings()
    yield from opset_findings(facts.nodes)
    yield from structure_findings(model, imports)
    yield from shape_findings(facts)
    yield from input_findings(model.graph, shapes, has_gears)
    for node in facts.nodes:
        yield from lookup_findings(node, functions)
        if parser_of(node) or node.op_type in ATTENTION_OPS:
            yield from limit_findings(node)
            if not node.is_folded:
                device_op = device_op_of(node.domain, node.op_type)
                yield from placement_findings(node, device_op, options.chip)


def require_convertible(model: ModelLike, options: Options) -> None:
    """Raise if ATC would refuse the model whatever shapes its inputs are given."""
    groups = alike(
        found
        for found in find_all(model, options)
        if found.severity == "error" and found.cause != "unbound_shape"
    )
    if not groups:
        return
    lines = [f"  {describe_group(group)}; {group[0].cure}" for group in groups]
    if len(lines) > _GROUPS_IN_AN_ERROR:
        lines[_GROUPS_IN_AN_ERROR:] = ["  and more, which `npu-emu check` lists"]
    raise NpuEmuError(
        "\n".join(["ATC would refuse the model (an error because of strict):", *lines])
    )

"""Runs every rule over a model."""

from collections.abc import Iterator
from typing import get_args

import onnx

from npu_emu.errors import NpuEmuError, require_known
from npu_emu.frontend.onnx_io.text import with_text_names
from npu_emu.frontend.precheck.findings import (
    Cause,
    Finding,
    Severity,
    alike,
    describe_group,
    finding,
)
from npu_emu.frontend.precheck.int8 import infer_through_int8
from npu_emu.frontend.precheck.lookup import lookup_findings, opset_findings, parser_of
from npu_emu.frontend.precheck.node_limits import limit_findings
from npu_emu.frontend.precheck.placement import placement_findings
from npu_emu.frontend.precheck.propagation import node_facts
from npu_emu.frontend.precheck.skeleton import InputShapes, skeleton
from npu_emu.frontend.precheck.whole_model import input_findings, shape_findings, structure_findings
from npu_emu.target.atc.core_dtypes import core_dtypes
from npu_emu.target.atc.limits.attention import is_attention
from npu_emu.target.atc.node import NodeFacts
from npu_emu.target.atc.parsers import DEFAULT_DOMAIN
from npu_emu.target.atc.sources import ASSUMED
from npu_emu.target.chips import Chip

_GROUPS_IN_AN_ERROR = 10


def find_all(proto: onnx.ModelProto, chip: Chip, input_shapes: InputShapes) -> list[Finding]:
    """The findings in the order of their severity, then of their cause, then of the graph."""
    model, shape_fault = infer_through_int8(skeleton(with_text_names(proto), input_shapes))
    require_known("input in --input_shape", input_shapes, [v.name for v in model.graph.input])
    nodes = node_facts(model, input_shapes)
    functions = {(own.domain or DEFAULT_DOMAIN, own.name) for own in proto.functions}
    findings = [
        *opset_findings(nodes),
        *structure_findings(model),
        *shape_findings(nodes, shape_fault),
        *input_findings(model.graph, input_shapes, chip),
    ]
    for node in nodes:
        findings += lookup_findings(node, functions)
        findings += _parsed_node_findings(node, chip)
    if not core_dtypes(chip):
        message = f"which nodes fall to the AI CPU of {chip.name} is unknown: it has no table here"
        findings.append(finding("note", "unknown", "", message, "profile on a device", ASSUMED))
    severities, causes = get_args(Severity), get_args(Cause)
    return sorted(findings, key=lambda f: (severities.index(f.severity), causes.index(f.cause)))


def require_convertible(proto: onnx.ModelProto, chip: Chip) -> None:
    """Raise if ATC would refuse the model whatever shapes its inputs are given."""
    groups = alike(
        found
        for found in find_all(proto, chip, {})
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


def _parsed_node_findings(node: NodeFacts, chip: Chip) -> Iterator[Finding]:
    if row := parser_of(node):
        yield from limit_findings(node)
        if not node.is_folded:
            yield from placement_findings(node, row.device_ops[0], chip)
    elif is_attention(node):
        yield from limit_findings(node)

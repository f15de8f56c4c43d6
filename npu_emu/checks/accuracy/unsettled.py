"""Nodes for which the file or the device has no single result, so that nothing can pass."""

from npu_emu.frontend.source import OnnxGraph
from npu_emu.ops.attention.base import Attention
from npu_emu.runtime.stepping import Step


def unknown_attributes(source: OnnxGraph) -> list[str]:
    return [
        f"the meaning of the attribute {name!r} of {node} is unknown; correct it or remove it"
        for graph in source.walk()
        for node in graph.nodes
        for name in node.unknown
    ]


def undefined_results(step: Step) -> list[str]:
    op = step.node.op
    doubts = op.skipped_pairs(step.inputs) if isinstance(op, Attention) else ()
    return [f"at node {step.node.onnx_name!r}, {doubt}" for doubt in doubts]

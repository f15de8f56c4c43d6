"""The scales of a deploy model that a caller may replace, and differentiate in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from npu_emu.frontend.onnx_io.int8 import AVERAGES
from npu_emu.frontend.source import OnnxGraph, OnnxNode, Source
from npu_emu.target.numerics.dtypes import FLOAT32

_IN_ATTRIBUTE = "AscendQuant", "AscendAntiQuant"
_IN_OPERAND = "AscendDequant", "AscendRequant"
_LOW_WORD = np.uint64(0xFFFFFFFF)


@dataclass(frozen=True, eq=False)
class Scale:
    """`nodes` share it: as an attribute, or in the low 32 bits of one constant operand."""

    value: np.ndarray
    nodes: tuple[OnnxNode, ...]

    @property
    def is_attribute(self) -> bool:
        return self.nodes[0].op_type in _IN_ATTRIBUTE


def find_scales(graph: OnnxGraph) -> dict[str, Scale]:
    """By the operand's name, or as NODE.scale, for the nodes of the main graph that read data.

    Nodes that quantise one tensor alike share a scale, since their fusion depends on that.
    """
    scales: dict[str, Scale] = {}
    names: dict[tuple[str, float], str] = {}
    from_data, fixed = {declared.name for declared in graph.inputs}, set()
    averages = {name for node in graph.nodes if node.op_type in AVERAGES for name in node.writes}
    for node in graph.nodes:
        if reads_data := not from_data.isdisjoint(node.reads):
            from_data.update(node.writes)
        if node.op_type == "Identity" and node.inputs[0] in averages:
            averages.update(node.writes)
        if node.op_type in _IN_ATTRIBUTE and (scale := node.attributes.get("scale")):
            name = names.setdefault((node.inputs[0], scale), f"{node.name}.scale")
            value = np.array(scale, FLOAT32)
        elif node.op_type in _IN_OPERAND and (name := node.inputs[1]) in graph.constants:
            value = unpacked(graph.constants[name])
        else:
            continue
        if not reads_data or (node.op_type in _IN_OPERAND and node.inputs[0] in averages):
            fixed.add(name)  # It is folded away, or into a pooling's areas.
        value.flags.writeable = False
        scales[name] = Scale(value, (*(scales[name].nodes if name in scales else ()), node))
    return {name: scale for name, scale in scales.items() if name not in fixed}


def unpacked(operand: np.ndarray) -> np.ndarray:
    """The float32 in the low 32 bits of each entry."""
    return operand.astype(np.uint32).view(FLOAT32)


def with_scales(source: Source, values: Mapping[str, np.ndarray]) -> Source:
    scales, graph = find_scales(source.graph), source.graph
    operands = {
        name: np.asarray(graph.constants[name] & ~_LOW_WORD | x.view(np.uint32))
        for name, x in values.items()
        if not scales[name].is_attribute
    }
    by_output = {
        node.writes[0]: float(x)
        for name, x in values.items()
        for node in scales[name].nodes
        if name not in operands
    }

    def rescaled(node: OnnxNode) -> OnnxNode:
        scale = next((by_output[name] for name in node.writes if name in by_output), None)
        return replace(node, attributes={**node.attributes, "scale": scale}) if scale else node

    graph = replace(graph, nodes=tuple(map(rescaled, graph.nodes)))
    return replace(source, graph=graph, file=source.file.with_scales(by_output)).with_weights(
        operands
    )

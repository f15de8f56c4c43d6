"""Pairs the int8 layers of a deploy model with those of its float model, and mixes the two."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npu_emu.frontend.onnx_io.int8 import AVERAGES, PRODUCTS
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.frontend.source import OnnxGraph, OnnxNode

# Keeps the names of the two files apart in one graph.
_FOREIGN = "(other model) "


@dataclass(frozen=True, eq=False)
class LayerPair:
    """One layer in both files.

    Attributes:
        int8: its nodes from AscendQuant to AscendDequant.
        floats: the nodes that those stand for: the layer, and any Add or BatchNorm folded into it.
        data: the float model's tensor that the layer reads, before any QDQ pair.
    """

    int8: tuple[OnnxNode, ...]
    floats: tuple[OnnxNode, ...]
    data: str

    @property
    def layer(self) -> OnnxNode:
        return self.int8[1]


def pair_layers(deploy: OnnxGraph, floats: OnnxGraph) -> tuple[list[LayerPair], list[str]]:
    """The layers of the main graph that the files name alike, and the AscendDequants left over."""
    makers, float_makers = _makers(deploy), _makers(floats)
    by_name, kept = {node.name: node for node in floats.nodes}, {node.name for node in deploy.nodes}
    pairs, unpaired = [], []
    for end in (node for graph in deploy.walk() for node in graph.nodes):
        if end.op_type not in ("AscendDequant", "AscendRequant"):
            continue
        int8 = _int8_nodes(end, makers) if end.op_type == "AscendDequant" else ()
        own = [by_name.get(node.name) for node in int8[1:-1]]
        if not own or [n and n.op_type for n in own] != [n.op_type for n in int8[1:-1]]:
            unpaired.append(end.name)
            continue
        nodes = [node for node in own if node]
        for node in floats.nodes:
            is_folded = node.name not in kept and node.op_type in ("BatchNormalization", "Add")
            if is_folded and nodes[-1].writes[0] in node.inputs:
                nodes.append(node)
        data = nodes[0].inputs[0]
        while (maker := float_makers.get(data)) and maker.op_type.endswith("uantizeLinear"):
            data = maker.inputs[0]
        pair = LayerPair(int8, tuple(nodes), data)
        if _stand_alone(floats, nodes[-1].writes[0], nodes[0].inputs[0]) is None:
            unpaired.append(end.name)
        else:
            pairs.append(pair)
    return pairs, unpaired


def side_by_side(deploy: OnnxGraph, floats: OnnxGraph, pairs: Sequence[LayerPair]) -> OnnxGraph:
    """The float model, with each int8 layer on the data of its float one.

    Its outputs are, for each pair, the data, the float result and the int8 result.
    """
    graph, outputs = floats, []
    for number, pair in enumerate(pairs):
        start, end = pair.int8[0].inputs[0], pair.int8[-1].writes[0]
        nodes, prefix = _stand_alone(deploy, end, start) or [], f"{_FOREIGN}{number}/"
        added, constants = _renamed(deploy, nodes, prefix, {start: pair.data})
        graph = replace(
            graph, nodes=(*graph.nodes, *added), constants={**graph.constants, **constants}
        )
        outputs += [pair.data, pair.floats[-1].writes[0], prefix + end]
    return replace(graph, outputs=tuple(Declared(name, None, None) for name in outputs))


def with_float_layers(
    deploy: OnnxGraph, floats: OnnxGraph, pairs: Iterable[LayerPair]
) -> OnnxGraph:
    """The deploy model, in which these layers are those of the float model."""
    edits, constants, weights = {}, dict(deploy.constants), set(deploy.weights)
    for number, pair in enumerate(pairs):
        start, end = pair.floats[0].inputs[0], pair.floats[-1].writes[0]
        ends = {start: pair.int8[0].inputs[0], end: pair.int8[-1].writes[0]}
        nodes, prefix = _stand_alone(floats, end, start) or [], f"{_FOREIGN}{number}/"
        edits[pair.int8[-1].name], own = _renamed(floats, nodes, prefix, ends)
        constants |= own
        weights |= {prefix + name for name in floats.weights} & own.keys()
    nodes = [new for node in deploy.nodes for new in edits.get(node.name, [node])]
    return replace(deploy, nodes=tuple(nodes), constants=constants, weights=frozenset(weights))


def _makers(graph: OnnxGraph) -> dict[str, OnnxNode]:
    return {name: node for node in graph.nodes for name in node.writes}


def _int8_nodes(dequant: OnnxNode, makers: Mapping[str, OnnxNode]) -> tuple[OnnxNode, ...]:
    """AscendQuant, the layer, [Add] and `dequant`; nothing if it has another form."""
    nodes = [dequant]
    while len(nodes) < 4 and nodes[0].op_type != "AscendQuant":
        reads = nodes[0].inputs[: 2 if nodes[0].op_type == "Add" else 1]
        if not (maker := next((makers[name] for name in reads if name in makers), None)):
            return ()
        nodes.insert(0, maker)
    first, layer, *others = (node.op_type for node in nodes)
    is_layer = (
        first == "AscendQuant" and layer in (*PRODUCTS, *AVERAGES) and others[:-1] in ([], ["Add"])
    )
    return tuple(nodes) if is_layer else ()


def _stand_alone(graph: OnnxGraph, end: str, start: str) -> list[OnnxNode] | None:
    """The nodes that make `end` of `start` and constants; None if it needs other data too."""
    wanted, nodes = {end}, []
    for node in reversed(graph.nodes):
        if wanted.intersection(node.writes) - {start}:
            nodes.append(node)
            wanted = wanted.difference(node.writes).union(node.reads)
    is_closed = wanted <= {start, *graph.constants} and not any(node.subgraphs for node in nodes)
    return nodes[::-1] if is_closed else None


def _renamed(
    graph: OnnxGraph, nodes: Sequence[OnnxNode], prefix: str, ends: Mapping[str, str]
) -> tuple[list[OnnxNode], dict[str, np.ndarray]]:
    """`nodes` and their constants, with `prefix` before every name but those in `ends`."""

    def new(name: str) -> str:
        return name and ends.get(name, prefix + name)

    read = {name for node in nodes for name in node.inputs} - ends.keys()
    copies = [
        replace(
            node,
            name=prefix + node.name,
            inputs=tuple(map(new, node.inputs)),
            outputs=tuple(Declared(new(y.name), y.dtype, y.shape) for y in node.outputs),
        )
        for node in nodes
    ]
    return copies, {new(name): graph.constants[name] for name in read & graph.constants.keys()}

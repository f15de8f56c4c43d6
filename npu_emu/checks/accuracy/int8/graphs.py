"""Pairs the int8 layers of a deploy model with those of its float model, and mixes the two."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npu_emu.frontend.onnx_io.int8 import AVERAGES, PRODUCTS
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.frontend.registry import find_parser
from npu_emu.frontend.source import OnnxGraph, OnnxNode

# Keeps the names of the two files apart in one graph.
_FOREIGN = "(other model) "


@dataclass(frozen=True, eq=False)
class LayerPair:
    """One layer in both files.

    Attributes:
        int8: its nodes from AscendQuant to AscendDequant.
        balance: the Mul by a constant before those, if the float model has none.
        floats: the nodes that those stand for: the layer, and any Add or BatchNorm folded into it.
        data: the float model's tensor that the layer reads, before any QDQ pair.
    """

    int8: tuple[OnnxNode, ...]
    floats: tuple[OnnxNode, ...]
    data: str
    balance: OnnxNode | None = None

    @property
    def int8_data(self) -> str:
        """The deploy model's tensor that stands for `data`."""
        return (self.balance or self.int8[0]).inputs[0]

    @property
    def layer(self) -> OnnxNode:
        return self.int8[1]


def pair_layers(deploy: OnnxGraph, floats: OnnxGraph) -> tuple[list[LayerPair], list[str]]:
    """The layers of the main graph that both files have, and the AscendDequants left over."""
    makers, float_makers = _makers(deploy), _makers(floats)
    twins, kept = _twins(deploy, floats), {node.name for node in deploy.nodes}
    pairs, unpaired = [], []
    for end in (node for graph in deploy.walk() for node in graph.nodes):
        if end.op_type not in ("AscendDequant", "AscendRequant"):
            continue
        int8 = _int8_nodes(end, makers) if end.op_type == "AscendDequant" else ()
        if not int8 or int8[1].name not in twins:
            unpaired.append(end.name)
            continue
        nodes = [twins[int8[1].name]]
        following = {node.op_type for node in deploy.nodes if end.writes[0] in node.inputs}
        for node in floats.nodes:
            is_taken_in = node.op_type == "Add" == int8[-2].op_type and len(nodes) == 1
            is_gone = (
                node.name not in kept and node.op_type in {"BatchNormalization", "Add"} - following
            )
            if (is_taken_in or is_gone) and nodes[-1].writes[0] in node.inputs:
                nodes.append(node)
        data = nodes[0].inputs[0]
        while (maker := float_makers.get(data)) and maker.op_type.endswith("uantizeLinear"):
            data = maker.inputs[0]
        before, float_before = makers.get(int8[0].inputs[0]), float_makers.get(data)
        is_balance = _is_scaling(deploy, before) and (
            not _is_scaling(floats, float_before) or bool(before and before.inputs[0] == data)
        )
        pair = LayerPair(int8, tuple(nodes), data, before if is_balance else None)
        if _stand_alone(floats, nodes[-1].writes[0], nodes[0].inputs[0]) is None:
            unpaired.append(end.name)
        else:
            pairs.append(pair)
    return pairs, unpaired


def bare_pairs(deploy: OnnxGraph) -> list[LayerPair]:
    """Each AscendQuant that an AscendAntiQuant undoes, with no layer between."""
    makers = _makers(deploy)
    ends = (node for node in deploy.nodes if node.op_type == "AscendAntiQuant")
    found = ((makers.get(end.inputs[0]), end) for end in ends)
    return [
        LayerPair((start, end), (), start.inputs[0])
        for start, end in found
        if start and start.op_type == "AscendQuant"
    ]


def side_by_side(deploy: OnnxGraph, floats: OnnxGraph, pairs: Sequence[LayerPair]) -> OnnxGraph:
    """The float model, with each int8 layer on the data of its float one.

    Its outputs are, for each pair, what is quantised, the float result and the int8 result.
    """
    graph, outputs = floats, []
    for number, pair in enumerate(pairs):
        start, end = pair.int8_data, pair.int8[-1].writes[0]
        nodes, prefix = _stand_alone(deploy, end, start) or [], f"{_FOREIGN}{number}/"
        added, constants = _renamed(deploy, nodes, prefix, {start: pair.data})
        graph = replace(
            graph, nodes=(*graph.nodes, *added), constants={**graph.constants, **constants}
        )
        quantised = prefix + pair.balance.writes[0] if pair.balance else pair.data
        outputs += [quantised, pair.floats[-1].writes[0], prefix + end]
    return replace(graph, outputs=tuple(Declared(name, None, None) for name in outputs))


def with_float_layers(
    deploy: OnnxGraph, floats: OnnxGraph, pairs: Iterable[LayerPair]
) -> OnnxGraph:
    """The deploy model, in which these layers are those of the float model."""
    edits, constants, weights = {}, dict(deploy.constants), set(deploy.weights)
    for number, pair in enumerate(pairs):
        if not pair.floats:
            edits[pair.layer.name] = [_passing_on(pair.layer, pair.data)]
            continue
        start, end = pair.floats[0].inputs[0], pair.floats[-1].writes[0]
        ends = {start: pair.int8_data, end: pair.int8[-1].writes[0]}
        nodes, prefix = _stand_alone(floats, end, start) or [], f"{_FOREIGN}{number}/"
        edits[pair.int8[-1].name], own = _renamed(floats, nodes, prefix, ends)
        constants |= own
        weights |= {prefix + name for name in floats.weights} & own.keys()
    nodes = [new for node in deploy.nodes for new in edits.get(node.name, [node])]
    return replace(deploy, nodes=tuple(nodes), constants=constants, weights=frozenset(weights))


def _is_scaling(graph: OnnxGraph, node: OnnxNode | None) -> bool:
    return bool(node and node.op_type == "Mul" and node.inputs[1] in graph.constants)


def _passing_on(node: OnnxNode, data: str) -> OnnxNode:
    parser, _ = find_parser("", "Identity", node.opset) or (None, None)
    return replace(
        node, op_type="Identity", inputs=(data,), attributes={}, unread={}, parser=parser
    )


def _twins(deploy: OnnxGraph, floats: OnnxGraph) -> dict[str, OnnxNode]:
    """By each deploy layer's name, the float one of that name, or else the one in its place.

    Of several side by side, as attention has, it is the one whose weights are most alike.
    """
    places, float_places = _places(deploy), _places(floats)
    by_name = {node.name: node for node in floats.nodes}
    twins = {}
    for node in (node for node in deploy.nodes if node.name in places):
        if node.name in float_places and by_name[node.name].op_type == node.op_type:
            twins[node.name] = by_name[node.name]
            continue
        signs = _signs(deploy, node)
        alike = {
            name: np.vdot(signs, other)
            for name, place in float_places.items()
            if place == places[node.name]
            and (other := _signs(floats, by_name[name])).shape == signs.shape
        }
        if alike:
            twins[node.name] = by_name[max(alike, key=alike.__getitem__)]
    return twins


def _places(graph: OnnxGraph) -> dict[str, tuple[str, int]]:
    """Each layer's type, and the most products that lie on a path to it."""
    depths: dict[str, int] = {}
    places = {}
    for node in graph.nodes:
        depth = max((depths.get(name, 0) for name in node.reads), default=0)
        depths |= dict.fromkeys(node.writes, depth + (node.op_type in PRODUCTS))
        if node.op_type in (*PRODUCTS, *AVERAGES):
            places[node.name] = node.op_type, depth
    return places


def _signs(graph: OnnxGraph, layer: OnnxNode) -> np.ndarray:
    """Of its stored weights, which no scale changes; empty if it has none."""
    return np.sign(graph.constants.get("".join(layer.inputs[1:2]), np.zeros(0)).astype(np.float32))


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

"""Runs the fusions that work on the model's own dtypes, in their order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from npu_emu.compiler.graph import FusionNote, Graph, Names, Node, Value
from npu_emu.compiler.graph.analysis import UseIndex
from npu_emu.compiler.graph.ir import map_subgraphs
from npu_emu.compiler.graph.rewrite import Match, escaping, rewrite
from npu_emu.compiler.passes.fusion import activations, casts, convolutions, layer_norms, products
from npu_emu.compiler.passes.fusion.requant import fuse_requants
from npu_emu.compiler.passes.fusion.rules import Fuser, FusionRule, NearMiss
from npu_emu.compiler.passes.target import Target
from npu_emu.ops import Op

RULES = [
    *casts.RULES,
    *layer_norms.RULES,
    *activations.FORMULAS,
    *convolutions.RULES,
    *products.RULES,
    *activations.SINGLE_NODES,
]


def fuse(graph: Graph, target: Target, names: Names) -> Graph:
    """Apply the rules that `target` has switched on, in subgraphs too, until none matches."""
    if not target.fusions:
        return graph
    return _fused(graph, target, names, graph.arrays)


def _fused(graph: Graph, target: Target, names: Names, arrays: Mapping[str, np.ndarray]) -> Graph:
    fuse_body = partial(_fused, target=target, names=names, arrays=arrays)
    steps = [
        node if isinstance(node.op, Op) else replace(node, op=map_subgraphs(node.op, fuse_body))
        for node in graph.steps
    ]
    inner = [note for node in steps for body in node.subgraphs for note in body.fusions]
    graph = replace(graph, steps=tuple(steps), fusions=tuple(inner))
    graph = products.split_gemms(graph, names, products.BIAS_PASS in target.fusions)
    if "CastRemovePass" in target.fusions:
        graph = casts.remove_round_trips(graph)
    graph = fuse_requants(graph, target, names)

    rules, misses, before = [rule for rule in RULES if rule.name in target.fusions], [], None
    while before != len(graph.fusions):
        before = len(graph.fusions)
        for rule in rules:
            graph, missed = _applied(rule, graph, target, names, arrays)
            misses += missed
    made = {origin: note.nodes for note in graph.fusions for origin in note.nodes}
    # The largest form of a pattern reports for the smaller ones in it.
    unmet = {
        (miss.name, miss.nodes[0]): miss
        for miss in reversed(misses)
        if not any({*miss.nodes} <= {*made.get(origin, ())} for origin in miss.nodes)
    }
    needed, _ = UseIndex(graph).ancestry((*graph.outputs, *graph.carried))
    return replace(graph, steps=tuple(needed), fusions=(*graph.fusions, *reversed(unmet.values())))


def _applied(
    rule: FusionRule, graph: Graph, target: Target, names: Names, arrays: Mapping[str, np.ndarray]
) -> tuple[Graph, list[FusionNote]]:
    """`graph` after one sweep of `rule`, and the rule's near misses."""
    made: list[FusionNote] = []
    missed: list[FusionNote] = []

    def replacement(match: Match, index: UseIndex) -> Sequence[Node] | None:
        origins = tuple(dict.fromkeys(name for node in match.members for name in node.origins))
        fuser = Fuser(match, index, arrays, names, target)
        try:
            node = None if match.root.is_weight else rule.replace(fuser)
            if node and (shared := escaping(match, index)):
                maker = index.producer(shared[0]) or node
                raise NearMiss(f"the result of {maker.onnx_name!r} is also used elsewhere")
        except NearMiss as miss:
            missed.append(FusionNote(rule.name, origins, str(miss)))
            return None
        if node is None:
            return None
        made.append(FusionNote(rule.name, origins))
        return [*fuser.weight_nodes, _with_all_results(node, names)]

    rewritten = rewrite(graph, rule.pattern, replacement)
    return replace(rewritten, fusions=(*graph.fusions, *made)), missed


def _with_all_results(node: Node, names: Names) -> Node:
    """The new operator may give more than the nodes did, as LayerNorm gives its statistics."""
    assert isinstance(node.op, Op)
    further = node.op.infer(*node.inputs).outputs[len(node.results) :]
    results = tuple(Value(names.claim(f"{node.name}:extra"), desc.plain()) for desc in further)
    unnamed = (None,) * len(results)
    return replace(node, results=node.results + results, onnx_outputs=node.onnx_outputs + unnamed)

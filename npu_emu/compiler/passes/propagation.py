"""A forward sweep that gives each node a new signature, for the passes that assign descs.

A node's sources say how it reads a value, and the value's definition says how it arrives. Where
the two differ, `insert_conversions` later puts a Cast or a TransData.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from npu_emu.compiler.graph import Graph, Node, Value
from npu_emu.compiler.graph.ir import map_subgraphs
from npu_emu.errors import AtcRefusal, blame
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Signature

Rule = Callable[[Op, Node, Sequence[Value | None]], Signature]
"""The signature of a node, given its sources as they are defined."""


def propagate(graph: Graph, rule: Rule) -> Graph:
    """Apply `rule` to every operator node in order, inside subgraphs too."""
    defined = {value.name: value for value in (*graph.inputs, *graph.weights)}

    def as_defined(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(defined.get(value.name, value) for value in values)

    def updated(node: Node) -> Node:
        if isinstance(node.op, Op):
            arriving = [value and defined[value.name] for value in node.sources]
            return _with_signature(node, rule(node.op, node, arriving))
        # States cross a subgraph's border in the model's own form; captured values go as they are.
        states, captured = node.reads[: node.op.operands], node.reads[node.op.operands :]
        control = map_subgraphs(
            node.op, lambda inner: propagate(replace(inner, inputs=as_defined(inner.inputs)), rule)
        )
        return replace(node, op=control, sources=(*states, *as_defined(captured)))

    steps = []
    for node in graph.steps:
        with blame(f"node {node.onnx_name!r}"):
            try:
                steps.append(updated(node))
            except AtcRefusal as error:
                error.node = error.node or node.onnx_name
                raise
        defined |= {value.name: value for value in steps[-1].results}
    return replace(graph, steps=tuple(steps), carried=as_defined(graph.carried))


def _with_signature(node: Node, signature: Signature) -> Node:
    if signature == (node.inputs, node.outputs):
        return node
    sources = tuple(
        value.with_desc(desc) if value and desc else None
        for value, desc in zip(node.sources, signature.inputs)
    )
    results = tuple(value.with_desc(desc) for value, desc in zip(node.results, signature.outputs))
    return replace(node, sources=sources, results=results)

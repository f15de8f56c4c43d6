"""Widens the nodes that are to run exactly, so that a file's own fp16 cannot spoil a reference."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npu_emu.compiler.graph import Graph, Node, Value
from npu_emu.compiler.graph.ir import map_subgraphs
from npu_emu.compiler.passes.target import Target
from npu_emu.ops import Cast, Op
from npu_emu.ops.elementwise.bits import Bitcast
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32


def widen_exact_nodes(graph: Graph, target: Target) -> Graph:
    """Give the floats that exact nodes read and write `target.exact_dtype`, at outputs too."""
    if not (target.exact or target.all_exact):
        return graph
    steps = _widened_steps(graph.steps, target)
    made = {value.name: value for node in steps for value in node.results}
    outputs = tuple(made.get(value.name, value) for value in graph.outputs)
    return replace(graph, steps=steps, outputs=outputs)


def _widened_steps(steps: Sequence[Node], target: Target) -> tuple[Node, ...]:
    def dtype_for(dtype: np.dtype) -> np.dtype:
        return target.exact_dtype if dtype in (FLOAT16, BFLOAT16, FLOAT32) else dtype

    def wide(value: Value) -> Value:
        return value.with_desc(value.desc.with_dtype(dtype_for(value.dtype)))

    def widened(node: Node) -> Node:
        op, is_exact = node.op, target.is_exact(node) and not isinstance(node.op, Bitcast)

        def widened_body(body: Graph) -> Graph:
            body = replace(body, steps=_widened_steps(body.steps, target))
            if not is_exact:
                return body
            inputs, outputs = (tuple(map(wide, values)) for values in (body.inputs, body.outputs))
            return replace(body, inputs=inputs, outputs=outputs)

        if not isinstance(op, Op):
            node = replace(node, op=map_subgraphs(op, widened_body))
        elif is_exact and isinstance(op, Cast):
            node = replace(node, op=replace(op, dst_type=dtype_for(op.dst_type)))
        if not is_exact:
            return node
        sources = tuple(value and wide(value) for value in node.sources)
        return replace(node, sources=sources, results=tuple(map(wide, node.results)))

    return tuple(map(widened, steps))

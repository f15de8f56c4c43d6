"""Puts a user's own kernels in place of lowered operators."""

from dataclasses import replace

from npu_emu.compiler.graph import Graph, Node
from npu_emu.compiler.graph.ir import map_subgraphs
from npu_emu.compiler.passes.target import Target
from npu_emu.errors import require
from npu_emu.ops import Op


def place_stand_ins(graph: Graph, target: Target) -> Graph:
    """A node that is to run exactly stays, so that a search can blame the kernel."""
    makers = dict(target.stand_ins)

    def placed(node: Node) -> Node:
        if not isinstance(node.op, Op):
            return replace(node, op=map_subgraphs(node.op, lambda g: place_stand_ins(g, target)))
        name = next((name for name in node.origins if name in makers), None)
        if name is None or node.inserted or target.is_exact(node):
            return node
        require(
            node.origins == (name,) and node.name == name,
            f"node {name!r} is not one device operator, so no kernel can replace it; if it is "
            "fused, load the model with fusion=False",
        )
        return replace(node, op=makers[name](node))

    return replace(graph, steps=tuple(map(placed, graph.steps))) if makers else graph

"""Tells each operator what decides the form of its kernel, and finds the readings that matter."""

from dataclasses import replace
from functools import cache
from operator import is_

from npu_emu.compiler.graph import Graph, Node
from npu_emu.compiler.graph.analysis import UseIndex, nested
from npu_emu.compiler.graph.ir import map_subgraphs
from npu_emu.compiler.passes.fusion import group_kernels
from npu_emu.compiler.passes.target import OP_TYPE_PREFIX, Target
from npu_emu.ops import Cast, Op
from npu_emu.ops.core.forms import WithForms
from npu_emu.ops.elementwise.arithmetic import Sigmoid
from npu_emu.target.atc.implementation_modes import default_mode
from npu_emu.target.readings import READINGS, Reading


def choose_kernel_forms(graph: Graph, target: Target) -> Graph:
    """Give each node its implementation mode, and mark each Sigmoid that joins a cube's kernel."""
    if target.numerics.is_reference:
        return graph
    modes, index = dict(target.implementation_modes), cache(lambda: UseIndex(graph))
    apart = cache(lambda: {node.name for node in group_kernels(graph, target).nodes})

    def joins_cube(node: Node) -> bool:
        before = index().producer(node.reads[0])
        follows_cube = before and isinstance(before.op, Op) and before.op.unit == "cube"
        return bool(follows_cube) and node.name not in apart()

    def chosen(node: Node) -> Node:
        op = node.op
        if not isinstance(op, Op):
            return replace(node, op=map_subgraphs(op, lambda g: choose_kernel_forms(g, target)))
        if not isinstance(op, WithForms) or target.numerics_of(node).is_reference:
            return node
        keys = node.name, *node.origins, OP_TYPE_PREFIX + op.op_type
        mode = next((modes[key] for key in keys if key in modes), None)
        if mode not in (None, default_mode(op.op_type)):
            op = op.choosing(mode=mode)
        if isinstance(op, Sigmoid) and joins_cube(node):
            op = op.choosing(joins_cube=True)
        return node if op is node.op else replace(node, op=op)

    steps = tuple(map(chosen, graph.steps))
    return graph if all(map(is_, steps, graph.steps)) else replace(graph, steps=steps)


def open_readings(lowered: Graph, target: Target) -> dict[Reading, list[Node]]:
    """The readings under which nodes of a graph would compute differently, each with those nodes.

    The graph is lowered for `target`, with its UB fusions still apart.
    """
    nodes = [node for node in nested(lowered.nodes) if not node.inserted]
    on_chip = [node for node in nodes if not target.numerics_of(node).is_reference]

    def differs(node: Node, reading: Reading) -> bool:
        op, numerics = node.op, target.numerics
        if reading.fusion_off:
            return reading.fusion_off in target.fusions and _is_fused(node, lowered, reading)
        return isinstance(op, WithForms) and (
            op.form(node.inputs, numerics) != op.form(node.inputs, numerics.under(reading))
        )

    touched = {
        reading: [n for n in on_chip if n.op_type in reading.op_types and differs(n, reading)]
        for reading in READINGS.values()
    }
    return {reading: nodes for reading, nodes in touched.items() if nodes}


def _is_fused(node: Node, graph: Graph, reading: Reading) -> bool:
    """The pass that keeps the dtypes around a Cast leaves no note, so any such Cast may be its."""
    if reading.fusion_off == "ForceFp16CastFusionPass":
        dtypes = {value.dtype.name for value in (*node.reads, *node.results)}
        return isinstance(node.op, Cast) and dtypes == {"float32", "int32"}
    made = (note for note in graph.fusions if note.name == reading.fusion_off and not note.obstacle)
    return any({*note.nodes} <= {*node.origins} for note in made)

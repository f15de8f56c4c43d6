"""Which weights are parameters: those that a caller may replace, and differentiate in."""

from collections.abc import Callable

import numpy as np

from npu_emu.frontend.onnx_io.int8 import PRODUCTS
from npu_emu.frontend.schema import Parameter, Statistic
from npu_emu.frontend.source import OnnxGraph, OnnxNode


def find_params(graph: OnnxGraph) -> dict[str, np.ndarray]:
    """The weights of the main graph, less those that decide a shape or an attribute.

    They are floats, or the int8 weights of a deploy model's layers.
    """
    factors = (name for n in graph.nodes if n.op_type in PRODUCTS for name in n.inputs[1:2])
    in_int8 = {n for n in factors if n in graph.constants and graph.constants[n].dtype == np.int8}
    wanted = (graph.weights | in_int8) - _feeding(
        graph, lambda operand: operand and operand.is_static
    )
    return {name: array for name, array in graph.constants.items() if name in wanted}


def find_statistics(graph: OnnxGraph) -> set[str]:
    """The tensors that hold running statistics, which are measured and not trained."""
    return _feeding(graph, lambda operand: operand and operand.annotation == Statistic)


def _feeding(graph: OnnxGraph, test: Callable[[Parameter | None], object]) -> set[str]:
    """The operands that pass `test`, and the constants of which they are made."""
    nodes = [node for scope in graph.walk() for node in scope.nodes]
    known = {name for scope in graph.walk() for name in scope.constants}
    known_from: dict[str, list[str]] = {}
    for node in nodes:
        contents = _inputs(node, lambda operand: not (operand and operand.is_shape_only))
        if not node.subgraphs and known.issuperset(contents):
            known.update(node.writes)
            known_from |= dict.fromkeys(node.writes, contents)
        for body in node.subgraphs:
            handed = zip(reversed(body.inputs), reversed(node.inputs))
            known_from |= {inner.name: [outer] for inner, outer in handed if outer in known}
            known.update(inner.name for inner in body.inputs if inner.name in known_from)

    found: set[str] = set()
    pending = [name for node in nodes for name in _inputs(node, test)]
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += known_from.get(name, ())
    return found


def _inputs(node: OnnxNode, test: Callable[[Parameter | None], object]) -> list[str]:
    """The names of those inputs whose parser parameter passes `test`."""
    return [
        name
        for position, name in enumerate(node.inputs)
        if name and test(node.parser.input_at(position) if node.parser else None)
    ]

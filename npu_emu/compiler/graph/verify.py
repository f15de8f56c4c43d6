"""The invariants of a graph. The tests check them after every pass."""

from npu_emu.compiler.graph.ir import Graph, Node, Value
from npu_emu.ops import Op


class BrokenGraph(Exception):
    """A pass has a bug. No model can cause this."""


def verify(graph: Graph, *, converted: bool) -> None:
    """Raise `BrokenGraph` unless `graph` and its subgraphs are well formed.

    Before conversions are inserted, a node may read a value in another dtype or format than it is
    defined in. If `converted` is set, it may not, and each kernel must get the layouts it wants.
    """
    defined = {value.name: value for value in (*graph.inputs, *graph.weights)}
    for weight in graph.weights:
        _expect(weight.name in graph.arrays, f"weight {weight.name!r} has no array")

    def check_use(value: Value, reader: str) -> None:
        _expect(value.name in defined, f"{reader} reads {value.name!r}, which is not defined yet")
        given = defined[value.name]
        agree = value == given if converted else value.shape == given.shape
        _expect(agree, f"{reader} reads {value.name!r} as {value.desc}, but it is {given.desc}")

    names = set()
    for node in graph.steps:
        _expect(node.name not in names, f"two nodes are called {node.name!r}")
        names.add(node.name)
        for value in node.reads:
            check_use(value, f"node {node.name!r}")
        for value in node.results:
            _expect(value.name not in defined, f"{value.name!r} is defined twice")
            defined[value.name] = value
        _verify_node(node, converted)
        for inner in node.subgraphs:
            verify(inner, converted=converted)
    for value in (*graph.outputs, *graph.carried):
        check_use(value, "a result of the graph")


def _verify_node(node: Node, converted: bool) -> None:
    label = f"node {node.name!r}"
    _expect(0 < len(node.origins) == len(node.origin_types), f"{label} has no origins")
    _expect(
        len(node.onnx_outputs) in (0, len(node.results))
        and all(output.node in node.origins for output in node.onnx_outputs if output),
        f"{label} gives ONNX outputs that are not those of its origins",
    )
    _expect(
        not node.is_weight or all(value.is_weight for value in node.reads),
        f"{label} makes a weight of a value that is none",
    )
    if not isinstance(node.op, Op):
        return
    reads, writes = node.op.infer(*node.inputs)
    shapes = [[desc.origin_shape for desc in descs] for descs in (writes, node.outputs)]
    _expect(shapes[0] == shapes[1], f"{label} gives the shapes {shapes[0]}, not {shapes[1]}")
    if converted:
        for wanted, desc in zip((*reads, *writes), (*node.inputs, *node.outputs)):
            fits = wanted is None or (desc is not None and wanted.same_layout(desc))
            _expect(fits, f"{label} has an operand {desc}, where its kernel has {wanted}")


def _expect(condition: bool, message: str) -> None:
    if not condition:
        raise BrokenGraph(message)

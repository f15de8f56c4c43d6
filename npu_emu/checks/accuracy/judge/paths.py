"""What lies on the way to each output."""

from collections.abc import Sequence
from dataclasses import dataclass

from npu_emu.checks.accuracy.judge.decisions import decides
from npu_emu.compiler.graph import Graph, Node, Value
from npu_emu.compiler.graph.analysis import UseIndex, nested
from npu_emu.ops import Cast
from npu_emu.target.numerics.dtypes import is_float, is_integer


@dataclass(frozen=True, eq=False)
class OutputPath:
    """The nodes that lead to one output.

    Attributes:
        origins: the names of their ONNX nodes.
        decided: whether one of them turns floats into a decision.
        indexed: whether integers become floats on the way, so that whole numbers may be indices.
    """

    origins: frozenset[str] = frozenset()
    decided: bool = False
    indexed: bool = False


def output_paths(
    graph: Graph, names: Sequence[str], sizes_depend_on_data: bool
) -> dict[str, OutputPath]:
    index = UseIndex(graph)
    # A size that depends on data is a constant to the nodes after it, so no edge shows its cause.
    sized = [node for node in nested(graph.nodes) if decides(node)] if sizes_depend_on_data else []

    def path(output: Value) -> OutputPath:
        nodes = [*nested(index.ancestry([output])[0]), *sized]
        origins = frozenset(name for node in nodes for name in node.origins)
        return OutputPath(origins, any(map(decides, nodes)), any(map(_makes_floats, nodes)))

    return dict(zip(names, map(path, graph.outputs)))


def _makes_floats(node: Node) -> bool:
    if not isinstance(node.op, Cast):
        return False
    source = node.reads[0].dtype
    return is_integer(source) and source.itemsize > 1 and is_float(node.op.dst_type)

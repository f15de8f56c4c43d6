"""What the graph says about the way to each output, which decides how that is judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np

from npu_emu.checks.accuracy.ranking import ranks
from npu_emu.checks.accuracy.selection import selects, suppresses
from npu_emu.compiler.graph import Graph, Node, Value
from npu_emu.compiler.graph.analysis import UseIndex, nested
from npu_emu.ops import Add, Cast, ConcatD, Elementwise, Op, Reshape, Sub, Transpose
from npu_emu.ops.tensor.indexing import ScatterElements, ScatterNdUpdate
from npu_emu.ops.tensor.selection import NonZero
from npu_emu.target.numerics.dtypes import is_float, is_integer

_MOST_NESTED_CONCATS = 32


@dataclass(frozen=True, eq=False)
class OutputPath:
    """The nodes that lead to one output.

    Attributes:
        origins: the names of their ONNX nodes.
        selected: one of them picks candidates, so rows may come in another order.
        ranked: a TopK or an ArgMax is among them, and no NMS, so that an order may be the result.
        choices: each NMS, or else those of such nodes whose keys no selection has reordered.
        in_detector: the model has an NMS, so that its rows are a set.
        indexed: integers become floats on the way, so whole numbers may be indices.
        parts: for each element, the number of its part. Tensors that were concatenated are
            parts, and so are those that a constant has scaled very differently.
    """

    origins: frozenset[str] = frozenset()
    selected: bool = False
    ranked: bool = False
    choices: tuple[str, ...] = ()
    in_detector: bool = False
    indexed: bool = False
    parts: np.ndarray | None = None


def output_paths(
    graph: Graph, names: Sequence[str], small_gains: Mapping[str, np.ndarray]
) -> dict[str, OutputPath]:
    """`small_gains` is as in `Ranges`."""
    index = UseIndex(graph)
    in_detector = any(map(suppresses, nested(graph.steps)))

    def ancestors(values: Sequence[Value]) -> list[Node]:
        return list(nested(index.ancestry(values)[0]))

    first_rankings = {
        node.name
        for node in graph.nodes
        if ranks(node) and not any(map(selects, ancestors(node.reads)))
    }

    def is_scattered(value: Value) -> bool:
        node = index.producer(value)
        return node is not None and isinstance(node.op, ScatterElements | ScatterNdUpdate)

    def is_selected(output: Value, nodes: Sequence[Node]) -> bool:
        """What a NonZero picks and a scatter puts back, as in `x[mask] = y`, stays in its place."""
        unscattered = nested(index.ancestry([output], is_scattered)[0])
        reorders = (selects(node) and not isinstance(node.op, NonZero) for node in nodes)
        return any(map(selects, unscattered)) or any(reorders)

    def path(output: Value) -> OutputPath:
        nodes = ancestors([output])
        ranked = any(map(ranks, nodes)) and not any(map(suppresses, nodes))
        labels = _Parts(index, small_gains).labels(output)
        choices = [n for n in nodes if (n.name in first_rankings if ranked else suppresses(n))]
        return OutputPath(
            origins=frozenset(name for node in nodes for name in node.origins),
            selected=is_selected(output, nodes),
            ranked=ranked,
            choices=tuple(node.onnx_name for node in choices),
            in_detector=in_detector,
            indexed=any(map(_makes_floats_of_integers, nodes)),
            parts=labels if labels.any() else None,
        )

    return dict(zip(names, map(path, graph.outputs)))


def _makes_floats_of_integers(node: Node) -> bool:
    if not isinstance(node.op, Cast):
        return False
    source = node.reads[0].dtype
    return is_integer(source) and source.itemsize > 1 and is_float(node.op.dst_type)


class _Parts:
    def __init__(self, index: UseIndex, small_gains: Mapping[str, np.ndarray]) -> None:
        self._index, self._small_gains, self._numbers = index, small_gains, count()

    def labels(self, value: Value, depth: int = 0) -> np.ndarray:
        """Follows `value` back to its concatenations, through nodes that keep elements apart."""
        chain = []
        while (node := self._index.producer(value)) and (source := _only_source(node)):
            chain.append(node)
            value = source
        if node and isinstance(node.op, ConcatD) and depth < _MOST_NESTED_CONCATS:
            parts = [self.labels(part, depth + 1) for part in node.reads]
            labels = np.concatenate(parts, node.op.concat_dim)
        else:
            labels = np.broadcast_to(np.int32(next(self._numbers)), value.shape)
        # A sum mixes the scales again, as a LayerNorm's beta does after its gamma.
        after_sums = list(takewhile(lambda node: not isinstance(node.op, Add | Sub), chain))
        for node in reversed(chain):
            if isinstance(node.op, Reshape | Transpose):
                labels = node.op.compute(labels)  # type: ignore[arg-type, assignment]
            elif node.name in self._small_gains and node in after_sums:
                labels = np.where(self._small_gains[node.name], next(self._numbers), labels)
        return labels


def _only_source(node: Node) -> Value | None:
    """The input whose elements become those of the result one for one, if there is such."""
    op, computed = node.op, [value for value in node.reads if not value.is_weight]
    if not isinstance(op, Op) or len(computed) != 1:
        return None
    lanewise = isinstance(op, Elementwise) or op.converts
    keeps_shape = lanewise and computed[0].shape == node.results[0].shape
    return computed[0] if keeps_shape or isinstance(op, Reshape | Transpose) else None

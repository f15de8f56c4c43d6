"""Cuts a graph into pieces that compile quickly, and that equal pieces can share."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import partial

from npu_emu.compiler.graph import Graph, Node, Value
from npu_emu.compiler.graph.analysis import UseIndex
from npu_emu.runtime.boundaries import around_steady_nodes, at_repeated_blocks

# XLA's compile time grows faster than the length of a program.
SEGMENT_NODES = 200
# The weights of one segment are on the device twice while they are prepared.
SEGMENT_WEIGHT_BYTES = 1 << 28


def split(graph: Graph, steady: frozenset[str] = frozenset()) -> list[Graph]:
    """Segments in running order, each with the steps that prepare its own weights.

    The nodes in `steady`, which other shapes leave as they are, are kept apart from the rest.
    """
    pieces = around_steady_nodes(graph.nodes, steady) if steady else at_repeated_blocks(graph.nodes)
    index, chunks = UseIndex(graph), [chunk for piece in pieces or [()] for chunk in _chunks(piece)]
    segments = []
    for chunk in chunks:
        made = {value.name: value for node in chunk for value in node.results}
        inside = {node.name for node in chunk}
        outputs = [
            value
            for value in made.values()
            if index.is_result(value) or any(u.name not in inside for u in index.users(value))
        ]
        if chunk is chunks[-1]:
            outputs += dict.fromkeys(v for v in (*graph.outputs, *graph.carried) if v.is_weight)
        steps, leaves = index.ancestry(outputs, partial(_comes_from_outside, made))
        if outputs:
            inputs = tuple(value for value in leaves if not value.is_weight)
            weights = tuple(value for value in leaves if value.is_weight)
            segments.append(Graph(inputs, weights, tuple(steps), tuple(outputs)))
    return segments


def _comes_from_outside(made: Container[str], value: Value) -> bool:
    return not (value.is_weight or value.name in made)


def _chunks(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    chunk: list[Node] = []
    weight_bytes = 0
    for node in nodes:
        if len(chunk) >= SEGMENT_NODES or weight_bytes >= SEGMENT_WEIGHT_BYTES:
            yield chunk
            chunk, weight_bytes = [], 0
        chunk.append(node)
        weight_bytes += sum(4 * value.desc.size for value in node.reads if value.is_weight)
    yield chunk


def anonymous(graph: Graph, keep_origins: bool = False) -> Graph:
    """`graph` with numbers for names, so that it equals every graph of the same structure."""
    renamed = {v.name: replace(v, name=str(number)) for number, v in enumerate(graph.values)}

    def rename(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(renamed[value.name] for value in values)

    steps = tuple(
        Node(
            str(at),
            node.op,
            tuple(v and renamed[v.name] for v in node.sources),
            rename(node.results),
            node.origins[:keep_origins],
        )
        for at, node in enumerate(graph.steps)
    )
    return Graph(rename(graph.inputs), rename(graph.weights), steps, rename(graph.outputs))

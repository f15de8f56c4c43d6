"""Where to cut a graph's nodes, so that the pieces equal each other or those of another shape."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from npu_emu.compiler.graph import Graph, Node

# A shorter block compiles quickly anyway, and its result would have to be stored in between.
_SHORTEST_BLOCK, _LONGEST_BLOCK = 24, 1000
_PERIODS_TRIED = 16
_LEAST_STEADY_SHARE = 0.25


def _kind(node: Node) -> Hashable:
    return node.op, node.inputs, node.outputs


def at_repeated_blocks(nodes: Sequence[Node]) -> list[Sequence[Node]]:
    """Each of several equal blocks in a row, such as a transformer's layers, is a piece."""
    numbers: dict[Hashable, int] = {}
    kinds = [numbers.setdefault(_kind(node), len(numbers)) for node in nodes]
    cuts, live, start = [0], _live_bytes(nodes), 0
    while start < len(nodes):
        period, length = _repeat_at(kinds, start)
        if period >= _SHORTEST_BLOCK:
            # What is left over may lie before the blocks or after them.
            first = min(range(start, start + length % period + 1), key=live.__getitem__)
            cuts += range(first, start + length + 1, period)
        start += length if period >= _SHORTEST_BLOCK else 1
    return [
        nodes[first:end] for first, end in itertools.pairwise([*cuts, len(nodes)]) if first < end
    ]


def _repeat_at(kinds: list[int], start: int) -> tuple[int, int]:
    """The shortest period that repeats from `start` for long, and for how long; else (0, 0)."""
    at, end = start, start + _LONGEST_BLOCK
    for _ in range(_PERIODS_TRIED):
        try:
            at = kinds.index(kinds[start], at + 1, end)
        except ValueError:
            break
        period = at - start
        needed = max(period, _SHORTEST_BLOCK)
        if kinds[start : start + needed] == kinds[at : at + needed]:
            pairs = zip(kinds[start:], kinds[at:]) if period >= _SHORTEST_BLOCK else ()
            return period, period + sum(1 for _ in itertools.takewhile(_are_equal, pairs))
    return 0, 0


def _are_equal(pair: tuple[int, int]) -> bool:
    return pair[0] == pair[1]


def _live_bytes(nodes: Sequence[Node]) -> np.ndarray:
    """Before each node, the bytes that earlier ones have written and later ones still read."""
    last_read = {value.name: at for at, node in enumerate(nodes) for value in node.reads}
    changes = np.zeros(len(nodes) + 2)
    for at, node in enumerate(nodes):
        for value in node.results:
            changes[at + 1] += value.desc.nbytes
            changes[last_read.get(value.name, at) + 1] -= value.desc.nbytes
    return changes.cumsum()


def steady_nodes(graph: Graph, others: Sequence[Graph]) -> frozenset[str]:
    """The nodes that are the same as in the most similar of `others`, which are for other shapes.

    It is empty unless they are many, but not all.
    """

    def shared_with(other: Graph) -> frozenset[str]:
        kinds = {node.name: _kind(node) for node in other.nodes}
        return frozenset(node.name for node in graph.nodes if kinds.get(node.name) == _kind(node))

    steady = max(map(shared_with, others), key=len, default=frozenset())
    return (
        steady
        if _LEAST_STEADY_SHARE * len(graph.nodes) <= len(steady) < len(graph.nodes)
        else frozenset()
    )


def around_steady_nodes(nodes: Sequence[Node], steady: frozenset[str]) -> list[Sequence[Node]]:
    """As few pieces as can be, which hold in turn the steady nodes and the others.

    A decoder's new length changes only its attention. So the steady pieces are compiled already,
    and the others are the same in every layer.
    """
    producers = {value.name: node.name for node in nodes for value in node.results}
    phases: dict[str, int] = {}
    for node in nodes:
        earliest = max(
            (phases[producers[v.name]] for v in node.reads if v.name in producers), default=0
        )
        phases[node.name] = earliest + (earliest % 2 == (node.name in steady))
    # A node then moves up to its first reader, as a cache's conversion does to its own layer.
    first_read: dict[str, int] = {}
    for node in reversed(nodes):
        if (latest := first_read.get(node.name)) is not None:
            phases[node.name] = latest - (latest - phases[node.name]) % 2
        for name in (producers[v.name] for v in node.reads if v.name in producers):
            first_read[name] = min(first_read.get(name, phases[node.name]), phases[node.name])
    # What several layers read, such as the mask, goes before the first of them.
    common: set[str] = set()
    for node in reversed(nodes):
        own = phases[node.name]
        for name in (producers[v.name] for v in node.reads if v.name in producers):
            is_far = node.name not in steady and name not in steady and phases[name] < own
            if is_far or (node.name in common and phases[name] == own):
                common.add(name)
    pieces = defaultdict(list)
    for node in nodes:
        pieces[phases[node.name], node.name not in common].append(node)
    return [pieces[phase] for phase in sorted(pieces)]

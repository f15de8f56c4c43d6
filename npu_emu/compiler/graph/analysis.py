"""What can be read off a graph: producers and users, ancestry, and liveness."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from npu_emu.compiler.graph.ir import Graph, Node, Value

Step = TypeVar("Step")


def ancestry(
    wanted: Iterable[Value], producer: Callable[[Value], tuple[int, Node] | None]
) -> tuple[list[Node], list[Value]]:
    """The nodes that compute `wanted`, in order, and the values that those start from.

    `producer` gives a value's node with its position, or None for a value to start from.
    """
    nodes: dict[int, Node] = {}
    leaves: dict[str, Value] = {}
    pending = list(wanted)[::-1]
    while pending:
        value = pending.pop()
        found = producer(value)
        if found is None:
            leaves.setdefault(value.name, value)
        elif found[0] not in nodes:
            nodes[found[0]] = found[1]
            pending += found[1].reads[::-1]
    return [nodes[position] for position in sorted(nodes)], list(leaves.values())


class UseIndex:
    """The producer and the users of each value of one graph."""

    def __init__(self, graph: Graph) -> None:
        self._positions = {node.name: at for at, node in enumerate(graph.steps)}
        self._producers = {value.name: node for node in graph.steps for value in node.results}
        self._results = {value.name for value in (*graph.outputs, *graph.carried)}
        self._users: dict[str, list[Node]] = {}
        for node in graph.steps:
            for name in {value.name for value in node.reads}:
                self._users.setdefault(name, []).append(node)

    def position(self, node: Node) -> int:
        return self._positions[node.name]

    def producer(self, value: Value) -> Node | None:
        """Find the node that writes a value. An input or a stored weight has none."""
        return self._producers.get(value.name)

    def users(self, value: Value) -> Sequence[Node]:
        """The nodes that read it, each once, in order."""
        return self._users.get(value.name, ())

    def is_result(self, value: Value) -> bool:
        """Whether it is an output, or is carried to a later stage."""
        return value.name in self._results

    def ancestry(
        self, wanted: Iterable[Value], is_given: Callable[[Value], bool] = lambda value: False
    ) -> tuple[list[Node], list[Value]]:
        """The nodes that compute `wanted` from the values that are given or have no producer."""

        def producer(value: Value) -> tuple[int, Node] | None:
            node = None if is_given(value) else self.producer(value)
            return (self.position(node), node) if node else None

        return ancestry(wanted, producer)


def dead_after(
    steps: Sequence[Step], touches: Callable[[Step], Iterable[str]], live_out: Iterable[str]
) -> list[list[str]]:
    """For each step, the names that no later step touches, and that are not in `live_out`."""
    last = {name: position for position, step in enumerate(steps) for name in touches(step)}
    for name in live_out:
        last.pop(name, None)
    dead: list[list[str]] = [[] for _ in steps]
    for name, position in last.items():
        dead[position].append(name)
    return dead


def nested(nodes: Iterable[Node]) -> Iterator[Node]:
    """`nodes`, each after the nodes of its subgraphs."""
    for node in nodes:
        for inner in node.subgraphs:
            yield from nested(inner.steps)
        yield node


def all_values(graph: Graph) -> Iterator[Value]:
    """The values of `graph`, and of the graphs inside it."""
    yield from graph.values
    for node in graph.steps:
        for inner in node.subgraphs:
            yield from all_values(inner)


def concatenate(stages: Sequence[Graph]) -> Graph:
    """The stages of one model as one graph."""
    made = {value.name for stage in stages for node in stage.steps for value in node.results}
    inputs = {v.name: v for stage in stages for v in stage.inputs if v.name not in made}
    weights = {value.name: value for stage in stages for value in stage.weights}
    steps = {node.results[0].name: node for stage in stages for node in stage.steps}
    arrays = {name: array for stage in stages for name, array in stage.arrays.items()}
    return Graph(
        tuple(inputs.values()),
        tuple(weights.values()),
        tuple(steps.values()),
        stages[-1].outputs,
        arrays=arrays,
        fusions=tuple(dict.fromkeys(note for stage in stages for note in stage.fusions)),
    )

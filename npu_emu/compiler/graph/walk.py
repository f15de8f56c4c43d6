"""The one loop that evaluates a graph. What a node gives is up to the caller's evaluator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from npu_emu.compiler.graph.analysis import dead_after
from npu_emu.compiler.graph.ir import Graph, Node
from npu_emu.layout import Tensor

Env = dict[str, Any]
"""Tensors by value name. On a mesh, a tensor may also be held as its shards."""

Evaluator = Callable[[Node, tuple[Any, ...]], Sequence[Any]]


class Visit(NamedTuple):
    """A node that has just run."""

    node: Node
    inputs: tuple[Any, ...]
    outputs: Sequence[Any]


def bind_arrays(graph: Graph, arrays: Mapping[str, Any]) -> Env:
    """The graph's inputs and weights. `arrays` has device data by name, and overrides weights."""
    given = {**graph.arrays, **arrays}
    return {v.name: Tensor(given[v.name], v.desc) for v in (*graph.inputs, *graph.weights)}


def walk(graph: Graph, env: Env, evaluate: Evaluator) -> Iterator[Visit]:
    """Evaluate the steps in order, and yield after each.

    `env` starts with the graph's inputs and weights. A value leaves it after its last use, so at
    the end it holds the graph's results.
    """
    live_out = (value.name for value in (*graph.outputs, *graph.carried))
    for node, dead in zip(graph.steps, dead_after(graph.steps, Node.value_names, live_out)):
        inputs = tuple(env[value.name] if value else None for value in node.sources)
        outputs = evaluate(node, inputs)
        env |= zip((value.name for value in node.results), outputs)
        for name in dead:
            del env[name]
        yield Visit(node, inputs, outputs)


def run_graph(graph: Graph, env: Env, evaluate: Evaluator) -> list[Any]:
    """Walk to the end, and give the graph's outputs."""
    for _ in walk(graph, env, evaluate):
        pass
    return [env[value.name] for value in graph.outputs]

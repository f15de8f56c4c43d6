"""A lowered graph, compiled in segments."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import compress
from typing import Any

import jax
from jax import Array

from npu_emu._base.jax_internals import tuned_jit
from npu_emu.compiler.graph import Graph, Node
from npu_emu.compiler.graph.analysis import dead_after
from npu_emu.compiler.graph.walk import bind_arrays
from npu_emu.runtime.boundaries import steady_nodes
from npu_emu.runtime.collection import collection_paused
from npu_emu.runtime.executor import IndexCheck
from npu_emu.runtime.hoisting import WeightStore
from npu_emu.runtime.segment_code import SegmentCode, code_for
from npu_emu.runtime.segments import anonymous, split
from npu_emu.runtime.straight_through import StraightThroughExecutor, Unrounded, is_quantised
from npu_emu.runtime.width import at_full_width, uses_x64
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import x64_scope


class Program:
    """Runs a lowered graph on `env`: device data by value name, to which it adds its results.

    `relatives` are the same graph for other shapes, with which it shares what code it can.
    """

    def __init__(
        self,
        graph: Graph,
        numerics: Numerics,
        store: WeightStore | None = None,
        relatives: Sequence[Graph] = (),
        watches: bool = False,
    ) -> None:
        self.graph, self._numerics, self._store = graph, numerics, store or WeightStore()
        self._relatives, self._watches = relatives, watches

    @cached_property
    def _segments(self) -> list[tuple[Graph, SegmentCode]]:
        parts, self._relatives = split(self.graph, steady_nodes(self.graph, self._relatives)), ()
        # Repeated blocks share their code, in which the scopes have the names of the first.
        forms = list(map(anonymous, parts))
        firsts = dict(zip(forms[::-1], parts[::-1]))
        codes = {
            form: code_for(anonymous(part, keep_origins=True), self._numerics, self._watches)
            for form, part in firsts.items()
        }
        return [(part, codes[form]) for part, form in zip(parts, forms)]

    @cached_property
    def prepared(self) -> list[list[Array]]:
        """Each segment's weights, as its code reads them."""
        prepared = []
        with collection_paused():
            for part, code in self._segments:
                weights = [self.graph.arrays[value.name] for value in part.weights]
                with x64_scope(code.x64):
                    prepared.append(code.hoisted.preparation(weights, self._store))
        return prepared

    @cached_property
    def _prepared_and_compiled(self) -> list[list[Array]]:
        """XLA compiles the segments side by side while their weights are prepared."""
        with collection_paused(), ThreadPoolExecutor() as compilers:
            for code in dict.fromkeys(code for _, code in self._segments):
                code.compile_in(compilers)
            return self.prepared

    @cached_property
    def _dead_after(self) -> list[list[str]]:
        graph, parts = self.graph, [part for part, _ in self._segments]
        live_out = (value.name for value in (*graph.inputs, *graph.outputs, *graph.carried))
        return dead_after(parts, lambda part: (value.name for value in part.inputs), live_out)

    @cached_property
    def _straight_through(self) -> Callable[..., dict[str, Array]] | None:
        """A quantised graph is one piece: an integer between segments would lose its shadow."""
        graph, numerics = self.graph, self._numerics

        def run(arrays: dict[str, Array], floats: Unrounded) -> dict[str, Array]:
            env = bind_arrays(graph, arrays)
            StraightThroughExecutor(graph, numerics, floats).run(graph, env)
            return {value.name: env[value.name].data for value in (*graph.outputs, *graph.carried)}

        return tuned_jit(run) if is_quantised(graph) else None

    @property
    def code_sizes(self) -> dict[Hashable, int]:
        """The number of steps in each piece of compiled code that it holds."""
        return {code: len(code.graph.steps) for _, code in self._segments}

    def run(self, env: dict[str, Any]) -> list[Node]:
        """With the graph's own weights, prepared once. Raises on an index out of range.

        If it `watches`, it gives the nodes whose results were NaN or at their dtype's limit.
        """
        checks: list[IndexCheck] = []
        watched: list[tuple[list[Node], Array]] = []
        prepared = self._prepared_and_compiled
        for at, (part, code) in enumerate(self._segments):
            with jax.profiler.TraceAnnotation(_span(part)):
                results = code(prepared[at], [env[value.name] for value in part.inputs])
            checked = (part.steps[position] for position in code.checked_steps)
            checks += map(IndexCheck, checked, results[len(part.outputs) :])
            if code.watched_steps:
                watched.append(([part.steps[each] for each in code.watched_steps], results[-1]))
            self._advance(env, at, results)
        for check in checks:
            check.raise_if_failed()
        return [node for nodes, flags in watched for node in compress(nodes, flags.tolist())]

    def run_on(self, prepared: list[list[Array]], env: dict[str, Any]) -> None:
        """As a pure function of what `prepared` holds. It is not to be differentiated."""
        for at, (part, code) in enumerate(self._segments):
            with x64_scope(code.x64), jax.named_scope(_span(part)):
                results = code(prepared[at], list(at_full_width(part, env).values()))
            self._advance(env, at, results)

    def apply(
        self,
        env: dict[str, Any],
        params: Mapping[str, Any],
        floats: Unrounded | None = None,
    ) -> None:
        """As a pure function, with `params` in place of the weights of those names.

        With `floats`, gradients pass straight through quantised layers.
        """
        graph, weights = self.graph, {**self.graph.arrays, **params}
        if floats is not None and self._straight_through:
            with x64_scope(uses_x64(graph)):
                arrays = at_full_width(graph, env) | {
                    v.name: weights[v.name] for v in graph.weights
                }
                env |= self._straight_through(arrays, floats)
            return
        for at, (part, code) in enumerate(self._segments):
            with x64_scope(code.x64), jax.named_scope(_span(part)):
                inputs = list(at_full_width(part, env).values())
                results = code.pure(inputs + [weights[value.name] for value in part.weights])
            self._advance(env, at, results)

    def _advance(self, env: dict[str, Any], at: int, results: Sequence[Array]) -> None:
        env |= zip((value.name for value in self._segments[at][0].outputs), results)
        for name in self._dead_after[at]:
            del env[name]


def _span(part: Graph) -> str:
    """Where in the model a segment lies."""
    return (
        " to ".join(node.onnx_name for node in (*part.nodes[:1], *part.nodes[1:][-1:])) or "weights"
    )

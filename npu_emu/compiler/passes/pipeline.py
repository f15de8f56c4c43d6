"""The passes in their order, and their run over the stages of a model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from npu_emu.compiler.graph import Graph, Names, Node, Value
from npu_emu.compiler.passes.conversions import insert_conversions
from npu_emu.compiler.passes.dtypes import assign_dtypes
from npu_emu.compiler.passes.formats import assign_formats
from npu_emu.compiler.passes.fusion import fuse, keep_around_index_casts, skip_rounding_before_casts
from npu_emu.compiler.passes.kernel_forms import choose_kernel_forms
from npu_emu.compiler.passes.stand_ins import place_stand_ins
from npu_emu.compiler.passes.target import Target
from npu_emu.compiler.passes.widening import widen_exact_nodes

Pass = Callable[[Graph], Graph]


def pipeline(target: Target, names: Names, earlier: Mapping[str, Node]) -> list[Pass]:
    """`names` has the names that are taken, and `earlier` the producers in earlier stages."""
    return [
        partial(fuse, target=target, names=names),
        partial(widen_exact_nodes, target=target),
        assign_formats,
        lambda graph: assign_dtypes(graph, keep_around_index_casts(graph, target)),
        partial(skip_rounding_before_casts, target=target),
        partial(insert_conversions, target=target, names=names, earlier=earlier),
        partial(choose_kernel_forms, target=target),
        partial(place_stand_ins, target=target),
    ]


class Lowering:
    """Lowers the stages of one model in turn. A value keeps its name; only its desc changes."""

    def __init__(self, target: Target, names: Names) -> None:
        self._target, self._names = target, names
        self._producers: dict[str, Node] = {}

    def __call__(self, graph: Graph) -> Graph:
        graph = replace(graph, inputs=tuple(map(self._as_left, graph.inputs)))
        for run_pass in pipeline(self._target, self._names, self._producers):
            graph = run_pass(graph)
        self._producers |= {value.name: node for node in graph.steps for value in node.results}
        return graph

    def _as_left(self, value: Value) -> Value:
        """`value` in the dtype and format in which an earlier stage leaves it."""
        results = self._producers[value.name].results if value.name in self._producers else ()
        return next((result for result in results if result.name == value.name), value)

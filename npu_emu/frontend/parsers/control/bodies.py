"""What Loop and Scan share: a body that is parsed once, and rows that are stacked."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npu_emu._base import limits
from npu_emu.compiler.graph import Graph, Scan, Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.frontend.source import OnnxGraph
from npu_emu.layout import TensorDesc
from npu_emu.ops import ConcatD, Reshape
from npu_emu.ops.tensor.movement import StridedSliceD


class LoopBody:
    """Records the nodes that are emitted from now on, which read `states` and `rows`."""

    def __init__(self, node: Emitter, states: Sequence[Any], scanned: Sequence[Value] = ()) -> None:
        require(all(isinstance(state, Value) for state in states), "a state is not a tensor")
        self._context, self._builder = node.context, node.context.builder
        self._initial, self._scanned, self._start = states, scanned, len(self._builder.nodes)
        self.states = [self._builder.placeholder(state.desc) for state in states]
        self.rows = [self._builder.placeholder(TensorDesc(x.shape[1:], x.dtype)) for x in scanned]

    def inline(self, source: OnnxGraph, inputs: Sequence[Any]) -> list[Any]:
        """Parse `source` once for all trips; gives its outputs."""
        self._builder.open_bodies += 1
        try:
            return self._context.inline(source, inputs)
        finally:
            self._builder.open_bodies -= 1

    def graph(self, states: Sequence[Any], rows: Sequence[Any] = ()) -> tuple[Graph, list[Value]]:
        """The body that gives the next `states` and `rows`, and the values that it captures."""
        require(all(isinstance(x, Value) for x in (*states, *rows)), "a result is not a tensor")
        require(
            [x.desc for x in states] == [x.desc for x in self.states], "a state changes its shape"
        )
        [graph], captured = self._builder.bodies(
            self._start, [*self.states, *self.rows], [*states, *rows]
        )
        return graph, captured

    def scan(self, states: Sequence[Any], rows: Sequence[Any], length: int) -> list[Value]:
        """Run it `length` times; gives the last states and the stacked rows."""
        graph, captured = self.graph(states, rows)
        stacked = [TensorDesc((length, *row.shape), row.dtype) for row in rows]
        for desc in stacked:
            limits.check_fits_memory(f"its result {desc}", desc.nbytes)
        return self._context.record(
            Scan(graph, length, len(states), len(self.rows)),
            [*self._initial, *self._scanned, *captured],
            [*(state.desc for state in states), *stacked],
        )


def check_unrolling(trips: int) -> None:
    require(
        trips <= limits.UNROLLED_TRIPS,
        "its shapes or draws change from one trip to the next, so it is unrolled, and the limit "
        f"for that is {limits.UNROLLED_TRIPS:,} trips",
    )


def stack(node: Emitter, parts: Sequence[Value], axis: int = 0) -> Value:
    """`parts` along a new `axis`."""
    lifted = [node.emit(Reshape((*x.shape[:axis], 1, *x.shape[axis:])), x) for x in parts]
    return node.emit(ConcatD(axis), *lifted)


def stack_rows(node: Emitter, rows: Sequence[Value], declared: Declared) -> Value:
    """With no rows, the shape comes from what the body declares."""
    if rows:
        return stack(node, rows)
    row = (dim if isinstance(dim, int) else 0 for dim in declared.shape or ())
    return node.constant(np.zeros((0, *row), declared.dtype or np.float32))


def row_at(node: Emitter, x: Value, index: int, axis: int = 0) -> Value:
    row = node.emit(StridedSliceD([index], [index + 1], [1], [axis]), x)
    return node.emit(Reshape(x.shape[:axis] + x.shape[axis + 1 :]), row)

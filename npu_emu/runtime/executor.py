"""Evaluates the nodes of lowered graphs, control flow included.

Whole, stepwise, tiled and sharded runs and the checks all use `Executor`. They differ in the
methods that they override.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu._base.jax_internals import after, materialised
from npu_emu.compiler.graph import Control, Graph, If, Node, Scan, While
from npu_emu.compiler.graph.walk import Env, Visit, bind_arrays, run_graph, walk
from npu_emu.errors import NpuEmuError
from npu_emu.layout import Tensor
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Tensors, convert_dtype, zeros
from npu_emu.ops.nn.batch_norm import BNInference
from npu_emu.runtime.storing import in_memory, stored_nodes
from npu_emu.target.numerics import REFERENCE, Numerics
from npu_emu.target.numerics.dtypes import is_float, widened_dtype

_LARGE_WEIGHT = 1 << 17

State = tuple[list[Array], Array]
"""The states of a loop, and whether an index has been out of range so far."""


class IndexCheck(NamedTuple):
    """A node that takes indices, and a bool that says whether one was out of range."""

    node: Node
    failed: Array

    def raise_if_failed(self) -> None:
        if self.failed:
            node = self.node
            raise NpuEmuError(
                f"node {node.onnx_name!r} ({node.onnx_type}) got an index out of range"
            )


class Executor:
    """Runs each node at once. An index out of range raises if `checks_indices`, or is clamped."""

    def __init__(self, numerics: Numerics, *, checks_indices: bool = True) -> None:
        self.numerics, self.checks_indices = numerics, checks_indices

    def walk(self, graph: Graph, env: Env) -> Iterator[Visit]:
        return walk(graph, env, self.evaluate)

    def run(self, graph: Graph, env: Env) -> list[Any]:
        """The graph's outputs. `env` has its inputs and weights, and ends with its results."""
        return run_graph(graph, env, self.evaluate)

    def evaluate(self, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        """The outputs of one node."""
        if isinstance(node.op, Op):
            if self.checks_indices:
                self.check_indices(node.op, node, inputs)
            with jax.named_scope(node.onnx_name or node.op_type):
                return self.apply(node.op, node, inputs)
        arrays, failed = self._control(node.op, node, [x.data for x in inputs if x])
        if self.checks_indices:
            self.report(IndexCheck(node, failed))
        return tuple(map(Tensor, arrays, node.outputs))

    def apply(self, op: Op, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        """The outputs of a node whose operator is `op`."""
        if not any(desc.size for desc in node.outputs):
            return tuple(map(zeros, node.outputs))
        dtypes = tuple(desc.dtype for desc in node.outputs)
        return self.run_kernel(op, inputs, dtypes, self.numerics_of(node))

    def run_kernel(
        self, op: Op, inputs: Tensors, dtypes: tuple[np.dtype, ...], numerics: Numerics
    ) -> Sequence[Tensor]:
        return op.run(inputs, dtypes, numerics)

    def numerics_of(self, node: Node) -> Numerics:
        # Weights are prepared on the host, where nothing saturates.
        return REFERENCE if node.is_weight else self.numerics

    def check_indices(self, op: Op, node: Node, inputs: Tensors) -> None:
        if (failed := op.bad_index(*inputs)) is not None:
            self.report(IndexCheck(node, failed))

    def report(self, check: IndexCheck) -> None:
        check.raise_if_failed()

    def run_body(self, body: Graph, env: Env) -> tuple[list[Tensor], list[IndexCheck]]:
        """The outputs of a branch or of one trip, and the index checks that are still open."""
        tracer = TracingExecutor(body, self.numerics)
        return tracer.run(body, env), tracer.index_checks

    def _control(self, control: Control, node: Node, arrays: list[Array]) -> State:
        operands, captured = arrays[: control.operands], arrays[control.operands :]

        def run(body: Graph, arguments: Sequence[Array], failed: Array) -> State:
            given = dict(zip((value.name for value in body.inputs), (*arguments, *captured)))
            outputs, checks = self.run_body(body, bind_arrays(body, given))
            failed = reduce(jnp.logical_or, (check.failed for check in checks), failed)
            return [output.data for output in outputs], failed

        none_failed = jnp.asarray(False)
        match control:
            case If(then, otherwise):
                branches = (partial(run, body, ()) for body in (then, otherwise))
                return lax.cond(operands[0].reshape(()), *branches, none_failed)
            case While(body):

                def goes_on(state: State) -> Array:
                    trips, limit, condition = state[0][:3]
                    return condition & (trips < limit)

                return lax.while_loop(goes_on, lambda s: run(body, *s), (operands, none_failed))
            case Scan(body, length, carried):

                def trip(state: State, rows: list[Array]) -> tuple[State, list[Array]]:
                    outputs, failed = run(body, [*state[0], *rows], state[1])
                    return (outputs[:carried], failed), outputs[carried:]

                start = operands[:carried], none_failed
                if length == 0:  # Without jit, lax.scan needs a trip to learn the shapes.
                    empty = [zeros(desc).data for desc in node.outputs[carried:]]
                    return [*start[0], *empty], none_failed
                (states, failed), stacked = lax.scan(trip, start, operands[carried:], length)
                return [*states, *stacked], failed


class TracingExecutor(Executor):
    """Builds one XLA program of `graph`. Its `index_checks` are to be raised once that has run."""

    def __init__(self, graph: Graph, numerics: Numerics) -> None:
        super().__init__(numerics)
        self.index_checks: list[IndexCheck] = []
        self._stored = stored_nodes(graph)

    def apply(self, op: Op, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        outputs = super().apply(op, node, inputs)
        return tuple(map(in_memory, outputs)) if node.name in self._stored else outputs

    def report(self, check: IndexCheck) -> None:
        self.index_checks.append(check)


class WatchingExecutor(TracingExecutor):
    """Also flags each node that gives a NaN, or a value at the limit of its dtype.

    It looks before a result is rounded, since saturation would hide both.
    """

    def __init__(self, graph: Graph, numerics: Numerics) -> None:
        super().__init__(graph, numerics)
        self.at_limit: dict[str, Array] = {}
        self._watched: str | None = None

    def apply(self, op: Op, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        self._watched = None if node.is_weight or op.moves_data or op.exact else node.name
        return super().apply(op, node, inputs)

    def run_kernel(
        self, op: Op, inputs: Tensors, dtypes: tuple[np.dtype, ...], numerics: Numerics
    ) -> Sequence[Tensor]:
        if self._watched is None:
            return op.run(inputs, dtypes, numerics)
        unrounded = op.run(inputs, tuple(map(widened_dtype, dtypes)), numerics)
        flags = [
            ~(jnp.abs(y.data) < float(jnp.finfo(dtype).max)).all()
            for y, dtype in zip(unrounded, dtypes)
            if is_float(dtype)
        ]
        if flags:
            self.at_limit[self._watched] = reduce(jnp.logical_or, flags)
        return [convert_dtype(y, dtype, numerics) for y, dtype in zip(unrounded, dtypes)]


class JustInTimeExecutor(TracingExecutor):
    """For weights that are arguments, and so are rounded and packed on each call.

    XLA would do that for all of them first, into fresh memory whose page faults take longer than
    the products. So each large weight waits for the product before its own, and memory is reused.
    A batch norm's scale and shift are stored, or XLA would fold and round them for every pixel.
    """

    def __init__(self, graph: Graph, numerics: Numerics) -> None:
        super().__init__(graph, numerics)
        self._large = {value.name for value in graph.weights if value.desc.size >= _LARGE_WEIGHT}
        self._anchor: Array | None = None
        self._per_channel = {
            value.name
            for node in graph.nodes
            if isinstance(node.op, BNInference)
            for value in node.reads
            if value.is_weight and value.desc.size
        }

    def apply(self, op: Op, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        if node.is_weight and (anchor := self._anchor) is not None:
            inputs = tuple(
                Tensor(after(x.data, anchor), x.desc) if v and x and v.name in self._large else x
                for v, x in zip(node.sources, inputs)
            )
        outputs = super().apply(op, node, inputs)
        if op.unit == "cube" and is_float(outputs[0].desc.dtype) and outputs[0].desc.size:
            self._anchor = outputs[0].data
        return [
            Tensor(materialised(y.data), y.desc) if value.name in self._per_channel else y
            for value, y in zip(node.results, outputs)
        ]

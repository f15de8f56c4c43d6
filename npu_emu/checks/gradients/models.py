"""A model's gradients: each node as the chip runs it, and then the whole chain in float64."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from npu_emu._base.reporting.progress import track
from npu_emu.checks.distances import typical
from npu_emu.checks.gradients.judge import Findings, judge
from npu_emu.checks.gradients.problem import Problem
from npu_emu.checks.gradients.search import QUICK
from npu_emu.checks.judging import Demands, OpCall
from npu_emu.checks.samples import operand_names, takes_gradient
from npu_emu.compiler.graph import Graph, Node
from npu_emu.compiler.graph.walk import bind_arrays, run_graph
from npu_emu.layout import Tensor
from npu_emu.layout.padding import fill_padding
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops import Cast, Op
from npu_emu.ops.core.operands import Tensors
from npu_emu.runtime import Model
from npu_emu.runtime.executor import Executor
from npu_emu.runtime.straight_through import quantising_nodes
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import FLOAT64, is_float

# Among many activations a step always crosses a few kinks.
_END_TO_END_RTOL = 1e-3


def check_model(model: Model, inputs: Any, rng: Generator, demands: Demands) -> Iterator[Findings]:
    graph, numerics, feeds = (
        model.compiler.lower(inputs),
        model.numerics,
        model.compiler.feeds(inputs),
    )
    env = bind_arrays(graph, feeds)
    visits = Executor(numerics).walk(graph, dict(env))
    seen: dict[str, Tensor] = {}
    for node, sources, results in track(visits, "Checking nodes", len(graph.steps)):
        seen |= {value.name: sources[at] for at, value in _held_inputs(node).items()}
        if not isinstance(node.op, Op):
            seen |= {value.name: tensor for value, tensor in zip(node.results, results)}
            yield Findings([], 0, [f"{node.op_type} {node.name!r} is held constant, not checked."])
        elif _is_differentiable(node) and not (node.op.converts or node.is_weight):
            findings = _check_node(node.op, node, sources, numerics, rng, demands)
            yield findings._replace(results=[replace(r, node=node.name) for r in findings.results])
    if names := [node.onnx_name for node in quantising_nodes(graph)]:
        note = "pass straight-through gradients, which no difference can check, and are set aside"
        yield Findings([], 0, [f"{len(names):,} quantising node(s) {note}: {', '.join(names)}."])
    stored = {name: model.compiler.weights.stored[name] for name in model.params}
    everything = {**feeds, **stored} | feeds  # A given input wins over its default.
    variables = {name: x for name, x in everything.items() if is_float(x.dtype)}
    yield _check_whole(graph, numerics, env, variables, seen, rng, demands)


def _is_differentiable(node: Node) -> bool:
    assert isinstance(node.op, Op)
    gives_floats = any(is_float(desc.dtype) and desc.size for desc in node.outputs)
    return gives_floats and bool(takes_gradient(node.op, node.inputs))


def _held_inputs(node: Node) -> dict[int, Any]:
    """By position, the sources through which no gradient flows, such as RoIs and indices."""
    if not isinstance(node.op, Op):
        return {}
    free = takes_gradient(node.op, node.inputs) if _is_differentiable(node) else []
    return {at: value for at, value in enumerate(node.sources) if value and at not in free}


def _run(op: Op, node: Node, numerics: Numerics, *inputs: Tensor | None) -> tuple[Tensor, ...]:
    """The node's kernel; if an input has been widened, so are the results."""
    is_wide = any(x and x.desc.dtype == FLOAT64 for x in inputs)
    if is_wide and isinstance(op, Cast) and is_float(op.dst_type):
        op = Cast(FLOAT64)
    call = OpCall(op, numerics, tuple(desc.dtype for desc in node.outputs))
    # In a model the producer clears the padding, and with it any gradient there.
    return call(*(x and fill_padding(x) for x in inputs))


def _check_node(
    op: Op, node: Node, inputs: Tensors, numerics: Numerics, rng: Generator, demands: Demands
) -> Findings:
    problem = Problem(
        partial(_run, op, node, numerics),
        inputs,
        operand_names(op, len(inputs)),
        takes_gradient(op, node.inputs),
        linear=op.linear,
        on_chip=not numerics.is_reference,
    )
    return judge(problem, QUICK, rng, demands)


def _check_whole(
    graph: Graph,
    numerics: Numerics,
    env: Mapping[str, Tensor],
    variables: Mapping[str, Any],
    seen: Mapping[str, Tensor],
    rng: Generator,
    demands: Demands,
) -> Findings:
    """All float inputs and weights form one vector, in which each has a typical size of 1."""
    wide = {name: np.asarray(x, np.float64) for name, x in variables.items()}
    scales = {name: typical(x) or 1.0 for name, x in wide.items()}
    ends = np.cumsum([x.size for x in wide.values()], dtype=int)
    if not (ends.any() and any(is_float(value.dtype) for value in graph.outputs)):
        return Findings([], 0, ["No float output depends on a float input or weight."])

    def widened(tensor: Tensor) -> Tensor:
        floats = is_float(tensor.desc.dtype)
        return Tensor.like(tensor.desc, tensor.data.astype(FLOAT64)) if floats else tensor

    def evaluate(node: Node, inputs: Tensors) -> list[Tensor]:
        """In float64. What takes no gradient, and control flow, stay as the chip's run had them."""
        if not isinstance(node.op, Op):
            return [widened(seen[value.name]) for value in node.results]
        held = {at: seen[value.name] for at, value in _held_inputs(node).items()}
        operands = (held.get(at, tensor) for at, tensor in enumerate(inputs))
        return list(map(widened, _run(node.op, node, numerics, *operands)))

    def outputs(vector: Tensor) -> list[Array]:
        parts = zip(wide.items(), jnp.split(vector.data, ends[:-1]))
        varied = {
            name: as_tensor(part.reshape(x.shape) * scales[name]) for (name, x), part in parts
        }
        start = {name: widened(varied.get(name, tensor)) for name, tensor in env.items()}
        return [output.data for output in run_graph(graph, start, evaluate)]

    vector = as_tensor(np.concatenate([x.ravel() / scales[name] for name, x in wide.items()]))
    problem = Problem(outputs, [vector], ["inputs and weights"], [0])
    findings = judge(problem, QUICK, rng, demands, _END_TO_END_RTOL)
    result = replace(findings.results[0], node="end to end")
    if fault := result.fault:
        at = int(np.searchsorted(ends, fault.index[0], side="right"))
        name, x = list(wide.items())[at]
        index = tuple(map(int, np.unravel_index(fault.index[0] - ends[at] + x.size, x.shape)))
        actual, expected = fault.actual / scales[name], fault.expected / scales[name]
        fault = replace(fault, index=index, device_index=index, actual=actual, expected=expected)
        result = replace(result, input=name, fault=replace(fault, cause=None))
    return findings._replace(results=[result])

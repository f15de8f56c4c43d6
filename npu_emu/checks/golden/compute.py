"""The tensors of a golden folder, for an operator or a model."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from npu_emu.checks.judging import Expectation, Intermediates, OpCall
from npu_emu.checks.samples import (
    draw_cotangent,
    host_tensor,
    operand_names,
    saved_statistics,
    takes_gradient,
)
from npu_emu.compiler.graph import Graph
from npu_emu.errors import NpuEmuError
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor, to_numpy
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Tensors, descs_of, used_outputs
from npu_emu.runtime import Model
from npu_emu.runtime.width import uses_x64
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import is_float, x64_scope

Named = dict[str, Tensor]
ByRole = dict[str, Named]


def describe_op(op: Op) -> dict[str, Any]:
    attributes = {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}
    return {"op": op.op_type, "attributes": attributes}


def of_op(op: Op, inputs: Tensors, numerics: Numerics, rng: Generator | None) -> ByRole:
    """Without `rng`, which draws the dy, there are no gradients."""
    names = operand_names(op, len(inputs))

    def outputs(changed: Mapping[str, Tensor]) -> Named:
        results = used_outputs(op(*map(changed.get, names, inputs), numerics=numerics))
        return {"y" if len(results) == 1 else f"y{at + 1}": y for at, y in enumerate(results)}

    given = {name: tensor for name, tensor in zip(names, inputs) if tensor}
    tensors = {"input": given, "output": outputs({})}
    variables = {names[at]: given[names[at]] for at in takes_gradient(op, descs_of(inputs))}
    saved = [list(tensors["output"])[at] for at in saved_statistics(op, descs_of(inputs))]
    with x64_scope(True):
        return tensors | _backward(outputs, variables, tensors["output"], rng, saved)


def expectations_of(
    op: Op, inputs: Tensors, tensors: ByRole, numerics: Numerics, kinds: Intermediates | None
) -> dict[tuple[str, str], Expectation]:
    """For the float results of `of_op`, by role and name. One that allows no error has only its
    exact value; an operator that has no float64 form, or that computes nothing, has not even that.
    """
    call, found = OpCall(op, numerics), dict[tuple[str, str], Expectation]()
    for role, dy in ("output", None), ("gradient", list(tensors.get("dy", {}).values())):
        floats = {name: y for name, y in tensors.get(role, {}).items() if is_float(y.desc.dtype)}
        if case := call.case(inputs, [y.desc for y in floats.values()], kinds, dy):
            with suppress(NpuEmuError):
                if dy is None and call.is_plain_sum(inputs, kinds):
                    expectations = case.references(call.sum_bounds(inputs, [*floats.values()]))
                else:
                    expectations = case.expectations() or case.references()
                found |= {(role, name): each for name, each in zip(floats, expectations)}
    return found


def of_model(model: Model, inputs: Any, rng: Generator | None) -> ByRole:
    """Inputs and outputs are ND, as at a compiled model's border. A weight's gradient has the
    layout and dtype in which the chip holds that weight."""
    target = model.compiler.options.target
    by_formula = dataclasses.replace(target, numerics=target.numerics.by_formula())
    model = Model(model.compiler.retarget(by_formula))
    feeds, graph = model.compiler.feeds(inputs), model.compiler.lower(inputs)

    weights = {
        name: model.compiler.weights.stored[name] for name in model.params if name not in feeds
    }
    stored = {name: x for name, x in weights.items() if is_float(x.dtype)}

    def outputs(changed: Mapping[str, Tensor]) -> Named:
        params = {name: changed[name].data for name in stored}
        fed = {name: changed[name].data if name in changed else x for name, x in feeds.items()}
        return _as_tensors(model.apply(params, fed))

    tensors = {"input": _as_tensors(feeds), "output": _as_tensors(model(feeds))}
    everything = tensors["input"] | _as_tensors(stored)
    variables = {name: x for name, x in everything.items() if is_float(x.desc.dtype)}
    with x64_scope(uses_x64(graph)):
        tensors |= _backward(outputs, variables, tensors["output"], rng)
    gradients = tensors.get("gradient", {})
    for name in gradients.keys() & stored.keys():
        gradient = gradients[name]
        gradients[name] = host_tensor(gradient.data, _as_stored(graph, name) or gradient.desc)
    return tensors


def _backward(
    outputs: Callable[[Named], Named],
    variables: Named,
    results: Named,
    rng: Generator | None,
    without_dy: Collection[str] = (),
) -> ByRole:
    floats = {name: y.desc for name, y in results.items() if is_float(y.desc.dtype)}
    if not (rng and variables and floats):
        return {}
    arrays = [to_numpy(x).astype(np.float64) for x in variables.values()]

    def cotangent(name: str) -> np.ndarray:
        drawn = draw_cotangent(to_numpy(results[name]).astype(np.float64), arrays, rng)
        return np.zeros_like(drawn) if name in without_dy else drawn

    dy = {name: host_tensor(cotangent(name), desc) for name, desc in floats.items()}

    def data(variables: Named) -> dict[str, Any]:
        return {name: y.data for name, y in outputs(variables).items() if name in floats}

    try:
        [gradients] = jax.vjp(data, variables)[1]({name: x.data for name, x in dy.items()})
    except ValueError as error:
        cause = str(error).partition(". ")[0]
        raise NpuEmuError(
            f"it has no gradient ({cause}); leave gradients out (--forward_only)"
        ) from error
    return {"dy": dy, "gradient": {name: gradients[name] for name in variables}}


def _as_tensors(arrays: Mapping[str, Any]) -> Named:
    return {name: as_tensor(x) for name, x in arrays.items()}


def _as_stored(graph: Graph, weight: str) -> TensorDesc | None:
    """Follows the conversions that lowering puts after a weight."""
    desc = None
    for node in graph.steps:
        if node.inserted and node.reads[0].name == weight:
            weight, desc = node.results[0].name, node.outputs[0]
    return desc

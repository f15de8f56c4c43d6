"""`check_tiling`: node by node, and then end to end."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npu_emu._base.jax_internals import is_traced
from npu_emu._base.reporting.progress import track
from npu_emu._base.storage import PathLike
from npu_emu.checks.data.arrays import ARRAY_SUFFIXES, read_array, read_raw
from npu_emu.checks.distances import gap
from npu_emu.checks.judging import Demands, Expectation, judge_result
from npu_emu.checks.tiling.bounds import drift, finite
from npu_emu.checks.tiling.kernels import Hooks
from npu_emu.checks.tiling.nodes import Checker, NodeCheck
from npu_emu.checks.tiling.report import OutputCheck, TilingReport
from npu_emu.checks.tiling.sensitivity import effect_of_rounding
from npu_emu.compiler.graph import Node
from npu_emu.compiler.graph.walk import bind_arrays, walk
from npu_emu.errors import blame, require
from npu_emu.layout import Tensor, TensorDesc, unpack
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Tensors
from npu_emu.runtime import Model
from npu_emu.runtime.executor import Executor
from npu_emu.runtime.inputs import Feeds
from npu_emu.runtime.width import uses_x64
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import is_float, x64_scope
from npu_emu.tiling import Plan, Tile, load_plan, make_plan
from npu_emu.tiling.plan.file import from_document
from npu_emu.tiling.plan.request import ByAxis
from npu_emu.tiling.plan.subject import bind
from npu_emu.tiling.run.mesh import Devices

_AMPLIFIES = "the model amplifies rounding: each node of the tiled run is within its own bound"


def check_tiling(
    model_or_op: Model | Op,
    inputs: Feeds,
    tiles: int | ByAxis | None = None,
    *,
    devices: Devices | None = None,
    plan: Plan | PathLike | None = None,
    must_fit: bool | None = None,
    kernel: Callable[..., Any] | None = None,
    input_ranges: Callable[[Tile], Any] | None = None,
    combine: Callable[[list[Any]], Any] | None = None,
    junk: bool | float = False,
    actual: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    numerics: Numerics | None = None,
    intermediates: str | Sequence[str] | None = None,
    standard: str | None = None,
    **cutting: Any,
) -> TilingReport:
    """Run in tiles or shards, and compare each node and then the outputs with the whole run.

    Args:
        model_or_op: a model from `load`, or an operator.
        inputs: arrays, as for a call. An operator takes a list, or a dict by name.
        tiles: a count for each node, or counts by axis, as for `tiling.make_plan`.
        devices: shard over this many devices, or over a mesh, as for `tiling.make_plan`.
        plan: a `Plan` or its file, in place of the arguments that say how to cut.
        must_fit: False judges the arithmetic alone. The default is that of `tiling.make_plan`.
        kernel: `kernel(tile, *tensors)` computes a tile from slices of the device arrays, and
            returns its device data, or None to skip it. It may be plain NumPy. Where an online
            axis is cut, it returns the tile's statistics, and `combine` merges those.
        input_ranges: `input_ranges(tile)` gives `{input: {origin axis: (first, last)}}`. Input
            outside those ranges is filled with junk, so a short halo fails the check.
        combine: `combine(partials)` joins the partial results of one output tile.
        junk: fill the inputs' padding with NaN, or with this number.
        actual: what a real kernel wrote for the one node that is cut: a .bin or .npy file, an
            array or a Tensor, or a list with one for each output.
        rtol: in place of each node's own bound, let a float be off by atol + rtol |expected|.
        atol: by default, rtol times the typical size of the expected values.
        numerics: the chip's behaviour, for an operator.
        intermediates: what `kernel` or `actual` holds in 16 bits, as for `check_gradients`.
        standard: let this acceptance standard of Huawei's, "A", "B" or "C", judge them.
        **cutting: any other argument of `tiling.make_plan`. If nothing says how to cut, the
            planner chooses.

    Returns:
        A report with `ok`, `outputs`, `mismatches` and the `plan`.

    Examples:
        >>> import numpy as np, npu_emu as npu
        >>> a, b = np.random.default_rng(0).normal(size=(2, 32, 32)).astype("float16")
        >>> npu.check_tiling(npu.ops.MatMulV2(), [a, b], tiles={"M": 2, "K": 2}).ok
        True
    """
    hooks = Hooks(kernel, input_ranges, combine, junk)
    require(actual is None or not (kernel or input_ranges or combine), "give actual or your code")
    demands = Demands.of(rtol, atol, intermediates, standard)
    require(
        kernel is not None or actual is not None or not demands.needs_kernel,
        "intermediates and standard are for your own kernel; give it as kernel= or actual=",
    )
    cutting |= {"tiles": tiles, "devices": devices}
    if plan is None:
        plan = make_plan(model_or_op, inputs, numerics=numerics, must_fit=must_fit, **cutting)
    else:
        clashing = [name for name, value in cutting.items() if value is not None]
        require(not clashing, f"a plan says how to cut, so leave out {' and '.join(clashing)}")
        plan = _plan_for(plan, model_or_op, inputs, numerics)
        plan = plan if must_fit is None else plan.judging_fit(must_fit)
    feeds = plan.subject.feeds(inputs)
    require(not is_traced(feeds), "a check needs values; under jax.jit or grad use plan.run")
    given = {}
    if actual is not None:
        node = plan.node().node
        given[node.name] = _read_outputs(actual, node.outputs)
    checker = Checker(plan, hooks, demands)
    with x64_scope(uses_x64(plan.graph)), np.errstate(all="ignore"):
        nodes, outputs = _walk(checker, feeds, given, follow_tiles=isinstance(model_or_op, Op))
        if isinstance(model_or_op, Op):
            return TilingReport(plan, outputs, nodes, ())
        if given or hooks != Hooks():
            tiled = _walk(checker, feeds, given, follow_tiles=True)[1]
        else:
            tiled = plan.run(inputs)
        ends = _compare_outputs(plan, tiled, outputs, outputs, {})
        if all(node.ok for node in nodes) and not all(output.ok for output in ends):
            # The rest of the bound costs further runs, and can only widen it.
            rechecked, stepwise = _walk(checker, feeds, given, follow_tiles=True)
            if all(node.ok for node in rechecked):
                effects = effect_of_rounding(plan, feeds)
                ends = _compare_outputs(plan, tiled, outputs, stepwise, effects)
    return TilingReport(plan, tiled, nodes, ends)


def _plan_for(plan: Any, source: Model | Op, inputs: Any, numerics: Numerics | None) -> Plan:
    if isinstance(plan, str | os.PathLike):
        return load_plan(plan, source, inputs, numerics=numerics)
    require(isinstance(plan, Plan), "plan takes what tiling.make_plan returns, or its file")
    if numerics is None and isinstance(source, Op):
        numerics = plan.subject.numerics
    subject = bind(source, inputs, numerics)
    return plan if subject == plan.subject else from_document(plan.to_dict(), subject, plan.mesh)


def _walk(
    checker: Checker,
    feeds: Mapping[str, Any],
    given: Mapping[str, Sequence[Tensor]],
    *,
    follow_tiles: bool,
) -> tuple[tuple[NodeCheck, ...], Any]:
    """Run each node whole and in tiles. The next one reads the whole result, or the tiled one."""
    plan = checker.plan
    plans = {node.name: node for node in plan.nodes}
    checks = {n.name: NodeCheck(n.name, n.node.op_type, n.describe()) for n in plan.nodes}
    executor = Executor(plan.subject.numerics)
    always = bool(checker.hooks != Hooks()) and len(plans) == 1

    def both(node: Node, inputs: Tensors) -> Sequence[Tensor]:
        own = plans.get(node.name)
        if not own or not (own.splits or always or node.name in given):
            return executor.evaluate(node, inputs)
        with blame(f"node {node.name!r}"):
            checks[node.name], whole, tiled = checker.judge(own, inputs, given.get(node.name))
        on_host = (Tensor(np.asarray(y.data), y.desc) for y in tiled)  # type: ignore[arg-type]
        return list(on_host) if follow_tiles else whole

    env = bind_arrays(plan.graph, feeds)
    for _ in track(walk(plan.graph, env, both), "Checking nodes", len(plan.graph.steps)):
        pass
    return tuple(checks.values()), plan.subject.results({name: y.data for name, y in env.items()})


def _compare_outputs(
    plan: Plan,
    tiled: Mapping[str, np.ndarray],
    whole: Mapping[str, np.ndarray],
    stepwise: Mapping[str, np.ndarray],
    effects: Mapping[str, float],
) -> tuple[OutputCheck, ...]:
    """A threshold or a sort can turn one step of rounding into another result.

    So an output may also follow the `stepwise` tiled run, all of whose nodes are right. And as XLA
    fuses the tiled program, which rounds in yet another way, it may be off by twice the `effects`
    that rounding has on it.
    """
    graph, numerics = plan.subject.graph, plan.subject.numerics
    dtypes = {desc.dtype for node in graph.nodes for desc in node.outputs}

    def compared(name: str, y: np.ndarray) -> OutputCheck:
        got, exact, other = (finite(run[name], y.dtype) for run in (tiled, whole, stepwise))
        allowed = drift(y, dtypes, len(graph.nodes), numerics)
        widest = max(allowed, 2 * effects.get(name, 0))
        expectation = Expectation.within(TensorDesc(y.shape, y.dtype), exact, widest)
        ok = judge_result(got, replace(expectation, emulated=other)).ok
        error = float(gap(got, exact).max(initial=0))
        return OutputCheck(name, error, allowed, ok, _AMPLIFIES * (ok and error > allowed))

    return tuple(compared(*item) for item in whole.items())


def _read_outputs(actual: Any, descs: Sequence[TensorDesc]) -> list[Tensor]:
    listed = list(actual) if isinstance(actual, list | tuple) else [actual]
    require(len(listed) == len(descs), f"the node has {len(descs)} outputs, not {len(listed)}")
    return list(map(_read_output, listed, descs))


def _read_output(given: Any, desc: TensorDesc) -> Tensor:
    if isinstance(given, str | os.PathLike):
        typed = Path(given).suffix.lower() in ARRAY_SUFFIXES
        given = read_array(given) if typed else read_raw(given, desc)
    tensor = as_tensor(given)
    moved = isinstance(given, Tensor) and not tensor.desc.same_layout(desc)
    data = np.asarray(unpack(tensor) if moved else tensor.data)
    require(
        data.shape in (desc.shape, desc.origin_shape)
        and is_float(data.dtype) == is_float(desc.dtype),
        f"the kernel's output is {data.dtype}{list(data.shape)}, but the node gives {desc}",
    )
    data = data if data.shape == desc.shape and not moved else desc.blocking.pack(data)
    return Tensor(data.astype(desc.dtype), desc)  # type: ignore[arg-type]

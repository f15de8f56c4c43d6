"""Lowers a model or an operator for its shapes, and times the kernels that result."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import jax

from npu_emu._base.arguments import as_flag
from npu_emu._base.storage import PathLike
from npu_emu.compiler.graph import Graph, If, Node, Scan, While
from npu_emu.compiler.graph.analysis import nested
from npu_emu.compiler.passes.fusion import group_kernels
from npu_emu.errors import require
from npu_emu.ops import Op, TransData
from npu_emu.ops.core.operands import Signature
from npu_emu.ops.cube.matmul import MatrixProduct
from npu_emu.runtime import Model
from npu_emu.target.atc.parsers import device_op_of
from npu_emu.target.chips import Chip
from npu_emu.target.numerics import Numerics
from npu_emu.tiling.estimating.op_summary import read_op_summary
from npu_emu.tiling.estimating.profile import compare_with_profile
from npu_emu.tiling.estimating.report import Estimate, Row
from npu_emu.tiling.plan.subject import BoundSubject, as_shapes, bind
from npu_emu.tiling.timing.accuracy import Family, range_of
from npu_emu.tiling.timing.kernels import kernel_time, kernel_traffic, members_of
from npu_emu.tiling.timing.library import library_time, operations, traffic_of
from npu_emu.tiling.timing.result import NO_TIME, Time
from npu_emu.tiling.timing.work import multiplies_integers

_AI_CPU, _CONVERSION = "AI CPU", "conversion"

_Timed = tuple[Estimate, Sequence[Node]]
"""An estimate whose rows are still in the order of these, its kernels."""


def estimate(
    model_or_op: Model | Op,
    inputs: Any = None,
    *,
    numerics: Numerics | None = None,
    warm: bool = False,
    profile: PathLike | None = None,
) -> Estimate:
    """Estimate the time that a device takes, by formulas on shapes.

    A model has a row for each node that `model.lower` shows, on the chip that it was loaded for.
    Nothing runs, unless a size depends on data: then it needs arrays, and runs up to there.

    Args:
        model_or_op: a model from `load`, or an operator.
        inputs: as for a call. `TensorDesc`s or `jax.ShapeDtypeStruct`s are enough, and a model
            whose file fixes its shapes needs none.
        numerics: the chip and precision mode, for an operator.
        warm: whether an operator's inputs are already in L2, as in a loop that times it.
        profile: msprof's op_summary.csv of a run with these shapes on this chip.

    Returns:
        A report with `microseconds`, its `range` and median `error`, and `rows`, the slowest
        first. Its `profile` has each measured kernel with its node and estimate.

    Examples:
        >>> import npu_emu as npu
        >>> a = npu.layout.TensorDesc((4096, 4096), "float16")
        >>> found = npu.estimate(npu.ops.MatMulV2(), [a, a], numerics=npu.Numerics("Ascend910B2"))
        >>> found.rows[0].bound_by, round(found.microseconds, -2)
        ('cube', 500.0)
    """
    warm = as_flag("warm", warm)
    runs = None if profile is None else read_op_summary(profile)
    if isinstance(model_or_op, Model):
        require(not warm, "warm= is for an operator; a model's weights come from memory")
        found, nodes = _of_model(model_or_op, inputs, numerics)
    else:
        found, nodes = _of_operator(bind(model_or_op, inputs, numerics), warm)
    if runs is not None:
        found = replace(found, profile=compare_with_profile(runs, list(zip(nodes, found.rows))))
        _require_a_match(found, str(profile))
    return replace(found, rows=tuple(sorted(found.rows, key=lambda row: -row.microseconds)))


def _require_a_match(found: Estimate, path: str) -> None:
    first = found.profile[0]
    require(
        any(kernel.node is not None for kernel in found.profile),
        f"no kernel in {path} matches a node, by name or by operator and shapes; one is "
        f"{first.name!r} ({first.remark or first.op_type}). Give the model and the input shapes "
        "that were profiled",
    )


def _of_operator(subject: BoundSubject, warm: bool) -> _Timed:
    chip, [main] = subject.numerics.chip, subject.nodes
    kernels, rows, family = kernels_of_operator(subject, warm), [], None
    for node, is_warm in kernels:
        assert isinstance(node.op, Op)
        signature = Signature(node.inputs, node.outputs)
        time = library_time(node.op, signature, chip, is_warm)
        moved = sum(traffic_of(node.op, signature))
        rows.append(_row(node, time, _CONVERSION * node.inserted, moved, chip))
        family = time.family if node is main else family
    return Estimate(chip, family, tuple(rows)), [node for node, _ in kernels]


def kernels_of_operator(subject: BoundSubject, warm: bool) -> list[tuple[Node, bool]]:
    """It and its conversions, each with whether its inputs are known to be in L2."""
    [main], nodes = subject.nodes, subject.graph.nodes
    if isinstance(main.op, MatrixProduct):  # Its kernel reads and writes ND too.
        nodes = tuple(node for node in nodes if not isinstance(node.op, TransData))
    return [(node, warm or _follows(node, nodes)) for node in nodes]


def _follows(node: Node, nodes: Collection[Node]) -> bool:
    """Whether all that it reads was just written, and so may still be in L2."""
    written = {value.name for earlier in nodes for value in earlier.results}
    return all(value.name in written for value in node.reads)


def _of_model(model: Model, inputs: Any, numerics: Numerics | None) -> _Timed:
    target = model.compiler.options.target
    feeds = model.compiler.feeds(_declared_inputs(model) if inputs is None else as_shapes(inputs))
    graph, chip = group_kernels(bind(model, feeds, numerics).graph, target), model.numerics.chip
    on_ai_cpu = {node.name for node in nested(graph.nodes) if _is_on_ai_cpu(node, chip)}
    rows = tuple(row for row, _ in _timed_kernels(graph, chip, on_ai_cpu))
    notes = []
    if slow := sum(row.mark == _AI_CPU for row in rows):
        notes.append(
            f"{slow} of its kernels may run on the AI CPU, of which we have no times. They "
            "are counted as if on the AI Core, so the real time may be far longer."
        )
    if any(isinstance(node.op, While) for node in nested(graph.nodes)):
        notes.append("A loop whose trips depend on data is counted once.")
    if target.numerics.is_reference:
        notes.append("No device runs at `reference`; load the model with the mode given to ATC.")
    family: Family | None = "model"
    members = (member for node in nested(graph.nodes) for member in members_of(node))
    if any(multiplies_integers(*member) for member in members):
        family = None
        notes.append("No model in INT8 has been measured.")
    return Estimate(chip, family, rows, tuple(notes)), graph.nodes


def _declared_inputs(model: Model) -> dict[str, jax.ShapeDtypeStruct]:
    for entry in model.compiler.inputs:
        is_fixed = entry.shape is not None and all(isinstance(n, int) for n in entry.shape)
        require(
            is_fixed and entry.dtype,
            f"the file leaves the shape of {entry.name!r} open ({entry}); give inputs",
        )
    return {e.name: jax.ShapeDtypeStruct(e.shape, e.dtype) for e in model.compiler.inputs}


def _is_on_ai_cpu(node: Node, chip: Chip) -> bool:
    if node.inserted or not isinstance(node.op, Op):
        return False
    data = node.inputs[node.op_type == "SelectV2"]
    kernels = chip.kernels(device_op_of("", node.onnx_type) if node.op.moves_data else node.op_type)
    return data is not None and kernels.engine(data.dtype.name) == "AI CPU"


def _timed_kernels(
    graph: Graph, chip: Chip, on_ai_cpu: Collection[str] = ()
) -> Iterator[tuple[Row, Time]]:
    for kernel in graph.nodes:
        if isinstance(kernel.op, Op):
            time, mark = kernel_time(kernel, chip), _CONVERSION * kernel.inserted
        else:
            time, mark = _control_flow_time(kernel, chip), "control flow"
        mark = _AI_CPU if kernel.name in on_ai_cpu else mark
        yield _row(kernel, time, mark, sum(kernel_traffic(kernel)), chip), time


def _control_flow_time(node: Node, chip: Chip) -> Time:
    """The slower branch, or all trips of a loop whose length is known."""
    bodies = [
        reduce(Time.then, (time for _, time in _timed_kernels(body, chip)), NO_TIME)
        for body in node.subgraphs
    ]
    if isinstance(node.op, If):
        return max(bodies, key=lambda time: time.microseconds)
    return bodies[0].times(node.op.length if isinstance(node.op, Scan) else 1)


def _row(kernel: Node, time: Time, mark: str, moved: float, chip: Chip) -> Row:
    return Row(
        name=kernel.name,
        op_type=kernel.op_type,
        origins=kernel.origins,
        microseconds=time.microseconds,
        units=time.shares,
        bound_by=time.bound_by,
        mark=mark,
        operations=sum(operations(*member) for member in members_of(kernel)),
        bytes_moved=moved,
        range=range_of(time.microseconds, time.family, chip),
    )

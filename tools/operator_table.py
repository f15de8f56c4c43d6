"""Writes docs/operators.md: `python -m tools.operator_table`.

What a node becomes depends on its shapes, so each parser runs on samples: those of ONNX's test
suite, and those in operator_samples.onnxtxt.
"""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import npu_emu as npu
from npu_emu.compiler.graph import Node
from npu_emu.frontend.expansions import EXPANSIONS
from npu_emu.frontend.registry import FIRST_OPSET, TABLE
from npu_emu.ops import Elementwise, Op
from npu_emu.ops.core.registry import op_classes
from npu_emu.target.numerics.dtypes import is_float
from tools.kernel_layouts import kernel_kind
from tools.kernel_samples import Sample, blocked_maps, kernel_samples

PAGE = Path(__file__).parents[1] / "docs/operators.md"
SAMPLES = Path(__file__).with_name("operator_samples.onnxtxt")
CASES_PER_TYPE = 3
ADAPTERS = ("Cast", "Reshape", "StridedSliceD", "TransData")

TEMPLATE = """\
# Operators

What each ONNX node becomes on the device. `python -m tools.operator_table` writes this page by
running every registered parser on sample nodes. [onnx.md](onnx.md) says which files run.

- **Device op** does the node's work and takes its name. Reshapes and casts around it are left out.
- **Formats** are those that its kernel reads. With *any*, it works in the layout that its input
  arrives in; otherwise lowering puts a `TransData` before it.
- **Kernel** says how it computes, as seen by tracing it on blocked operands:
  - *blocked*: on the device layout as it lies.
  - *unpacks*: it merges blocks and lanes inside, mostly to reach a faster routine of the host.
    With *(twin)*, it also has a kernel that does not, which `op.blocked()` runs.
  - *blocked, unpacks*: a single op with both unpacks only to work along a blocked axis, such as C.
  - *ND*: on plain arrays.
- **Unit** is what the precision modes go by.
- **Gradient** is that of `jax.grad`, to float inputs.
- **Backward** names the device's operators for that gradient, as `Op.backward` gives them.
- **Cuts** are the axis types that it states for the samples.

## Standard nodes

{standard}

## Custom nodes

The opsets are those that ATC has a parser for. In any other, the node runs with a warning.

{custom}

## Other device ops

No ONNX node gives a backward operator: [call it directly](calling.md#gradients). The
rest are conversions, extra steps of some nodes, activations inside recurrent ones, and
transformer operators that have no node.

{others}

## Nodes that have no device op of their own

| Kind | ONNX types |
|---|---|
| Worked out on the host, or only passing tensors on | {host} |
| Control flow, whose subgraphs are lowered like the rest | {control} |
| Expanded into the nodes of their ONNX function body | {expanded} |
| [onnxruntime's own, and early experimental ones](onnx.md), as standard nodes | {defined} |
| Not supported | {unsupported} |
"""
NODE_COLUMNS = (
    "ONNX type",
    "Opsets",
    "Device op",
    "Formats",
    "Kernel",
    "Unit",
    "Gradient",
    "Backward",
    "Cuts",
)
OP_COLUMNS = ("Device op", "Kernel", "Unit", "Backward of")


def samples() -> Iterator[tuple[onnx.ModelProto, list[Any]]]:
    """Models with their inputs."""
    by_type = defaultdict(list)
    for case in sorted(load_model_tests(kind="node"), key=lambda case: case.name):
        graph = case.model.graph
        node, *others = graph.node
        dtypes = {x.type.tensor_type.elem_type for x in (*graph.input, *graph.output)}
        is_numeric = dtypes.isdisjoint([onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING])
        if node.op_type in TABLE and is_numeric and not (others or "training_dropout" in case.name):
            by_type[node.op_type].append(case)
    for cases in by_type.values():
        by_results = {result_kinds(case.model): case for case in cases}
        spaced = cases[:: -(-len(cases) // CASES_PER_TYPE)]
        for case in {case.name: case for case in (*spaced, *by_results.values())}.values():
            yield case.model, list(map(as_array, case.data_sets[0][0]))
    model = onnx.parser.parse_model(SAMPLES.read_text())
    shapes = ([d.dim_value for d in x.type.tensor_type.shape.dim] for x in model.graph.input)
    yield model, [np.ones(shape, np.float32) for shape in shapes]


def result_kinds(model: onnx.ModelProto) -> tuple[bool, ...]:
    return tuple(y.type.tensor_type.elem_type == onnx.TensorProto.FLOAT for y in model.graph.output)


def gives_floats(node: Node) -> bool:
    return any(is_float(y.dtype) for y in node.outputs)


def as_array(x: Any) -> Any:
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


def lowered_nodes() -> tuple[dict[str, list[Node]], list[Node]]:
    """The nodes that do the work of each ONNX type among the samples, and all lowered nodes."""
    lowered: list[Node] = []
    found: dict[str, list[Node]] = defaultdict(list)
    for model, inputs in samples():
        found |= {node.op_type: found[node.op_type] for node in model.graph.node}
        nodes = npu.load(model, precision="reference").lower(inputs).nodes
        lowered += [node for node in nodes if isinstance(node.op, Op)]
        named = {node.name for node in nodes if gives_floats(node)}
        for node in nodes:
            # The op with the node's name may only find the indices that another gathers.
            shares_work = node.onnx_name not in named and node.op_type not in ADAPTERS
            if node.name == node.onnx_name or (shares_work and gives_floats(node)):
                found[node.onnx_type].append(node)
    if missing := TABLE.keys() - found.keys():
        raise SystemExit(f"add a sample of {', '.join(sorted(missing))} to {SAMPLES}")
    return found, lowered


def formats(op: Op, node: Node) -> list[str]:
    if blocked := [desc.format.name for desc in node.inputs if desc and not desc.is_plain]:
        return blocked
    offered = list(node.inputs)
    main = offered[op.main_input]
    origin, format = ("NCHW", "NC1HWC0") if main.rank < 5 else ("NCDHW", "NDC1HWC0")
    if not 0 < main.rank <= 5:
        return []
    offered[op.main_input] = main.replace(origin_format=origin, format=format)
    return ["ND" if op.layouts(*offered)[op.main_input].is_plain else "any"]


def gradient(op: Op, nodes: list[Node]) -> str:
    floats = {
        at
        for node in nodes
        for at, desc in enumerate(node.inputs)
        if desc and is_float(desc.dtype) and gives_floats(node)
    }
    stopped = floats & {at if at >= 0 else at + len(nodes[0].inputs) for at in op.no_gradient}
    if stopped == floats:
        return "no"
    return f"not to input {listed(map(str, stopped))}" if stopped else "yes"


def opsets(op_type: str) -> str:
    if onnx.defs.has(op_type):
        return f"{next(v for v in range(FIRST_OPSET, 100) if onnx.defs.has(op_type, v))}+"
    return listed(f"{e.domain} {span}".strip() for e in TABLE[op_type] for span in spans(e.opsets))


def spans(numbers: Collection[int]) -> Iterator[str]:
    """Such as "11-16" and "19"."""
    firsts = (n for n in sorted(numbers) if n - 1 not in numbers)
    lasts = (n for n in sorted(numbers) if n + 1 not in numbers)
    return (f"{first}-{last}" if first < last else f"{first}" for first, last in zip(firsts, lasts))


def samples_by_op(nodes: Iterable[Node]) -> dict[str, list[Sample]]:
    """For each device op, its own kernel samples, or else one made from a lowered node."""
    found: dict[str, list[Sample]] = defaultdict(list)
    for op, descs in kernel_samples():
        found[type(op).__name__].append((op, descs))
    for node in nodes:
        if node.op_type not in found:
            is_elementwise = isinstance(node.op, Elementwise)
            descs = tuple(
                blocked_maps(desc.dtype) if desc and is_elementwise else desc
                for desc in node.inputs
            )
            if not is_elementwise and formats(node.op, node) not in ([], ["ND"]):
                raise SystemExit(f"add a sample of {node.op_type} to tools/kernel_samples.py")
            found[node.op_type].append((node.op, descs))
    if missing := op_classes().keys() - found.keys():
        raise SystemExit(f"add a sample of {listed(missing)} to tools/kernel_samples.py")
    return found


class Kernel(NamedTuple):
    """What the samples of one device op show."""

    kinds: set[str]
    backward: set[str]

    @classmethod
    def of(cls, samples: list[Sample]) -> Self:
        return cls(
            {kernel_kind(op, *descs) for op, descs in samples},
            {
                link.op.op_type
                for op, descs in samples
                for link in op.backward(*op.infer(*descs).inputs)
            },
        )


def op_row(name: str, kernels: dict[str, Kernel]) -> tuple[str, ...]:
    forward = (other for other, kernel in kernels.items() if name in kernel.backward)
    return name, listed(kernels[name].kinds), op_classes()[name].unit, listed(forward)


def node_row(op_type: str, nodes: list[Node], kernels: dict[str, Kernel]) -> tuple[str, ...]:
    read = {format for node in nodes for format in formats(node.op, node)}
    return (
        op_type,
        opsets(op_type),
        listed(node.op_type for node in nodes),
        "any" if "any" in read else listed(read),
        listed(kind for node in nodes for kind in kernels[node.op_type].kinds),
        listed(node.op.unit for node in nodes),
        gradient(nodes[0].op, nodes),
        listed(name for node in nodes for name in kernels[node.op_type].backward),
        listed(cut.type.name.lower() for node in nodes for cut in node.op.cuts(*node.inputs)),
    )


def listed(words: Iterable[str]) -> str:
    return ", ".join(sorted(set(words))) or "none"


def table(columns: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in (columns, ["---"] * len(columns), *rows)
    )


def page() -> str:
    with warnings.catch_warnings(action="ignore"):
        found, lowered = lowered_nodes()
    schemas = {s.name: s for s in onnx.defs.get_all_schemas() if not s.domain}
    graph = onnx.defs.OpSchema.AttrType.GRAPH
    control = {n for n, s in schemas.items() if any(a.type == graph for a in s.attributes.values())}
    kernels = {name: Kernel.of(samples) for name, samples in samples_by_op(lowered).items()}
    types = [name for name in sorted(TABLE.keys() - control) if found[name]]
    rows = [node_row(name, found[name], kernels) for name in types]
    given = {node.op_type for name in types for node in found[name]}
    others = schemas.keys() - TABLE.keys() - {"Constant"}
    expanded = {name for name in others if is_expanded(schemas[name])}
    return TEMPLATE.format(
        standard=table(NODE_COLUMNS, (cells for cells in rows if cells[0] in schemas)),
        custom=table(NODE_COLUMNS, (cells for cells in rows if cells[0] not in schemas)),
        others=table(
            OP_COLUMNS, (op_row(name, kernels) for name in sorted(kernels.keys() - given))
        ),
        host=listed(["Constant", *(name for name in TABLE.keys() - control if not found[name])]),
        control=listed(control),
        expanded=listed(expanded),
        defined=listed({op_type for _, op_type in EXPANSIONS}),
        unsupported=listed(others - expanded),
    )


def is_expanded(schema: Any) -> bool:
    return schema.has_function or schema.has_context_dependent_function


if __name__ == "__main__":
    PAGE.write_text(page())

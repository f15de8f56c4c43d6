"""Works out which tensors are constant and which have static shapes, node by node."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from npu_emu.errors import NpuEmuError, require
from npu_emu.frontend.onnx_io.inference import infer, small_contents
from npu_emu.frontend.onnx_io.shape_arithmetic import MOVEMENTS
from npu_emu.frontend.onnx_io.values import Extents, describe_as, extents, subgraphs
from npu_emu.target.atc.node import NodeFacts, TensorFacts
from npu_emu.target.atc.parsers import DEFAULT_DOMAIN

_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "If", "Loop", "Scan", "SequenceMap")
_SIZED_BY_DATA = frozenset({"Compress", "Loop", "NonMaxSuppression", "NonZero", "Unique"})
_FIRST_SHAPE_OPERAND = {
    **dict.fromkeys(("ConstantOfShape", "If", "Range"), 0),
    **dict.fromkeys(("Col2Im", "Expand", "Reshape", "Resize", "Slice", "Split", "Squeeze"), 1),
    **dict.fromkeys(("Tile", "TopK", "Unsqueeze", "Upsample"), 1),
}
"""From this slot on, the values of an operator's inputs decide the shape of its output."""
_DTYPE_NAMES = {dtype: dtype.numpy().name for dtype in ir.DataType if dtype} | {
    ir.DataType.STRING: "string"
}


class GraphFacts:
    """What follows from a file and the shapes of its inputs. The model gains those shapes.

    Attributes:
        nodes: every node, those of subgraphs included. An opset of 0 is not imported.
        faults: what ONNX finds wrong with the shapes, by the node's name.
    """

    def __init__(self, model: ir.Model, shapes: Mapping[str, Extents], has_gears: bool) -> None:
        """An input counts as static if it has gears, or has yet to be bound."""
        self.graph, self.faults = model.graph, dict[str, str]()
        self._tensors: dict[ir.Value, TensorFacts] = {}
        _bind(model, shapes)
        for value in self.graph.inputs:
            is_static = has_gears or None not in shapes.get(value.name or "", ())
            self._tensors[value] = replace(tensor_facts(value), has_static_shape=is_static)
        self.nodes = list(self._walk(self.graph))

    def _walk(self, graph: ir.Graph) -> Iterator[NodeFacts]:
        for value in graph.initializers.values():
            assert value.const_value is not None
            describe_as(value, value.const_value)
            self._tensors[value] = tensor_facts(value)
        for node in graph:
            inputs = tuple(self._find(x, f"node {node.name!r}") if x else None for x in node.inputs)
            inner: list[NodeFacts] = []
            for body in subgraphs(node):
                self._tensors |= {value: tensor_facts(value) for value in body.inputs}
                inner += self._walk(body)
            if fault := infer(node):
                self.faults[node.name or ""] = fault
            is_folded = _is_folded(node, inputs)
            is_static = is_folded or _keeps_shapes_static(node, inputs)
            for at, y in enumerate(node.outputs):
                own = tensor_facts(y)
                first = inputs[0] if inputs and node.op_type in MOVEMENTS else None
                self._tensors[y] = TensorFacts(
                    own.dtype,
                    own.shape,
                    is_folded,
                    is_static or own.has_static_shape,
                    first.value if first and node.op_type == "Identity" else own.value,
                    (node.op_type, at) == ("TopK", 1) or bool(first and first.is_narrowed),
                )
            outputs = tuple(self._tensors[y] for y in node.outputs)
            yield from (_facts(node, inputs, outputs, is_folded), *inner)
        for output in graph.outputs:
            self._find(output, "an output")

    def _find(self, value: ir.Value, reader: str) -> TensorFacts:
        require(value in self._tensors, f"{reader} reads {value.name!r}, which nothing defines")
        return self._tensors[value]


def facts_of(node: ir.Node) -> NodeFacts:
    """One node by itself, whose inputs have been inferred."""
    return _facts(node, tuple(tensor_facts(x) if x else None for x in node.inputs), (), False)


def tensor_facts(value: ir.Value) -> TensorFacts:
    try:
        array = small_contents(value)
    except (ValueError, TypeError) as error:
        raise NpuEmuError(f"the tensor {value.name!r} is malformed: {error}") from None
    shape = extents(value)
    is_constant = array is not None or value.const_value is not None
    dtype = _DTYPE_NAMES.get(value.dtype or ir.DataType.UNDEFINED)
    return TensorFacts(dtype, shape, is_constant, shape is not None and None not in shape, array)


def _facts(
    node: ir.Node,
    inputs: tuple[TensorFacts | None, ...],
    outputs: tuple[TensorFacts, ...],
    is_folded: bool,
) -> NodeFacts:
    place = node.name or "", node.domain or DEFAULT_DOMAIN, node.op_type, node.version or 0
    return NodeFacts(*place, node.attributes, inputs, outputs, is_folded)


def _bind(model: ir.Model, shapes: Mapping[str, Extents]) -> None:
    inputs = [x for x in model.graph.inputs if extents(x) != shapes.get(x.name or "", extents(x))]
    for value in inputs:
        value.shape = ir.Shape(shapes[value.name or ""])
    # The shapes that the file declares for other tensors belong to its own input shapes.
    for node in model.graph.all_nodes() if inputs else ():
        for value in node.outputs:
            value.shape = value.shape and ir.Shape([None] * len(value.shape))


def _is_folded(node: ir.Node, inputs: Sequence[TensorFacts | None]) -> bool:
    present = [tensor for tensor in inputs if tensor]
    if node.op_type in ("Shape", "Size"):
        return all(tensor.has_static_shape for tensor in present)
    if node.op_type.startswith(_NEVER_FOLDED):
        return False
    if node.op_type == "CastLike":
        present = present[:1]
    return all(tensor.is_constant for tensor in present)


def _keeps_shapes_static(node: ir.Node, inputs: Sequence[TensorFacts | None]) -> bool:
    if node.op_type in _SIZED_BY_DATA:
        return False
    if node.op_type in ("OneHot", "Pad") or node.op_type.startswith("Reduce"):
        shape_operands = inputs[1:2]
    else:
        shape_operands = inputs[_FIRST_SHAPE_OPERAND.get(node.op_type, len(inputs)) :]
    return all(tensor.has_static_shape for tensor in inputs if tensor) and all(
        tensor.is_constant for tensor in shape_operands if tensor
    )

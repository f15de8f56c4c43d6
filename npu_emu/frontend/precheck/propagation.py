"""Works out which tensors are constant and which have static shapes, node by node."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npu_emu.errors import NpuEmuError
from npu_emu.frontend.precheck.skeleton import InputShapes, is_held, subgraphs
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
_UNKNOWN = TensorFacts()


def declared(value: onnx.ValueInfoProto) -> TensorFacts:
    """Exporters also write a free extent as a negative number."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return TensorFacts(_dtype_name(tensor.elem_type))
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
        for dim in tensor.shape.dim
    )
    return TensorFacts(_dtype_name(tensor.elem_type), shape, has_static_shape=None not in shape)


def node_facts(model: onnx.ModelProto, input_shapes: InputShapes) -> list[NodeFacts]:
    """Every node of a skeleton, those of subgraphs included. An opset of 0 is not imported.

    An input that `input_shapes` does not name counts as static, since it has yet to be bound.
    """
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    inputs = {
        value.name: replace(
            declared(value), has_static_shape=None not in input_shapes.get(value.name, ())
        )
        for value in model.graph.input
    }
    return list(_walk(model.graph, ChainMap(inputs), opsets))


def _walk(
    graph: onnx.GraphProto, tensors: ChainMap[str, TensorFacts], opsets: Mapping[str, int]
) -> Iterator[NodeFacts]:
    types = {value.name: declared(value) for value in graph.output}
    for value in graph.value_info:
        if types.get(value.name, _UNKNOWN).shape is None:
            types[value.name] = declared(value)
    tensors.update((tensor.name, _stored(tensor)) for tensor in graph.initializer)
    for node in graph.node:
        reader = f"node {node.name!r}"
        inputs = tuple(_find(tensors, name, reader) if name else None for name in node.input)
        is_folded = _is_folded(node, inputs)
        is_static = is_folded or _keeps_shapes_static(node, inputs)
        held = _held_value(node, inputs)
        outputs = tuple(
            TensorFacts(
                known.dtype, known.shape, is_folded, is_static or known.has_static_shape, held
            )
            for known in (types.get(name, _UNKNOWN) for name in node.output)
        )
        yield NodeFacts(
            node.name,
            node.domain or DEFAULT_DOMAIN,
            node.op_type,
            opsets.get(node.domain, 0),
            {attribute.name: attribute for attribute in node.attribute},
            inputs,
            outputs,
            is_folded,
        )
        for inner in subgraphs(node):
            own = {value.name: declared(value) for value in inner.input}
            yield from _walk(inner, tensors.new_child(own), opsets)
        tensors.update(zip(node.output, outputs))
    for output in graph.output:
        _find(tensors, output.name, "an output")


def _find(tensors: Mapping[str, TensorFacts], name: str, reader: str) -> TensorFacts:
    try:
        return tensors[name]
    except KeyError:
        raise NpuEmuError(f"{reader} reads {name!r}, which nothing defines") from None


def _is_folded(node: onnx.NodeProto, inputs: Sequence[TensorFacts | None]) -> bool:
    present = [tensor for tensor in inputs if tensor]
    if node.op_type in ("Shape", "Size"):
        return all(tensor.has_static_shape for tensor in present)
    if node.op_type.startswith(_NEVER_FOLDED):
        return False
    if node.op_type == "CastLike":
        present = present[:1]
    return all(tensor.is_constant for tensor in present)


def _keeps_shapes_static(node: onnx.NodeProto, inputs: Sequence[TensorFacts | None]) -> bool:
    if node.op_type in _SIZED_BY_DATA:
        return False
    if node.op_type in ("OneHot", "Pad") or node.op_type.startswith("Reduce"):
        shape_operands = inputs[1:2]
    else:
        shape_operands = inputs[_FIRST_SHAPE_OPERAND.get(node.op_type, len(inputs)) :]
    return all(tensor.has_static_shape for tensor in inputs if tensor) and all(
        tensor.is_constant for tensor in shape_operands if tensor
    )


def _held_value(node: onnx.NodeProto, inputs: Sequence[TensorFacts | None]) -> np.ndarray | None:
    if node.op_type == "Identity" and inputs and inputs[0]:
        return inputs[0].value
    if node.op_type != "Constant" or len(node.attribute) != 1:
        return None
    [attribute] = node.attribute
    if attribute.type in (attribute.INT, attribute.INTS, attribute.FLOAT, attribute.FLOATS):
        return None if attribute.ref_attr_name else np.array(helper.get_attribute_value(attribute))
    return _stored(attribute.t).value if attribute.HasField("t") else None


def _stored(tensor: onnx.TensorProto) -> TensorFacts:
    dtype, value = _dtype_name(tensor.data_type), None
    if is_held(tensor) and dtype in ("int32", "int64", "float32"):
        try:
            value = numpy_helper.to_array(tensor)
        except ValueError as error:
            raise NpuEmuError(f"the tensor {tensor.name!r} is malformed: {error}") from None
    return TensorFacts(dtype, tuple(tensor.dims), True, True, value)


@cache
def _dtype_name(code: int) -> str | None:
    if code == onnx.TensorProto.STRING:
        return "string"
    is_known = code in helper.get_all_tensor_dtypes()
    return helper.tensor_dtype_to_np_dtype(code).name if is_known else None

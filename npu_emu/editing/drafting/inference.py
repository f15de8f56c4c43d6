"""Shape inference, one node at a time, so that it sees each constant as soon as it is folded."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import onnx
import onnx_ir as ir

from npu_emu.editing.drafting.evaluation import MOVEMENTS, in_numpy
from npu_emu.editing.drafting.values import (
    Extents,
    attribute,
    contents,
    describe_as,
    extents,
    settled,
    subgraphs,
)
from npu_emu.frontend.reading import find_schema

_LONGEST_SHAPE_OPERAND = 1024
_EXACT_CEIL_MODE = 22
_PROBE_SIZE = 128 * 3 * 5 * 7  # Most numbers of heads and groups divide it.
_FAULTS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)


@dataclass(frozen=True)
class FreeSize:
    """A size that only a run tells: that of an axis which we named, or of one tensor's axis."""

    name: str | None
    place: tuple[ir.Value, int] | None = None


def sizes_of(tensor: ir.Value | None) -> list[int | FreeSize]:
    def free(axis: int) -> FreeSize:
        name = getattr(settled(tensor).shape[axis], "value", None)
        return FreeSize(name) if name else FreeSize(None, (settled(tensor), axis))

    return [free(at) if size is None else size for at, size in enumerate(settled(extents(tensor)))]


def schema_of(node: ir.Node) -> onnx.defs.OpSchema | None:
    """Find the node's ONNX schema. A custom node has none."""
    return None if node.domain else find_schema(node.op_type, node.version or 0)


def as_proto(node: ir.Node) -> onnx.NodeProto:
    """The node with its tensors named after their slots."""
    return onnx.NodeProto(
        op_type=node.op_type,
        input=["" if x is None else f"input{at}" for at, x in enumerate(node.inputs)],
        output=[f"output{at}" if y.name else "" for at, y in enumerate(node.outputs)],
        attribute=map(ir.serde.serialize_attribute, node.attributes.values()),
    )


def type_proto(value: ir.Value | None) -> onnx.TypeProto:
    return onnx.TypeProto() if value is None else ir.serde.serialize_value(value).type


def infer(node: ir.Node) -> None:
    """Give the node's outputs the dtypes and shapes that follow from its inputs."""
    schema = schema_of(node)
    if schema is None:
        return
    if node.op_type == "If":
        _merge_branches(node)
    elif node.op_type == "Constant":
        if (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None:
            describe_as(node.outputs[0], tensor)
    elif not subgraphs(node) and all(x is None or x.type for x in node.inputs):
        with suppress(*_FAULTS):
            _infer_by_schema(node, schema)
            if attribute(node, "ceil_mode") and schema.since_version < _EXACT_CEIL_MODE:
                _keep_undisputed_sizes(node)
        _follow_sizes(node)


def sizes_in(value: ir.Value | None) -> np.ndarray | None:
    """The contents of a piece of a shape, as objects: ints and `FreeSize`s."""
    return None if value is None else value.meta.get("sizes")


def _infer_by_schema(node: ir.Node, schema: onnx.defs.OpSchema) -> None:
    proto = as_proto(node)
    inputs = {name: x for name, x in zip(proto.input, node.inputs) if name}
    data = {
        name: onnx.numpy_helper.from_array(array)
        for name, x in inputs.items()
        if (array := contents(x)) is not None and array.size <= _LONGEST_SHAPE_OPERAND
    }
    given = {name: type_proto(x) for name, x in inputs.items()}
    opsets = [onnx.helper.make_opsetid("", node.version or 0)]
    arguments = schema, proto, given, data, None, opsets
    types = probed = onnx.shape_inference.infer_node_outputs(*arguments)
    # Some schemas compute with 0 for a free size. So a size counts only if it survives a probe.
    if free := [n for each in given.values() for n in _dims(each) if not n.HasField("dim_value")]:
        for size in free:
            size.dim_value = _PROBE_SIZE
        with suppress(*_FAULTS):
            probed = onnx.shape_inference.infer_node_outputs(*arguments)
    for name, value in zip(proto.output, node.outputs):
        if name in types:
            for axis, (size, other) in enumerate(zip(_dims(types[name]), _dims(probed[name]))):
                if not (size.dim_param or (size.HasField("dim_value") and size == other)):
                    size.dim_param = f"{value.name}:{axis}"
            value.type = ir.serde.deserialize_type_proto_for_type(types[name]) or value.type
            shape = ir.serde.deserialize_type_proto_for_shape(types[name])
            value.shape = value.shape if shape is None else shape


def _dims(described: onnx.TypeProto) -> Iterable[onnx.TensorShapeProto.Dimension]:
    return described.tensor_type.shape.dim


def _follow_sizes(node: ir.Node) -> None:
    """A shape with free dimensions still has known ones, which reach Gather and Reshape."""
    result = node.outputs[0]
    if node.op_type == "Shape" and extents(node.inputs[0]) is not None:
        part = slice(attribute(node, "start"), attribute(node, "end"))
        result.meta["sizes"] = np.array(sizes_of(node.inputs[0])[part], object)
    elif (node.op_type == "Reshape" and (sizes := sizes_in(node.inputs[1])) is not None) or (
        node.op_type == "ConstantOfShape" and (sizes := sizes_in(node.inputs[0])) is not None
    ):
        result.shape = _as_shape(sizes.flat)
    elif node.op_type == "Expand" and (sizes := sizes_in(node.inputs[1])) is not None:
        if extents(node.inputs[0]) is not None:
            pairs = zip_longest(sizes_of(node.inputs[0])[::-1], sizes.ravel()[::-1], fillvalue=1)
            result.shape = _as_shape([_broadcast(*pair) for pair in pairs][::-1])
    elif node.op_type in MOVEMENTS and any(sizes_in(x) is not None for x in node.inputs):
        data_count = len(node.inputs) if node.op_type == "Concat" else 1
        arrays = [
            sizes_in(x) if at < data_count and sizes_in(x) is not None else contents(x)
            for at, x in enumerate(node.inputs)
        ]
        if all(x is None or array is not None for x, array in zip(node.inputs, arrays)):
            result.meta["sizes"] = in_numpy(node, arrays)


def _as_shape(sizes: Iterable[int | FreeSize]) -> ir.Shape:
    """To a Reshape, 0 and -1 are no sizes."""
    return ir.Shape([n.name if isinstance(n, FreeSize) else n if n > 0 else None for n in sizes])


def _broadcast(a: int | FreeSize, b: int | FreeSize) -> int | FreeSize:
    sizes = {a, b} - {1} or {1}
    return sizes.pop() if len(sizes) == 1 else FreeSize(None)


def _keep_undisputed_sizes(pool: ir.Node) -> None:
    """Runtimes leave out a window that starts in the padding, which older schemas count."""
    counted = extents(pool.outputs[0])
    _infer_by_schema(pool, onnx.defs.get_schema(pool.op_type, _EXACT_CEIL_MODE))
    for result in pool.outputs:
        result.shape = _common_shape(counted, extents(result))


def _common_shape(first: Extents | None, second: Extents | None) -> ir.Shape | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return ir.Shape([a if a == b else None for a, b in zip(first, second)])


def _merge_branches(node: ir.Node) -> None:
    for result, *branches in zip(node.outputs, *(graph.outputs for graph in subgraphs(node))):
        result.type = result.type or branches[0].type
        result.shape = _common_shape(extents(branches[0]), extents(branches[-1]))

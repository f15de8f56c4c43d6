"""Shape inference, one node at a time, so that it sees each constant as soon as it is folded."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from npu_emu.frontend.onnx_io.int8 import TO_BYTES, TO_FLOATS, is_int8_layer
from npu_emu.frontend.onnx_io.normalise import find_schema
from npu_emu.frontend.onnx_io.shape_arithmetic import MOVEMENTS, in_numpy
from npu_emu.frontend.onnx_io.tensors import Dims
from npu_emu.frontend.onnx_io.values import (
    Extents,
    attribute,
    contents,
    describe_as,
    extents,
    settled,
    stored,
    subgraphs,
)

_LONGEST_SHAPE_OPERAND = 1024
_MOST_SCALES = 8  # Longer floats decide no shape.
_EXACT_CEIL_MODE = 22
_PROBE_SIZE = 128 * 3 * 5 * 7  # Most numbers of heads and groups divide it.
_FAULTS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)

_Operand = tuple[Any, Dims | None, bytes | None]
"""A tensor's type, its shape, and its contents as a TensorProto if they may decide a shape."""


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


def infer(node: ir.Node) -> str:
    """Give the node's outputs the dtypes and shapes that follow from its inputs.

    Returns what ONNX finds wrong with it, if anything.
    """
    schema = schema_of(node)
    if schema is None:
        _infer_quantiser(node)
    elif node.op_type == "If":
        _merge_branches(node)
    elif node.op_type == "Constant":
        for value in node.outputs:
            if (tensor := stored(value)) is not None:
                describe_as(value, tensor)
    elif not subgraphs(node) and all(x is None or x.type for x in node.inputs):
        try:
            _infer_by_schema(node, schema.since_version)
            if attribute(node, "ceil_mode") and schema.since_version < _EXACT_CEIL_MODE:
                _keep_undisputed_sizes(node)
            _follow_sizes(node)
        except _FAULTS as fault:
            return re.sub(r"^\[\w+\] ", "", str(fault).partition("\n")[0])[:200].rstrip(". ")
    return ""


def sizes_in(value: ir.Value | None) -> np.ndarray | None:
    """The contents of a piece of a shape, as objects: ints and `FreeSize`s."""
    return None if value is None else value.meta.get("sizes")


def small_contents(value: ir.Value | None) -> np.ndarray | None:
    """What a short tensor holds, if the file itself or the shapes settle that."""
    if (sizes := sizes_in(value)) is not None:
        return None if any(isinstance(n, FreeSize) for n in sizes.flat) else sizes.astype(np.int64)
    tensor = stored(value)
    if tensor is None or isinstance(tensor, ir.ExternalTensor):
        return None
    return contents(value) if tensor.size <= _LONGEST_SHAPE_OPERAND else None


def _infer_quantiser(node: ir.Node) -> None:
    if node.domain or node.op_type not in (*TO_BYTES, *TO_FLOATS):
        return
    floats = ir.DataType.FLOAT16 if attribute(node, "dtype") == 1 else ir.DataType.FLOAT
    for x, y in zip(node.inputs[:1], node.outputs):
        y.type = ir.TensorType(ir.DataType.INT8 if node.op_type in TO_BYTES else floats)
        y.shape = x.shape if x and x.shape is not None else y.shape


def _infer_by_schema(node: ir.Node, opset: int) -> None:
    data = next((x.dtype.numpy() for x in node.inputs[:1] if x and x.dtype), None)
    in_int8 = is_int8_layer(node.domain, node.op_type, data)

    def operand(x: ir.Value) -> _Operand:
        if in_int8:
            return ir.TensorType(ir.DataType.FLOAT), _dims(x.shape), None
        array = small_contents(x)
        if array is None or (array.dtype.kind != "i" and array.size > _MOST_SCALES):
            return x.type, _dims(x.shape), None
        return x.type, _dims(x.shape), onnx.numpy_helper.from_array(array).SerializeToString()

    operands = tuple(operand(x) if x else None for x in node.inputs)
    described = _inferred(as_proto(node).SerializeToString(), opset, operands)
    for y, (kind, dims, _) in zip(node.outputs, described):
        y.type = ir.TensorType(ir.DataType.INT32) if in_int8 else kind or y.type
        if dims is not None:
            y.shape = ir.Shape(f"{y.name}:{at}" if n is None else n for at, n in enumerate(dims))


@lru_cache(maxsize=4096)
def _inferred(node: bytes, opset: int, operands: tuple[_Operand | None, ...]) -> list[_Operand]:
    """Repeated layers ask the same question."""
    proto = onnx.NodeProto.FromString(node)
    named = {name: each for name, each in zip(proto.input, operands) if each}
    data = {name: onnx.TensorProto.FromString(x[2]) for name, x in named.items() if x[2]}

    def results(free_size: int | None) -> list[_Operand]:
        given = {
            name: _type_proto(kind, dims, free_size) for name, (kind, dims, _) in named.items()
        }
        schema, opsets = find_schema(proto.op_type, opset), [onnx.helper.make_opsetid("", opset)]
        types = onnx.shape_inference.infer_node_outputs(
            settled(schema), proto, given, data, None, opsets
        )
        return [_described(types.get(name, onnx.TypeProto())) for name in proto.output]

    found = probed = results(None)
    # Some schemas compute with 0 for a free size. So a size counts only if it survives a probe.
    if any(_is_free(n) for _, dims, _ in named.values() for n in dims or ()):
        with suppress(*_FAULTS):
            probed = results(_PROBE_SIZE)
    return [
        (
            kind,
            dims
            and tuple(n if n == m or _is_free(n) else None for n, m in zip(dims, other or dims)),
            None,
        )
        for (kind, dims, _), (_, other, _) in zip(found, probed)
    ]


def _is_free(size: int | str | None) -> bool:
    """Exporters also write a free size as a negative number."""
    return not isinstance(size, int) or size < 0


def _type_proto(
    kind: ir.TypeProtocol | None, dims: Dims | None, free_size: int | None
) -> onnx.TypeProto:
    def size(n: int | str | None) -> int | str | None:
        return free_size or (n if isinstance(n, str) else None) if _is_free(n) else n

    shape = None if dims is None else ir.Shape(map(size, dims))
    return type_proto(ir.Value(name="x", type=kind, shape=shape))


def _described(proto: onnx.TypeProto) -> _Operand:
    shape = ir.serde.deserialize_type_proto_for_shape(proto)
    return ir.serde.deserialize_type_proto_for_type(proto), _dims(shape), None


def _dims(shape: ir.Shape | None) -> Dims | None:
    return None if shape is None else tuple(n if isinstance(n, int) else n.value for n in shape)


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
            sizes_in(x) if at < data_count and sizes_in(x) is not None else small_contents(x)
            for at, x in enumerate(node.inputs)
        ]
        if all(x is None or array is not None for x, array in zip(node.inputs, arrays)):
            result.meta["sizes"] = in_numpy(node, arrays)
    elif result.dtype is ir.DataType.INT64 and any(sizes_in(x) is not None for x in node.inputs):
        arrays = list(map(small_contents, node.inputs))
        if all(x is not None for x in arrays) and (y := in_numpy(node, arrays)) is not None:
            result.meta["sizes"] = y.astype(object)


def _as_shape(sizes: Iterable[int | FreeSize]) -> ir.Shape:
    """To a Reshape, 0 and -1 are no sizes."""
    return ir.Shape([n.name if isinstance(n, FreeSize) else n if n > 0 else None for n in sizes])


def _broadcast(a: int | FreeSize, b: int | FreeSize) -> int | FreeSize:
    sizes = {a, b} - {1} or {1}
    return sizes.pop() if len(sizes) == 1 else FreeSize(None)


def _keep_undisputed_sizes(pool: ir.Node) -> None:
    """Runtimes leave out a window that starts in the padding, which older schemas count."""
    counted = extents(pool.outputs[0])
    _infer_by_schema(pool, _EXACT_CEIL_MODE)
    for result in pool.outputs:
        result.shape = _common_shape(counted, extents(result))


def _common_shape(first: Extents | None, second: Extents | None) -> ir.Shape | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return ir.Shape([a if a == b else None for a, b in zip(first, second)])


def _merge_branches(node: ir.Node) -> None:
    bodies = [graph.outputs for graph in subgraphs(node)]
    for result, *branches in zip(node.outputs, *bodies) if bodies else ():
        result.type = result.type or branches[0].type
        result.shape = _common_shape(extents(branches[0]), extents(branches[-1]))

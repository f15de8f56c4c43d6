"""Standard nodes that have no parser, expanded from the function body in their schema."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from npu_emu.compiler.graph import Value
from npu_emu.errors import NpuEmuError, require
from npu_emu.frontend.options import Options
from npu_emu.frontend.reading import find_schema, read_graph
from npu_emu.frontend.source import OnnxGraph, OnnxNode

_DOMAIN = "npu_emu.expanded"


def expand(node: OnnxNode, inputs: Sequence[Any]) -> OnnxGraph:
    """The body of `node` for these inputs, as a graph that takes the ones that are present."""
    assert node.proto is not None
    schema, types = find_schema(node.op_type, node.opset), list(map(_type_of, inputs))
    return read_graph(as_model(schema, node.proto, node.opset, types), None, Options())


def as_model(
    schema: Any, node: onnx.NodeProto, opset: int, types: Sequence[onnx.TypeProto]
) -> onnx.ModelProto:
    """A model whose one node calls that body as a function. `types` are those of the inputs."""
    call = onnx.NodeProto()
    call.CopyFrom(node)
    call.input[:] = [name and f"input{index}" for index, name in enumerate(call.input)]
    given = {attribute.name for attribute in call.attribute}
    if strays := given - schema.attributes.keys():
        raise NpuEmuError(
            f"it has the attribute {min(strays)!r}, which {node.op_type} does not take"
        )
    for name, attribute in schema.attributes.items():
        require(name in given or not attribute.required, f"it lacks the attribute {name!r}")
        if name not in given and attribute.default_value.name:
            call.attribute.append(attribute.default_value)

    body = onnx.FunctionProto.FromString(_serialised_body(schema, call, opset, types))
    require(body.node, "ONNX gives no function body for these inputs and attributes")
    body.name, body.domain, call.domain = node.op_type, _DOMAIN, _DOMAIN
    # A body lists every optional output, but computes only those that the node asks for.
    body.output[:] = [formal for formal, name in zip(body.output, call.output) if name]
    call.output[:] = [name for name in call.output if name]
    graph = helper.make_graph(
        [call],
        node.op_type,
        [helper.make_empty_tensor_value_info(name) for name in call.input if name],
        [helper.make_empty_tensor_value_info(name) for name in call.output if name],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(_DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=[body])


def _serialised_body(
    schema: Any, call: onnx.NodeProto, opset: int, types: Sequence[onnx.TypeProto]
) -> bytes:
    def newest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if schema.has_function:
        return schema.get_function_with_opset_version(newest(schema.function_opset_versions))
    try:
        return schema.get_context_dependent_function_with_opset_version(
            newest(schema.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
        raise NpuEmuError(f"ONNX cannot expand it: {error}") from error


def _type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, list) and value:
        return helper.make_sequence_type_proto(_type_of(value[0]))
    if not isinstance(value, Value):
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)

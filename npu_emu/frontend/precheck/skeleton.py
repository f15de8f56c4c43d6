"""A copy of a model that has no weights, and whose nodes are named and sorted."""

import graphlib
import math
from collections.abc import Iterator, Mapping

import onnx
from onnx import helper

from npu_emu.errors import NpuEmuError
from npu_emu.frontend.onnx_io.normalise import normal_domain

InputShapes = Mapping[str, tuple[int | None, ...]]

# Larger tensors are weights. Smaller ones may be shapes, axes or indices.
MOST_HELD = 4096


def skeleton(proto: onnx.ModelProto, input_shapes: InputShapes) -> onnx.ModelProto:
    """Its tensors keep their dtypes and shapes, but only those that `is_held` keep their data."""
    model = onnx.ModelProto(ir_version=max(proto.ir_version, 4))
    for entry in proto.opset_import:
        model.opset_import.add(domain=normal_domain(as_text(entry.domain)), version=entry.version)
    _copy_graph(proto.graph, model.graph)
    unnamed = (node for graph in graphs(model.graph) for node in graph.node if not node.name)
    for number, node in enumerate(unnamed):
        node.name = f"{node.op_type}_{number}"
    for graph in reversed(list(graphs(model.graph))):
        _sort(graph)
    _bind(model.graph, input_shapes)
    return model


def as_text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def is_held(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location != tensor.EXTERNAL and math.prod(tensor.dims) <= MOST_HELD


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """This graph, and then every graph inside it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs(inner)


def _copy_graph(source: onnx.GraphProto, target: onnx.GraphProto) -> None:
    stored = {tensor.name for tensor in source.initializer}
    stored.update(sparse.values.name for sparse in source.sparse_initializer)
    target.name = source.name
    target.input.extend(value for value in source.input if value.name not in stored)
    target.output.extend(source.output)
    target.value_info.extend(source.value_info)
    for tensor in source.initializer:
        _copy_tensor(tensor, target.initializer.add(name=tensor.name))
    for sparse in source.sparse_initializer:
        dense = target.initializer.add(name=sparse.values.name, dims=sparse.dims)
        dense.data_type, dense.data_location = sparse.values.data_type, dense.EXTERNAL
    for node in source.node:
        domain = normal_domain(as_text(node.domain))
        copy = target.node.add(
            name=node.name,
            op_type=node.op_type,
            domain=domain,
            input=node.input,
            output=node.output,
        )
        for attribute in node.attribute:
            name = as_text(attribute.name)
            if attribute.HasField("g"):
                _copy_graph(attribute.g, copy.attribute.add(name=name, type=attribute.type).g)
            elif attribute.HasField("t"):
                _copy_tensor(attribute.t, copy.attribute.add(name=name, type=attribute.type).t)
            else:
                copy.attribute.append(attribute)


def _copy_tensor(source: onnx.TensorProto, target: onnx.TensorProto) -> None:
    if is_held(source):
        target.CopyFrom(source)
    else:
        target.dims.extend(source.dims)
        target.data_type, target.data_location = source.data_type, source.EXTERNAL


def _reads(node: onnx.NodeProto) -> set[str]:
    """List the node's inputs, and what its subgraphs capture."""
    names = set(node.input)
    for graph in subgraphs(node):
        own = {value.name for value in graph.input} | {t.name for t in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        names |= {value.name for value in graph.output}.union(*map(_reads, graph.node)) - own
    return names


def _sort(graph: onnx.GraphProto) -> None:
    nodes = list(graph.node)
    producers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    earlier = {
        at: [producers[name] for name in sorted(_reads(node)) if name in producers]
        for at, node in enumerate(nodes)
    }
    if all(producer < at for at in earlier for producer in earlier[at]):
        return
    try:
        order = list(graphlib.TopologicalSorter(earlier).static_order())
    except graphlib.CycleError as cycle:
        names = " -> ".join(nodes[at].name for at in cycle.args[1])
        raise NpuEmuError(f"the graph has a cycle: {names}") from None
    in_order = onnx.GraphProto(node=[nodes[at] for at in order])
    graph.ClearField("node")
    graph.node.extend(in_order.node)


def _bind(graph: onnx.GraphProto, input_shapes: InputShapes) -> None:
    if not input_shapes:
        return
    # The declared shapes of other tensors may belong to other input shapes.
    for inner in graphs(graph):
        for value in (*inner.value_info, *inner.output):
            if value.type.HasField("tensor_type"):
                for dim in value.type.tensor_type.shape.dim:
                    dim.Clear()
    for value in graph.input:
        if value.name in input_shapes:
            dtype = value.type.tensor_type.elem_type
            value.type.CopyFrom(helper.make_tensor_type_proto(dtype, input_shapes[value.name]))

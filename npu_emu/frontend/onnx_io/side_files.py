"""The files in which a model keeps its external data."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx

from npu_emu._base.storage import protect


def protect_model(proto: onnx.ModelProto, path: Path) -> None:
    """Its side files count as read, even by a command that needs no weights."""
    protect(path)
    protect_side_files(tensors_of(proto), path)


def tensors_of(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    bodies = (node for function in proto.functions for node in function.node)
    return [*_in_graph(proto.graph), *_in_nodes(bodies)]


def protect_side_files(tensors: Iterable[onnx.TensorProto], file: Path) -> None:
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    for location in {entry.value for entry in entries if entry.key == "location"}:
        if isinstance(location, str) and "\0" not in location:  # Reading reports the others.
            protect(file.parent / location)


def _in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _in_graph(attribute.g)

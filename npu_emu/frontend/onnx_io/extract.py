"""A range of a model's nodes, as an ONNX model of its own."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from npu_emu.errors import require, require_known
from npu_emu.frontend.onnx_io.tensors import contents


class Excerpt:
    """The nodes from `first` to `last` in the model's order. A subgraph is taken whole.

    Attributes:
        inputs: the tensors that it reads from the rest of the model.
        outputs: those that the rest of the model reads from it.
    """

    def __init__(self, graph: ir.Graph, file: Path | None, first: str, last: str) -> None:
        """`graph` is normalised, and its side files lie beside `file`."""
        self._file = file
        position = {
            inner.name or "": at for at, node in enumerate(graph) for inner in _within(node)
        }
        require_known("node", (first, last), position)
        require(position[first] <= position[last], f"node {first!r} comes after {last!r}")
        chosen = list(graph)[position[first] : position[last] + 1]
        inside = dict.fromkeys(inner for node in chosen for inner in _within(node))
        read = dict.fromkeys(v for node in inside for v in node.inputs if v and v.graph is graph)
        outside = [value for value in read if value.producer() not in inside]
        constants = [n for v in outside if (n := v.producer()) and n.op_type == "Constant"]
        self._nodes = [*constants, *chosen]
        self._weights = [value for value in outside if value.is_initializer()]
        self.inputs = [
            value.name or ""
            for value in outside
            if not value.is_initializer() and value.producer() not in constants
        ]
        self.outputs = [
            value.name or ""
            for node in chosen
            for value in node.outputs
            if node.op_type != "Constant" and value.name
            if value.is_graph_output() or not inside.keys() >= {*value.consumers()}
        ]
        require(self.outputs, "nothing reads what these nodes give")

    def to_proto(self, arrays: Mapping[str, np.ndarray]) -> onnx.ModelProto:
        """`arrays` holds its inputs and outputs, whose shapes and dtypes it declares."""

        def declare(name: str) -> onnx.ValueInfoProto:
            dtype = helper.np_dtype_to_tensor_dtype(arrays[name].dtype)
            return helper.make_tensor_value_info(name, dtype, arrays[name].shape)

        weights = [
            numpy_helper.from_array(contents(value.const_value, self._file), value.name)
            for value in self._weights
            if value.const_value is not None
        ]
        graph = helper.make_graph(
            [ir.to_proto(node) for node in self._nodes],
            "excerpt",
            list(map(declare, self.inputs)),
            list(map(declare, self.outputs)),
            weights,
        )
        versions = {inner.domain: inner.version or 1 for n in self._nodes for inner in _within(n)}
        opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
        ir_version = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), 4)
        return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def _within(node: ir.Node) -> list[ir.Node]:
    graphs = (a.value for a in node.attributes.values() if a.type is ir.AttributeType.GRAPH)
    return [node, *(inner for graph in graphs for inner in graph.all_nodes())]

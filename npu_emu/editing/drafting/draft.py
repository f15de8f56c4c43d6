"""The copy of a model that is being rewritten, with the list of what has been done to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
import onnx_ir as ir

from npu_emu.compiler.graph import Names
from npu_emu.errors import blame
from npu_emu.frontend.onnx_io.normalise import normal_domain, normalise
from npu_emu.frontend.onnx_io.tensors import contents
from npu_emu.frontend.onnx_io.values import subgraphs
from npu_emu.frontend.registry import has_custom_parser

Kind = Literal["graph", "opset", "replace", "fold", "attribute", "int64", "rescale", "mode"]


@dataclass(frozen=True)
class Change:
    """One edit. `node` is a node's or an input's name, and is empty for the whole model."""

    kind: Kind
    node: str
    op_type: str
    message: str


@dataclass(frozen=True)
class Uncured:
    """What still stands in the way. `node` is empty if that is not one node."""

    node: str
    op_type: str
    message: str


class Draft:
    """A model whose nodes are named, inlined and sorted, and whose weights are all at hand.

    Attributes:
        target: the standard opset at which the file is meant to end.
        side_files: where the original keeps its external data.
    """

    def __init__(
        self, proto: onnx.ModelProto, path: Path | None, shapes_only: bool = False
    ) -> None:
        own_copy = onnx.ModelProto()
        own_copy.CopyFrom(proto)  # onnx-ir renames a tensor in the proto that it came from.
        self.model = normalise(own_copy, has_custom_parser)
        self.graph = self.model.graph
        imports = {node.domain: node.version for node in self.nodes() if node.version}
        imports |= {normal_domain(entry.domain): entry.version for entry in proto.opset_import}
        self.graph.opset_imports.update(imports)
        for function in self.model.functions.values():
            function.opset_imports.update(imports)
        self.target = self.opset
        self.changes: list[Change] = []
        self.side_files: set[Path] = set()
        self._own_types = {node.name or "": node.op_type for node in self.nodes()}
        self.node_names = Names(self._own_types)
        self.value_names = Names(value.name or "" for value in self.values())
        self._map_external_data(path, shapes_only)

    @property
    def opset(self) -> int:
        return self.graph.opset_imports.get("", 0)

    def nodes(self) -> list[ir.Node]:
        """All nodes, those of subgraphs included."""
        return list(self.graph.all_nodes())

    def values(self) -> Iterator[ir.Value]:
        for graph in self.model.graphs():
            yield from (*graph.inputs, *graph.initializers.values())
            yield from (value for node in graph for value in node.outputs)

    def note(self, kind: Kind, subject: ir.Node | str, message: str) -> None:
        name, op_type = (
            (subject, "") if isinstance(subject, str) else (subject.name or "", subject.op_type)
        )
        self.changes.append(Change(kind, name, op_type, message))

    def is_the_users(self, node: ir.Node) -> bool:
        """Whether the original has this node. What becomes of a node built here is no news."""
        return not node.meta.get("is_new") or self._own_types.get(node.name or "") == node.op_type

    def constant(self, array: np.ndarray, name: str) -> ir.Value:
        """A new initializer of the main graph, which subgraphs can read too."""
        tensor = ir.Tensor(array)
        value = ir.val(self.value_names.claim(name), tensor.dtype, tensor.shape, const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def _map_external_data(self, path: Path | None, shapes_only: bool) -> None:
        def mapped(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
            if not isinstance(tensor, ir.ExternalTensor):
                return tensor
            with blame(f"tensor {tensor.name!r}"):
                array = contents(tensor, path, shapes_only)
            self.side_files.add(Path(path or "").parent / tensor.location)
            return ir.Tensor(array, tensor.dtype, name=tensor.name)

        for value in self.values():
            if value.const_value is not None:
                value.const_value = mapped(value.const_value)
        for node in self.nodes():
            for name, held in list(node.attributes.items()):
                if held.type is ir.AttributeType.TENSOR:
                    node.attributes[name] = ir.AttrTensor(name, mapped(held.value))


def discard(node: ir.Node) -> None:
    """Remove a node, so that neither it nor its subgraphs count as readers of anything."""
    for each in (node, *(inner for graph in subgraphs(node) for inner in graph.all_nodes())):
        for slot in range(len(each.inputs)):
            each.replace_input_with(slot, None)
    if node.graph is not None:
        node.graph.remove(node)

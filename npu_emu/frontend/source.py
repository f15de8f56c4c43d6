"""An ONNX model as plain, validated data: what is read once, before any shape is known."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx_ir import AttributeType

from npu_emu.compiler.graph.analysis import dead_after
from npu_emu.frontend.onnx_io.file import OnnxFile
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.frontend.schema import Parser
from npu_emu.target.atc.shapes import InputShapes


@dataclass(frozen=True)
class Formal:
    """An input of a standard node, with the types that ONNX allows, such as "tensor(float)"."""

    position: int
    name: str
    types: frozenset[str]


@dataclass(frozen=True)
class OnnxNode:
    """A node with its parser and checked attributes. An empty name is an absent tensor.

    A standard node that has no parser keeps its `proto`, to be expanded from its function body.
    The parser of a node that `is_expanded` is an expansion, which writes standard nodes.
    `type_groups` names each input's type variable: inputs of one group have one dtype.
    `unchecked` are the static operands whose dtype only parsing tells.
    Of the attributes that ATC passes over, `unread` has what the file means by them, under the
    parser's names, and `unknown` names the rest.
    """

    name: str
    op_type: str
    domain: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[Declared, ...]
    attributes: Mapping[str, Any]
    parser: Parser | None
    type_groups: tuple[str | None, ...] = ()
    proto: onnx.NodeProto | None = None
    is_expanded: bool = False
    unchecked: tuple[Formal, ...] = ()
    unread: Mapping[str, Any] = field(default_factory=dict)
    unknown: tuple[str, ...] = ()

    def __str__(self) -> str:
        return describe_node(self.name, self.domain, self.opset, self.op_type)

    @cached_property
    def subgraphs(self) -> tuple["OnnxGraph", ...]:
        return tuple(value for value in self.attributes.values() if isinstance(value, OnnxGraph))

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The names of the node's inputs, and of what its subgraphs capture."""
        captured = (name for graph in self.subgraphs for name in graph.captures)
        return *filter(None, self.inputs), *captured

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.outputs if output.name)


@dataclass(frozen=True, eq=False)
class OnnxGraph:
    """Sorted nodes. `constants` holds the initializers and the values of Constant nodes."""

    attribute_type: ClassVar = AttributeType.GRAPH

    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    nodes: tuple[OnnxNode, ...]
    constants: Mapping[str, np.ndarray]
    weights: frozenset[str] = field(default=frozenset())
    """The constants that look like trained weights: floats, but no scalar of a Constant node."""
    optional_inputs: tuple[Declared, ...] = ()
    """Further inputs, for which `constants` holds a default."""
    names_in_file: frozenset[str] = frozenset()
    """Those of all nodes, also of Constants and of the nodes that were cut off."""

    def with_given(self, names: Collection[str]) -> "OnnxGraph":
        """The graph in which those of the optional inputs that are among `names` are inputs."""
        given = {entry.name: entry for entry in self.optional_inputs if entry.name in names}
        if not given:
            return self
        constants = {name: x for name, x in self.constants.items() if name not in given}
        return replace(self, inputs=(*self.inputs, *given.values()), constants=constants)

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The tensors that it reads from enclosing graphs."""
        own = {*self.constants, *(declared.name for declared in self.inputs)}
        own.update(name for node in self.nodes for name in node.writes)
        read = [*(n for node in self.nodes for n in node.reads), *(o.name for o in self.outputs)]
        return tuple(dict.fromkeys(name for name in read if name not in own))

    @cached_property
    def dead_after(self) -> list[list[str]]:
        """For each node, the tensors that nothing after it needs."""
        outputs = (declared.name for declared in self.outputs)
        return dead_after(self.nodes, lambda node: node.reads + node.writes, outputs)

    @property
    def op_types(self) -> set[str]:
        """Those of its nodes, and of the nodes inside them."""
        return {node.op_type for graph in self.walk() for node in graph.nodes}

    def walk(self) -> list["OnnxGraph"]:
        """This graph, and every graph inside it."""
        inner = (graph for node in self.nodes for graph in node.subgraphs)
        return [self, *(nested for graph in inner for nested in graph.walk())]


@dataclass(frozen=True)
class Source:
    """A model that has been read: its graph as the parsers take it, and its unmodified file."""

    graph: OnnxGraph
    shapes: InputShapes
    file: OnnxFile

    def with_weights(self, arrays: Mapping[str, np.ndarray]) -> "Source":
        graph = replace(self.graph, constants={**self.graph.constants, **arrays})
        return replace(self, graph=graph, file=self.file.with_weights(arrays))


def describe_node(name: str, domain: str, opset: int, op_type: str) -> str:
    return f"node {name!r} ({domain or 'ai.onnx'}::{opset}::{op_type})"

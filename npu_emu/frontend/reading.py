"""From a normalised model to an `OnnxGraph`, checking all that needs no shapes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from npu_emu._base import limits
from npu_emu.errors import NpuEmuError, blame, require, unknown, warn
from npu_emu.frontend.entry import with_entry
from npu_emu.frontend.expansions import find_expansion
from npu_emu.frontend.onnx_io.file import ModelLike, OnnxFile, path_of, read_proto
from npu_emu.frontend.onnx_io.normalise import find_schema, is_standard, normalise, type_groups
from npu_emu.frontend.onnx_io.outputs import cast_outputs, cut_at
from npu_emu.frontend.onnx_io.tensors import contents, declaration
from npu_emu.frontend.onnx_io.text import with_text_names
from npu_emu.frontend.options import Options
from npu_emu.frontend.registry import FIRST_OPSET, find_parser, has_custom_parser
from npu_emu.frontend.schema import Parser
from npu_emu.frontend.source import OnnxGraph, OnnxNode, Source, describe_node
from npu_emu.frontend.unread import is_inert, meaning
from npu_emu.frontend.validity import check_stated_dtypes, static_formals
from npu_emu.target.numerics.dtypes import is_float


class UnsupportedNodes(NpuEmuError):
    """Every node of a model that has no parser, as names by type."""

    def __init__(self, nodes: Mapping[str, Sequence[str]]) -> None:
        self.nodes = nodes
        lines = (
            f"  {kind} x{len(names)}: {', '.join(names[:3])}{', ...' if names[3:] else ''}"
            for kind, names in nodes.items()
        )
        super().__init__(
            "the model has nodes that are not supported:\n"
            + "\n".join(lines)
            + "\nRegister them with npu_emu.parser (--plugin FILE.py), or cut them off with "
            "outputs= (--out_nodes)."
        )


def read_model(model: ModelLike, options: Options) -> Source:
    proto, path = with_text_names(read_proto(model)), path_of(model)
    graph = read_graph(proto, path, options)
    file = OnnxFile.keep(proto, path, graph.constants)
    return Source(*with_entry(graph, options), file)


def read_graph(
    proto: onnx.ModelProto, file: Path | None, options: Options, shapes_only: bool = False
) -> OnnxGraph:
    """The main graph of `proto`, which was read from `file` if that is given."""
    graph = normalise(proto, has_custom_parser).graph
    names = frozenset(node.name or "" for node in graph.all_nodes())
    if options.outputs is not None:
        cut_at(graph, options.outputs)
    if options.output_dtype is not None:
        cast_outputs(graph, options.output_dtype)
    require(len(graph.outputs), "the graph has no outputs")
    reader = _Reader(partial(contents, file=file, shapes_only=shapes_only), options.strict)
    source = reader.graph(graph, depth=0)
    if reader.unsupported:
        raise UnsupportedNodes(dict(reader.unsupported))
    if source.captures:
        name = source.captures[0]
        users = (str(node) for node in source.nodes if name in node.reads)
        raise NpuEmuError(f"{next(users, 'an output')} reads {name!r}, which nothing defines")
    for value in graph.inputs:
        require(
            isinstance(value.type, ir.TensorType | None) and value.dtype is not ir.DataType.STRING,
            f"input {value.name!r} is {value.type}, and only numeric tensors can be fed",
        )
    return replace(source, names_in_file=names)


class _Reader:
    def __init__(self, read: Callable[[ir.TensorProtocol], np.ndarray], strict: bool) -> None:
        self.read = read
        self.strict = strict
        self.unsupported: dict[str, list[str]] = defaultdict(list)

    def graph(self, graph: ir.Graph, depth: int) -> OnnxGraph:
        require(
            depth <= limits.SUBGRAPH_DEPTH,
            f"subgraphs nest deeper than the limit of {limits.SUBGRAPH_DEPTH}",
        )
        constants, nodes = {}, []
        for name, value in graph.initializers.items():
            assert value.const_value is not None
            with blame(f"initializer {name!r}"):
                constants[name] = self.read(value.const_value)
        for node in graph:
            if (node.domain, node.op_type) == ("", "Constant"):
                constants[node.outputs[0].name or ""] = self._constant(node)
            else:
                nodes.append(self._node(node, depth))
        for array in constants.values():  # Prepared weights would not follow a change.
            array.flags.writeable = False
        weights = {
            name
            for name, array in constants.items()
            if is_float(array.dtype) and array.size >= (1 if name in graph.initializers else 2)
        }
        return OnnxGraph(
            tuple(declaration(value) for value in graph.inputs if value.name not in constants),
            tuple(map(declaration, graph.outputs)),
            tuple(node for node in nodes if node),
            constants,
            frozenset(weights),
            tuple(
                replace(declaration(value), has_default=True)
                for value in graph.inputs
                if value.name in constants
            ),
        )

    def _constant(self, node: ir.Node) -> np.ndarray:
        with blame(f"node {node.name!r} (Constant)"):
            require(len(node.attributes) == len(node.outputs) == 1, "it must hold one value")
            [attribute] = node.attributes.values()
            require("string" not in attribute.name, "strings are not emulated, only numbers")
            if attribute.type is ir.AttributeType.TENSOR:
                return self.read(attribute.value)
            return np.array(attribute.value, np.int64 if "int" in attribute.name else np.float32)

    def _node(self, node: ir.Node, depth: int) -> OnnxNode | None:
        name, opset = node.name or "", node.version or 1
        label = describe_node(name, node.domain, opset, node.op_type)
        standard = not node.domain and is_standard(node.op_type)
        schema = find_schema(node.op_type, opset) if standard else None
        found = find_parser(node.domain, node.op_type, opset)
        expansion = None if found else find_expansion(node.domain, node.op_type, opset)
        if not (found or expansion or (schema and _has_body(schema))):
            self.unsupported[f"{node.domain or 'ai.onnx'}::{node.op_type}"].append(name)
            for attribute in node.attributes.values():
                if attribute.type is ir.AttributeType.GRAPH:
                    self.graph(attribute.value, depth + 1)
            return None
        if standard and opset < FIRST_OPSET:
            seventh = find_schema(node.op_type, FIRST_OPSET)
            require(node.version, f"{label} is standard, but the model imports no standard opset")
            require(
                schema and seventh and schema.since_version == seventh.since_version,
                f"{label} predates opset {FIRST_OPSET}; upgrade with onnx.version_converter",
            )
        parser, registered = found or (expansion, True)
        if not registered:
            message = f"ATC has no parser for {label} in this domain and opset"
            require(not self.strict, f"{message} (an error because of strict)")
            warn(message)
        inputs = tuple((value.name or "") if value else "" for value in node.inputs)
        formals = static_formals(schema, parser) if schema and parser else []
        is_exact = standard or expansion is not None
        attributes = self._attributes(node, parser, label, is_exact, depth) if parser else {}
        parsed = OnnxNode(
            name,
            node.op_type,
            node.domain,
            opset,
            inputs,
            tuple(map(declaration, node.outputs)),
            attributes,
            parser,
            type_groups(schema, len(inputs)) if schema else (),
            None if parser else ir.to_proto(node),
            is_expanded=expansion is not None,
            unchecked=check_stated_dtypes(node, label, formals),
        )
        return self._with_unread(parsed, node, parser) if parser and not is_exact else parsed

    def _with_unread(self, parsed: OnnxNode, node: ir.Node, parser: Parser) -> OnnxNode:
        written = {name: attribute.value for name, attribute in node.attributes.items()}
        unread, unknown_names = {}, []
        for name in written:
            if name in parsed.attributes or is_inert(node.op_type, name, written):
                continue
            if found := meaning(parser, name, written):
                unread[found[0]] = found[1]
            else:
                unknown_names.append(name)
                warn(f"like ATC, the emulation ignores the attribute {name!r} of {parsed}")
        return replace(parsed, unread=unread, unknown=tuple(unknown_names))

    def _attributes(
        self, node: ir.Node, parser: Parser, label: str, is_exact: bool, depth: int
    ) -> dict[str, Any]:
        """Unless the schema `is_exact`, a stray attribute is dropped, as ATC's plugins do."""
        operands = {operand.name for operand in parser.inputs if operand.is_static}
        values = {}
        for name, attribute in node.attributes.items():
            wanted = parser.attributes.get(name)
            if wanted is None and name not in operands:
                require(
                    not is_exact or name.startswith("_"),
                    f"{label} has the attribute {name!r}, which {node.op_type} does not take",
                )
            elif wanted and wanted.kind and wanted.kind is not attribute.type:
                mistake = (
                    f"{label} has the attribute {name!r} as {attribute.type.name.lower()}, "
                    f"but it must be {wanted.kind.name.lower()}"
                )
                require(not (is_exact or wanted.required or self.strict), mistake)
            else:
                with blame(label):
                    values[name] = value = self._value(attribute, depth)
                    if wanted and wanted.choices and value not in wanted.choices:
                        raise unknown(name, value, map(str, wanted.choices))
                if wanted and wanted.annotation is bool:
                    values[name] = bool(value)
        for name, wanted in parser.attributes.items():
            kind = f" ({wanted.kind.name.lower()})" if wanted.kind else ""
            require(
                name in values or not wanted.required,
                f"{label} lacks the attribute {name!r}{kind}.",
            )
        return values

    def _value(self, attribute: ir.Attr, depth: int) -> Any:
        if attribute.type is ir.AttributeType.GRAPH:
            return self.graph(attribute.value, depth + 1)
        if attribute.type is ir.AttributeType.TENSOR:
            return self.read(attribute.value)
        return tuple(attribute.value) if isinstance(attribute.value, list) else attribute.value


def _has_body(schema: onnx.defs.OpSchema) -> bool:
    return schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]

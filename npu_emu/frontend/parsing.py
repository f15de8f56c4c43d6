"""Runs the parsers over an ONNX graph, for one set of input shapes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from npu_emu.compiler.graph import Graph, Names, OnnxOutput, Value
from npu_emu.errors import NpuEmuError, blame, require
from npu_emu.frontend.builder import Builder, StageRunner
from npu_emu.frontend.emitter import Emitter, NodeContext
from npu_emu.frontend.expanding import ParsedBody
from npu_emu.frontend.functions import expand
from npu_emu.frontend.int8_layers import Int8Emitter, Meaning, pass_on_meanings
from npu_emu.frontend.onnx_io.int8 import is_int8_layer
from npu_emu.frontend.options import Options
from npu_emu.frontend.schema import Parameter, Parser, Statistic
from npu_emu.frontend.source import OnnxGraph, OnnxNode
from npu_emu.frontend.validity import check_dtype, mixed_dtypes
from npu_emu.layout import TensorDesc
from npu_emu.ops import Op


def reserved_names(source: OnnxGraph, params: Mapping[str, np.ndarray]) -> Names:
    """Inputs, parameters and nodes go by their ONNX names, so nothing else may take those."""
    nodes = (node.name for graph in source.walk() for node in graph.nodes)
    return Names([*(declared.name for declared in source.inputs), *params, *nodes])


def parse(
    source: OnnxGraph,
    inputs: Mapping[str, TensorDesc],
    params: Mapping[str, np.ndarray],
    *,
    names: Names,
    run_stage: StageRunner,
    options: Options,
    as_written: Callable[[str], bool],
    atc_changes: dict[str, str],
    dropout_ratios: dict[str, float] | None = None,
) -> Graph:
    """The last stage of the model. Earlier ones, if there are any, go to `run_stage`.

    The nodes whose names pass `as_written` mean what the file says, and the others what ATC makes
    of them. Each difference between the two is added to `atc_changes`, with its node's name.
    `dropout_ratios` gets those of the weights that are masks of Dropout.
    """
    builder = Builder(names, run_stage)
    fed = [Value(declared.name, inputs[declared.name]) for declared in source.inputs]
    weights = {name: builder.param(array, name) for name, array in params.items()}
    ratios = {} if dropout_ratios is None else dropout_ratios
    outputs = Parse(builder, options, as_written, atc_changes, ratios).graph(source, fed, weights)
    for declared, output in zip(source.outputs, outputs):
        require(
            isinstance(output, Value),
            f"output {declared.name!r} is a sequence or is absent; outputs must be tensors",
        )
    return builder.stage(outputs)


class Parse:
    """In a scope, a name stands for a Value, a list of them (a sequence) or None (an optional)."""

    def __init__(
        self,
        builder: Builder,
        options: Options,
        as_written: Callable[[str], bool],
        atc_changes: dict[str, str],
        dropout_ratios: dict[str, float],
    ) -> None:
        self.builder, self.options, self.dropout_ratios = builder, options, dropout_ratios
        self.as_written, self.atc_changes = as_written, atc_changes
        self.meanings: dict[str, Meaning] = {}
        self._open: list[NodeContext] = []
        self._named: set[str] = set()

    def graph(
        self,
        graph: OnnxGraph,
        inputs: Sequence[Any],
        given: Mapping[str, Any],
        owner: tuple[str, str] | None = None,
    ) -> list[Any]:
        """The outputs of `graph`. The ops of a function body stem from its `owner`."""
        require(
            len(inputs) == len(graph.inputs),
            f"its subgraph takes {len(graph.inputs)} inputs but gets {len(inputs)}",
        )
        scope = {**given, **{declared.name: x for declared, x in zip(graph.inputs, inputs)}}
        for name, array in graph.constants.items():
            if name not in scope:
                scope[name] = self.builder.constant(array, name)
        for node, dead in zip(graph.nodes, graph.dead_after):
            context = NodeContext(self, node, scope, owner or (node.name, node.op_type))
            self._open.append(context)
            try:
                with blame(str(node)):
                    scope |= self._node(context, [scope.get(name) for name in node.inputs])
            finally:
                self._open.pop()
            if owner is None:
                self._name_main_op(context, finished=True)
                self._mark_outputs(context, [scope.get(output.name) for output in node.outputs])
            for name in dead:
                scope.pop(name, None)
        return [scope[declared.name] for declared in graph.outputs]

    def end_stage(self) -> Iterator[Value]:
        """Name the ops of the nodes still open; gives the values that may be read later."""
        for context in self._open:
            if context.origin[0] == context.node.name:
                self._name_main_op(context, finished=False)
            for item in (*context.scope.values(), *context.held):
                yield from filter(None, item if isinstance(item, list) else [item])

    def _node(self, context: NodeContext, inputs: list[Any]) -> dict[str, Any]:
        node = context.node
        data = next((x.dtype for x in inputs[:1] if isinstance(x, Value)), None)
        in_int8 = is_int8_layer(node.domain, node.op_type, data)
        _check_dtypes(node, [] if in_int8 else inputs)
        if node.parser is None:
            present = [x for name, x in zip(node.inputs, inputs) if name]
            body = self.graph(expand(node, inputs), present, {}, context.origin)
            return dict(zip(node.writes, body))
        kind = ParsedBody if node.is_expanded else Int8Emitter if in_int8 else Emitter
        emitter = kind(context)
        try:
            result = _run_parser(node.parser, emitter, node, inputs)
        except (TypeError, ValueError, IndexError, KeyError, ArithmeticError) as error:
            given = ", ".join(str(x.desc) for x in inputs if isinstance(x, Value))
            raise NpuEmuError(f"its attributes do not fit its inputs {given}: {error}") from error
        results = result if isinstance(result, tuple) else (result,)
        pass_on_meanings(context, inputs, results)
        for output in node.outputs[len(results) :]:
            require(not output.name, f"it has no output {output.name!r}, only {len(results)}")
        return {output.name: x for output, x in zip(node.outputs, results) if output.name}

    def _name_main_op(self, context: NodeContext, finished: bool) -> None:
        """The op that does the node's work, and not a reshape around it, takes the node's name."""

        def importance(position: int) -> tuple[bool, bool, int]:
            op = self.builder.nodes[position].op
            if not isinstance(op, Op):
                return True, True, position
            return not (op.moves_data or op.converts), op.unit == "cube", position

        main = max(context.own_positions(), key=importance, default=None)
        if main is not None and not context.is_named and (finished or importance(main)[0]):
            name, context.is_named = context.node.name, True
            self.builder.amend(
                main, name=self.builder.names.claim(name) if name in self._named else name
            )
            self._named.add(name)

    def _mark_outputs(self, context: NodeContext, outputs: Sequence[Any]) -> None:
        held = {
            value.name: OnnxOutput(context.node.name, index)
            for index, value in enumerate(outputs)
            if isinstance(value, Value)
        }
        for at in context.own_positions():
            results = self.builder.nodes[at].results
            self.builder.amend(at, onnx_outputs=tuple(held.get(value.name) for value in results))


def _run_parser(parser: Parser, emitter: Emitter, node: OnnxNode, inputs: list[Any]) -> Any:
    attributes = dict(node.attributes)
    for name, value in node.unread.items():
        by_atc = attributes.get(name, parser.attributes[name].default)
        attributes[name] = emitter.context.attribute(name, value, by_atc)
    arguments, operands = [], []
    for position in range(max(len(inputs), sum(not p.variadic for p in parser.inputs))):
        parameter = parser.input_at(position)
        given = inputs[position] if position < len(inputs) else None
        if parameter is None or not (parameter.is_static or parameter.is_shape_only):
            operands.append(given)
        if parameter:
            arguments.append(_argument(parameter, given, attributes, emitter))
    leading = [emitter] if parser.takes_emitter else []
    result = parser.function(*leading, *arguments, **attributes)
    if isinstance(result, Op):
        return emitter.emit(result, *operands)
    require(
        not any(inputs[len(arguments) :]), f"it takes {len(arguments)} inputs, not {len(inputs)}"
    )
    return result


def _argument(
    parameter: Parameter, given: Any, attributes: dict[str, Any], emitter: Emitter
) -> Any:
    if parameter.is_static and parameter.name in attributes:
        return parameter.from_contents(attributes.pop(parameter.name))
    if given is None:
        require(not parameter.required, f"it lacks the input {parameter.name!r}")
        return parameter.default
    if parameter.is_static or parameter.is_shape_only or parameter.annotation in (Value, Statistic):
        require(isinstance(given, Value), f"{parameter.name} takes a tensor, not a sequence")
    if parameter.is_static:
        return parameter.from_contents(emitter.static(given))
    return given.desc if parameter.is_shape_only else given


def _check_dtypes(node: OnnxNode, inputs: Sequence[Any]) -> None:
    for formal in node.unchecked:
        if isinstance(operand := inputs[formal.position], Value):
            check_dtype(str(node), formal, operand.dtype)
    dtypes = [x.dtype if isinstance(x, Value) else None for x in inputs]
    if mixed := mixed_dtypes(node.type_groups, dtypes):
        raise NpuEmuError(f"it mixes {mixed[0]} and {mixed[1]}; add a Cast")

"""What a parser is handed: the node that it parses, and the means to emit device ops for it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_emu.compiler.graph import Control, Value
from npu_emu.errors import NpuEmuError, require, warn
from npu_emu.frontend.builder import Builder
from npu_emu.frontend.onnx_io.tensors import Dims
from npu_emu.frontend.options import Options
from npu_emu.frontend.source import OnnxGraph, OnnxNode
from npu_emu.layout import TensorDesc
from npu_emu.ops import Op


class Parsing(Protocol):
    """The run over a whole graph, as far as one of its nodes needs it."""

    builder: Builder
    options: Options
    dropout_ratios: dict[str, float]
    meanings: dict[str, Any]
    atc_changes: dict[str, str]
    as_written: Callable[[str], bool]

    def graph(
        self,
        graph: OnnxGraph,
        inputs: Sequence[Any],
        given: Mapping[str, Any],
        owner: tuple[str, str] | None = None,
    ) -> list[Any]: ...

    def end_stage(self) -> Iterator[Value]: ...


class NodeContext:
    """The state of one ONNX node while it is parsed. Only the built-in parsers use it.

    Attributes:
        scope: what each tensor name stands for.
        origin: the name and type of the ONNX node that its ops stem from. In a function body
            that is the calling node.
        held: the values that it has made so far, which a later stage may still read.
        meanings: what the integers of each quantised value stand for, by the value's name.
        is_named: whether one of its ops has taken the node's name.
    """

    def __init__(
        self, parse: Parsing, node: OnnxNode, scope: dict[str, Any], origin: tuple[str, str]
    ) -> None:
        self.node, self.scope, self.origin = node, scope, origin
        self.builder, self.options = parse.builder, parse.options
        self.meanings, self.dropout_ratios = parse.meanings, parse.dropout_ratios
        self.held: list[Any] = []
        self.is_named = False
        self._parse, self._start = parse, len(parse.builder.nodes)

    def attribute(self, name: str, written: Any, by_atc: Any) -> Any:
        """The value that counts, where ATC takes `by_atc` whatever the file has `written`."""
        # The file holds a float attribute in float32.
        are_floats = isinstance(written, float) and isinstance(by_atc, float)
        if written == by_atc or (are_floats and math.isclose(written, by_atc, rel_tol=1e-6)):
            return by_atc
        asked, taken = (f"{x:g}" if isinstance(x, float) else x for x in (written, by_atc))
        is_dropped = self.differs_in_atc(f"has {name}={asked}, but ATC takes {taken}")
        return by_atc if is_dropped else written

    def differs_in_atc(self, how: str) -> bool:
        """Note that ATC makes something else of the node. Gives whether this parse follows ATC."""
        require(not self.options.strict, f"it {how} (an error because of strict)")
        name, message = self.origin[0], f"{self.node} {how}"
        self._parse.atc_changes[message] = name
        if self._parse.as_written(name):
            return False
        warn(f"{message}. So does the emulation, and compare shows the effect")
        return True

    def peek(self, value: Value) -> np.ndarray | None:
        """The contents of `value`, for which the model may have to run; None if it cannot."""
        return self.builder.contents(value, self._parse.end_stage)

    def own_positions(self) -> list[int]:
        """Where the builder has the ops that stem from this node."""
        nodes, name = self.builder.nodes, self.node.name
        return [at for at in range(self._start, len(nodes)) if nodes[at].onnx_name == name]

    def inline(self, graph: OnnxGraph, inputs: Sequence[Any]) -> list[Any]:
        """Parse a subgraph of this node on `inputs`; gives its outputs."""
        captured = {name: self.scope[name] for name in graph.captures}
        outputs = self._parse.graph(graph, inputs, captured)
        self.held += outputs
        return outputs

    def expand(self, graph: OnnxGraph, given: dict[str, Any]) -> list[Any]:
        """Parse nodes that stand for this one, and that read `given`; gives their outputs."""
        outputs = self._parse.graph(graph, [], given, self.origin)
        self.held += outputs
        return outputs

    def record(
        self, control: Control, sources: Sequence[Value], descs: Sequence[TensorDesc]
    ) -> list[Value]:
        """Add a node of control flow, whose results have these descs."""
        return self.builder.record(control, sources, descs, self.origin)


class Emitter:
    """An `Emitter` stands for one ONNX node while it is parsed, and adds device ops for it.

    Attributes:
        name: the name of the node.
        opset: the version of the node's domain in the model.
        output_count: how many outputs the node lists.
    """

    def __init__(self, context: NodeContext) -> None:
        node = context.node
        self.name, self.opset, self.output_count = node.name, node.opset, len(node.outputs)
        self.context = context

    def emit(self, op: Op, *inputs: Value | None) -> Any:
        """Apply `op`, and give its output Value or a tuple of them. Unused ops cost nothing."""
        for value in inputs:
            if not isinstance(value, Value | None):
                raise NpuEmuError(f"{op.op_type} takes tensors, not a {type(value).__name__}")
        results = self.context.builder.add(op, inputs, self.context.origin)
        self.context.held += results
        return results[0] if len(results) == 1 else tuple(results)

    def constant(self, contents: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """Add a constant tensor, and give its Value."""
        return self.context.builder.constant(np.asarray(contents, dtype))

    def known(self, value: Value) -> np.ndarray | None:
        """Give the contents of `value` if constants and shapes alone decide them, or else None."""
        return self.context.builder.known(value)

    def static(self, value: Value) -> np.ndarray:
        """Give the contents of `value`. If they depend on data, the model runs up to here."""
        contents = self.context.peek(value)
        if contents is None:
            raise NpuEmuError(
                "a size here depends on data that is not known under jax.jit or vmap, or from "
                "shapes alone; call the model on arrays, or end it before this node with outputs="
            )
        return contents

    def declared_shape(self, output: int = 0) -> Dims | None:
        """Give the shape that the file records for an output, which may be absent or wrong."""
        return self.context.node.outputs[output].shape

"""What a parser is handed: the node that it parses, and the means to emit device ops for it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from npu_emu.errors import NpuEmuError
from npu_emu.frontend.source import Dims, OnnxGraph, OnnxNode
from npu_emu.graph import Value
from npu_emu.ops import Op

if TYPE_CHECKING:
    from npu_emu.frontend.parsing import Parse


class Emitter:
    """One ONNX node while it is parsed.

    Attributes:
        name, opset: those of the node.
        output_count: how many outputs the node lists.
    """

    def __init__(
        self, parse: "Parse", node: OnnxNode, scope: dict[str, Any], origin: tuple[str, str]
    ) -> None:
        self.name, self.opset, self.output_count = node.name, node.opset, len(node.outputs)
        self._parse, self._node, self._scope, self._origin = parse, node, scope, origin
        self._held: list[Any] = []
        self._start, self._is_named = len(parse.builder.nodes), False

    def emit(self, op: Op, *inputs: Value | None) -> Any:
        """Apply `op`; gives its output Value, or a tuple of them. Unused ops cost nothing."""
        for value in inputs:
            if not isinstance(value, Value | None):
                raise NpuEmuError(f"{op.op_type} takes tensors, not a {type(value).__name__}")
        results = self._parse.builder.add(op, inputs, self._origin)
        self._held += results
        return results[0] if len(results) == 1 else tuple(results)

    def constant(self, contents: Any, dtype: Any = None) -> Value:
        return self._parse.builder.constant(np.asarray(contents, dtype))

    def known(self, value: Value) -> np.ndarray | None:
        """The contents of `value` if constants and shapes alone decide them."""
        return self._parse.builder.known(value)

    def static(self, value: Value) -> np.ndarray:
        """The contents of `value`. If they depend on data, the model runs up to here first."""
        contents = self._peek(value)
        if contents is None:
            raise NpuEmuError(
                "a size here depends on data that is not known under jax.jit or vmap, or from "
                "shapes alone; call the model on arrays, or end it before this node with outputs="
            )
        return contents

    def declared_shape(self, output: int = 0) -> Dims | None:
        """The shape that the file records for an output, which may be absent or wrong."""
        return self._node.outputs[output].shape

    # For the built-in parsers only.

    def _option(self, name: str) -> Any:
        return self._parse.options.get(name)

    def _peek(self, value: Value) -> np.ndarray | None:
        return self._parse.builder.contents(value, self._parse.end_stage)

    def _own_positions(self) -> list[int]:
        nodes = self._parse.builder.nodes
        return [at for at in range(self._start, len(nodes)) if nodes[at].onnx_name == self.name]

    def _inline(self, graph: OnnxGraph, inputs: Sequence[Any]) -> list[Any]:
        """Parse a subgraph of this node on `inputs`; gives its outputs."""
        captured = {name: self._scope[name] for name in graph.captures}
        outputs = self._parse.graph(graph, inputs, captured)
        self._held += outputs
        return outputs

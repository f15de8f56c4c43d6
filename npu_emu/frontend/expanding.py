"""Runs an expansion: each standard node that it writes is parsed at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.expansions.body import Body, Tensor
from npu_emu.frontend.onnx_io.normalise import find_schema, type_groups
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.frontend.onnx_io.values import int64s
from npu_emu.frontend.registry import find_parser
from npu_emu.frontend.source import OnnxGraph, OnnxNode

# The first that has every node which expansions use.
_OPSET = 23


class ParsedBody(Emitter, Body):
    """Its ops stem from the node that is expanded, whatever opset the model has."""

    def add_node(
        self, op_type: str, inputs: Sequence[Tensor], attributes: dict[str, Any], outputs: int
    ) -> Sequence[Value]:
        schema, found = find_schema(op_type, _OPSET), find_parser("", op_type, _OPSET)
        assert schema is not None
        assert found is not None
        names = tuple("" if x is None else f"input{at}" for at, x in enumerate(inputs))
        results = tuple(Declared(f"output{at}", None, None) for at in range(outputs))
        name, groups = f"{self.name}/{op_type}", type_groups(schema, len(inputs))
        node = OnnxNode(name, op_type, "", _OPSET, names, results, attributes, found[0], groups)
        given = {
            name: self.constant(x) if isinstance(x, np.ndarray) else x
            for name, x in zip(names, inputs)
            if name
        }
        return self.context.expand(OnnxGraph((), results, (node,), {}), given)

    def along(self, op_type: str, x: Tensor, axes: Sequence[int], **attributes: Any) -> Value:
        return self.op(op_type, x, int64s(*axes), **attributes)

    def dtype(self, x: Tensor) -> np.dtype:
        return _as_tensor(x).dtype

    def shape(self, x: Tensor) -> tuple[int, ...]:
        return _as_tensor(x).shape

    def extent(self, x: Tensor, axis: int) -> int:
        return self.shape(x)[axis]

    def wants(self, output: int) -> bool:
        return any(y.name for y in self.context.node.outputs[output : output + 1])


def _as_tensor(x: Any) -> Value | np.ndarray:
    require(isinstance(x, Value | np.ndarray), "an input is absent, or is a sequence")
    return x

"""Gradients through quantised layers, which treat each rounding to an integer as the identity.

JAX gives an integer no tangent. So each has a shadow, in float32 and in its origin layout, with
the integer's value and the derivatives of the unrounded formula.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from jax import Array, lax

from npu_emu.compiler.graph import Graph, Node, Value
from npu_emu.compiler.graph.analysis import nested
from npu_emu.compiler.graph.walk import Env
from npu_emu.layout import Tensor
from npu_emu.layout.tensor import relayout, unpack
from npu_emu.ops import Op
from npu_emu.ops.convert.ascend_quant import AscendAntiQuant, AscendQuant, PackedRequant
from npu_emu.ops.convert.straight_through import Quantised, Quantiser, Scaling, unrounded
from npu_emu.ops.core.forms import by_steps
from npu_emu.ops.core.operands import Tensors, as_tuple, convert_dtype
from npu_emu.runtime.executor import IndexCheck, TracingExecutor
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import FLOAT32, is_float, is_integer


class Unrounded(NamedTuple):
    """The floats of a deploy model in which a caller may differentiate.

    Attributes:
        weights: what each int8 weight is rounded from, by its name.
        attributes, operands: the scales that replace those of ONNX nodes, by the node's name.
    """

    weights: dict[str, Any]
    attributes: dict[str, Any]
    operands: dict[str, Any]


def is_quantised(graph: Graph) -> bool:
    return any(_quantises(node) or isinstance(node.op, Scaling) for node in nested(graph.steps))


def quantising_nodes(graph: Graph) -> list[Node]:
    """Those that round floats to integers."""
    return [node for node in nested(graph.steps) if _quantises(node)]


def _quantises(node: Node) -> bool:
    return isinstance(node.op, Quantiser) and is_integer(node.outputs[0].dtype)


class StraightThroughExecutor(TracingExecutor):
    """Every value stays as the chip has it."""

    def __init__(self, graph: Graph, numerics: Numerics, floats: Unrounded) -> None:
        super().__init__(graph, numerics)
        self._floats, self._shadows = floats, dict(floats.weights)

    def run_body(self, body: Graph, env: Env) -> tuple[list[Tensor], list[IndexCheck]]:
        tracer = StraightThroughExecutor(body, self.numerics, Unrounded({}, {}, {}))
        return tracer.run(body, env), tracer.index_checks

    def apply(self, op: Op, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        scale = None
        if isinstance(op, Scaling):
            op, inputs, scale = self._rescaled(op, node, inputs)
        if isinstance(op, AscendQuant | AscendAntiQuant) and scale is not None:
            assert inputs[0]
            y = op.with_scale(unpack(inputs[0]), lax.stop_gradient(scale), self.numerics)
            [desc] = node.outputs
            exact: Sequence[Tensor] = [
                relayout(
                    convert_dtype(Tensor.like(desc.plain(), y), desc.dtype, self.numerics), desc
                )
            ]
        else:
            exact = super().apply(op, node, inputs)
        shadowed = {value.dtype for value in node.reads if value.name in self._shadows}
        if not (shadowed or _quantises(node) or isinstance(op, Scaling)) or not exact[0].desc.size:
            return exact
        if isinstance(op, Quantised):
            floats = map(self._in_floats, node.sources, inputs)
            ideal = [unrounded(op, exact[0].desc.dtype, *floats, scale=scale)]
        elif op.converts:
            ideal = [self._shadows[node.reads[0].name]]
        elif exact[0].desc.dtype in shadowed:
            operands = (
                self._in_floats(value, x) if value and value.dtype in shadowed else x
                for value, x in zip(node.sources, inputs)
            )
            ideal = [unpack(y) for y in as_tuple(op(*operands)) if is_float(y.desc.dtype)]
        else:
            return exact
        return [*map(self._joined, node.results, exact, ideal), *exact[len(ideal) :]]

    def _rescaled(self, op: Scaling, node: Node, inputs: Tensors) -> tuple[Op, Tensors, Any]:
        """With the caller's scales. One that replaces an attribute is traced, and stays apart."""
        attribute, operand = (
            next((scales[name] for name in node.origins if name in scales), None)
            for scales in (self._floats.attributes, self._floats.operands)
        )
        if isinstance(op, AscendQuant | AscendAntiQuant):
            return op, inputs, attribute
        sums, scale, *others = inputs
        assert scale
        if operand is not None:
            scale = _laid_out(operand, scale)
        if isinstance(op, PackedRequant) and attribute is not None:
            op, scale = replace(op, factor=1.0), Tensor(scale.data * attribute, scale.desc)
        return op, (sums, scale, *others), None

    def _in_floats(self, value: Value | None, x: Tensor | None) -> Tensor | None:
        if value is None or x is None:
            return None
        if value.name in self._shadows:
            return _laid_out(self._shadows[value.name], x)
        return Tensor.like(x.desc, x.data.astype(FLOAT32))

    def _joined(self, value: Value, exact: Tensor, ideal: Array) -> Tensor:
        if is_float(value.dtype):
            data = _laid_out(ideal, exact).data.astype(value.dtype)
            return Tensor(by_steps(data, lambda found: found, exact.data), exact.desc)
        if is_integer(value.dtype):
            self._shadows[value.name] = by_steps(ideal, unpack, exact)
        return exact


def _laid_out(origin: Array, like: Tensor) -> Tensor:
    """A float32 array in the blocks of another tensor."""
    plain = Tensor.like(like.desc.plain(), origin.reshape(like.desc.origin_shape))
    return relayout(plain, like.desc.with_dtype(plain.desc.dtype))

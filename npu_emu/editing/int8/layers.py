"""A float layer that can run in int8, and the nodes that stand for it in a deploy model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from npu_emu.editing.drafting.draft import Draft, discard
from npu_emu.frontend.onnx_io.values import attribute, contents
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32

WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")

Constants = Callable[[ir.Value | None], np.ndarray | None]
"""Gives what a tensor holds, if that is known before the model runs."""


class StaysFloat(Exception):
    """The layer cannot run in int8, for the reason that the message gives."""


def is_a(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and not node.domain and node.op_type in op_types


def operand(node: ir.Node, slot: int) -> ir.Value | None:
    return node.inputs[slot] if slot < len(node.inputs) else None


def stored(value: ir.Value | None, inner: Constants | None = None) -> np.ndarray | None:
    """A constant, also behind an Identity or a Transpose. `inner` looks behind those."""
    node = value.producer() if value else None
    if node is None or not is_a(node, "Identity", "Transpose"):
        return contents(value)
    array = (inner or stored)(operand(node, 0))
    if array is None or node.op_type == "Identity":
        return array
    return array.transpose(attribute(node, "perm"))


@dataclass(frozen=True, eq=False)
class Layer:
    """`nodes` are the layer itself, and then the Add or BatchNorm that it has taken in.

    `weights` has its ONNX layout, and `bias` is (O,). Both are float32; `dtype` is the model's.
    A pooling has the single weight 1.
    """

    nodes: tuple[ir.Node, ...]
    weights: np.ndarray
    bias: np.ndarray | None
    dtype: np.dtype

    @property
    def node(self) -> ir.Node:
        return self.nodes[0]

    @property
    def name(self) -> str:
        return self.node.name or ""

    @property
    def channels(self) -> np.ndarray:
        """The output channel of each weight, in a shape that broadcasts against the weights."""
        node, shape = self.node, self.weights.shape
        if node.op_type == "ConvTranspose":
            groups = np.arange(shape[0]) * attribute(node, "group", 1) // shape[0]
            table = np.add.outer(groups * shape[1], np.arange(shape[1]))
            return table.reshape(*table.shape, *[1] * (len(shape) - 2))
        by_row = node.op_type == "Conv" or attribute(node, "transB") or len(shape) == 1
        return (
            np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))
            if by_row
            else (np.arange(shape[1])[None])
        )

    @property
    def outputs(self) -> int:
        return int(self.channels.max()) + 1

    def by_channel(self, array: np.ndarray) -> np.ndarray:
        """An array that broadcasts against the weights, as one row for each output channel."""
        channels, values = np.broadcast_arrays(self.channels, array, self.weights)[:2]
        order = np.argsort(channels, axis=None, kind="stable")
        return values.ravel()[order].reshape(self.outputs, -1)

    def per_weight(self, vector: np.ndarray) -> np.ndarray:
        """One value, or one for each output channel, made to broadcast against the weights."""
        return np.broadcast_to(vector, self.outputs)[self.channels]


def find_layer(node: ir.Node, constants: Constants = stored) -> Layer:
    """The layer of one of `WEIGHTED`, with its bias. Raises `StaysFloat` if AMCT would skip it."""
    weights, rank = constants(operand(node, 1)), 2 if is_a(node, "Gemm", "MatMul") else None
    _expect(weights is not None, "its weights are not stored; `adapt` folds constant ones")
    assert weights is not None
    _expect(weights.dtype in (FLOAT16, FLOAT32), f"its weights are {weights.dtype}")
    _expect(
        weights.size and weights.ndim == (rank or max(weights.ndim, 3)), "of its weights' shape"
    )
    _expect(not attribute(node, "transA"), "its data is transposed")
    _expect(
        {attribute(node, "alpha", 1), attribute(node, "beta", 1)} == {1}, "of its alpha or beta"
    )
    if node.op_type == "ConvTranspose":
        _expect(set(attribute(node, "dilations", [])) <= {1}, "it is dilated")
    layer = Layer((node,), weights.astype(FLOAT32, copy=False), None, weights.dtype)
    if (given := operand(node, 2)) is not None:
        bias = _as_bias(constants(given), layer, most_axes=2)
        _expect(bias is not None, "its bias is not a constant with one value for each channel")
        return replace(layer, bias=bias)
    if node.op_type == "MatMul" and (add := _only_reader(node, "Add")):
        [other] = [x for x in add.inputs if x is not node.outputs[0]]
        if (bias := _as_bias(constants(other), layer, most_axes=1)) is not None:
            return replace(layer, nodes=(node, add), bias=bias)
    return layer


def with_batch_norm(layer: Layer) -> Layer:
    """A convolution with the inference BatchNorm after it folded in, if it has one."""
    norm = _only_reader(layer.node, "BatchNormalization")
    if norm is None or not is_a(layer.node, "Conv", "ConvTranspose"):
        return layer
    found = [stored(x) for x in norm.inputs[1:]]
    vectors = [x.astype(FLOAT32) for x in found if x is not None and x.shape == (layer.outputs,)]
    if len(vectors) != 4 or len(norm.outputs) > 1 or attribute(norm, "training_mode"):
        return layer
    gain, shift, mean, variance = vectors
    with np.errstate(all="ignore"):
        factor = gain / np.sqrt(variance + np.float32(attribute(norm, "epsilon", 1e-5)))
        bias = ((0 if layer.bias is None else layer.bias) - mean) * factor + shift
        return Layer(
            (layer.node, norm), layer.weights * layer.per_weight(factor), bias, layer.dtype
        )


def to_int8(weights: np.ndarray, scale: np.ndarray, offset: np.ndarray | int = 0) -> np.ndarray:
    return (np.rint(weights / scale) + offset).clip(-128, 127).astype(np.int8)


def new_node(
    draft: Draft, name: str, op_type: str, inputs: Sequence[Any], **attributes: Any
) -> ir.Node:
    """A node of the default domain that is in no graph yet. An array becomes an initializer."""
    operands = [
        draft.constant(x, f"{name}.constant") if isinstance(x, np.ndarray) else x for x in inputs
    ]
    node = ir.node(op_type, operands, attributes, version=draft.opset)
    node.name = draft.node_names.claim(name)
    node.outputs[0].name = draft.value_names.claim(f"{name}:0")
    return node


def take_over(old: ir.Value, new: ir.Value) -> None:
    """`new` gets the readers, the name and the type of `old`."""
    ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)
    new.name, new.type, new.shape = old.name, old.type, old.shape


def write_layer(
    draft: Draft, layer: Layer, data: ir.Value, scale_d: float, scale_w: np.ndarray
) -> None:
    """Make `layer` read the int8 `data`, and follow it with AscendDequant.

    If it raises `StaysFloat`, nothing has changed.
    """
    node, graph, name = layer.node, layer.node.graph, layer.name
    assert graph is not None
    with np.errstate(all="ignore"):
        scales = np.float32(scale_d) * scale_w.astype(FLOAT32).ravel()
        bias = None if layer.bias is None else np.rint(layer.bias / scales).astype(np.float64)
    _expect(np.all(np.isfinite(scales) & (scales > 0)), "the product of its scales is no float32")
    _expect(bias is None or np.all(np.abs(bias) < 2**31), "its bias does not fit int32")
    inputs = [data]
    if node.op_type in WEIGHTED:
        steps = to_int8(layer.weights, layer.per_weight(scale_w))
        # The data, less its offset, spans 255 steps.
        reach = 255 * layer.by_channel(np.abs(steps, dtype=np.int16)).sum(1, dtype=np.int64)
        _expect(np.all(reach + abs(0 if bias is None else bias) < 2**31), "its sums may pass int32")
        inputs.append(draft.constant(steps, f"{name}.weights"))
    added = [] if bias is None else [draft.constant(bias.astype(np.int32), f"{name}.bias")]
    is_added_apart = node.op_type == "MatMul"
    inputs += [] if is_added_apart else added
    attributes: dict[str, Any] = dict(node.attributes)
    if node.op_type == "ConvTranspose":  # ATC's parser needs it.
        attributes["kernel_shape"] = layer.weights.shape[2:]
    built = [new_node(draft, f"{name}.sums", node.op_type, inputs, **attributes)]
    if added and is_added_apart:
        built.append(new_node(draft, f"{name}.biased", "Add", [built[0].outputs[0], *added]))
    for new, old in zip(built, layer.nodes):
        new.name = old.name
    packed = scales.view(np.uint32).astype(np.uint64)
    operands = built[-1].outputs[0], draft.constant(packed, f"{name}.deq_scale")
    in_fp16 = {"dtype": 1} if layer.dtype == FLOAT16 else {}
    built.append(new_node(draft, f"{name}.dequant", "AscendDequant", operands, **in_fp16))
    graph.insert_after(node, built)
    take_over(layer.nodes[-1].outputs[0], built[-1].outputs[0])
    for old in layer.nodes:
        discard(old)


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise StaysFloat(otherwise)


def _only_reader(node: ir.Node, op_type: str) -> ir.Node | None:
    result = node.outputs[0]
    readers = [use.node for use in result.uses()]
    if len(readers) != 1 or result.is_graph_output() or readers[0].graph is not node.graph:
        return None
    return readers[0] if is_a(readers[0], op_type) else None


def _as_bias(array: np.ndarray | None, layer: Layer, most_axes: int) -> np.ndarray | None:
    if array is None or array.ndim > most_axes or array.shape[:-1] not in ((), (1,)):
        return None
    fits = array.size in (1, layer.outputs)
    return np.broadcast_to(array.astype(FLOAT32).ravel(), layer.outputs) if fits else None

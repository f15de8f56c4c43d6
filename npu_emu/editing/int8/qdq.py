"""QuantizeLinear and DequantizeLinear, for which ATC has no parser, as a deploy model's nodes."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from npu_emu.checks.data.records import Record
from npu_emu.editing.drafting.draft import Draft, discard
from npu_emu.editing.drafting.evaluation import by_emulator
from npu_emu.editing.drafting.housekeeping import remove_leftovers
from npu_emu.editing.drafting.site import Site
from npu_emu.editing.int8.layers import (
    WEIGHTED,
    Layer,
    StaysFloat,
    find_layer,
    is_a,
    new_node,
    operand,
    stored,
    take_over,
    write_layer,
)
from npu_emu.errors import blame, require
from npu_emu.frontend.onnx_io.inference import as_proto
from npu_emu.frontend.onnx_io.values import attribute
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32

QDQ = ("QuantizeLinear", "DequantizeLinear")

_SHIFTS = {np.dtype(np.int8): 0, np.dtype(np.uint8): 128}


@dataclass(frozen=True)
class _Grid:
    """A scale and a zero point for a whole tensor. `offset` is that of the same grid in int8."""

    scale: float
    offset: int
    is_signed: bool
    in_fp16: bool


def convert_qdq(
    draft: Draft, skip: Collection[str] = ()
) -> tuple[dict[str, Record], dict[str, str]]:
    """Convert what can be, and leave the rest. AscendQuant takes the name of its QuantizeLinear.

    Gives the records of the int8 layers, and why each other layer stays in float.
    """
    records, in_float = {}, {}
    if not any(is_a(node, *QDQ) for node in draft.nodes()):
        return {}, {}
    for node in draft.nodes():
        if is_a(node, "QuantizeLinear") and _constant(node.outputs[0]) is None:
            _write_quant(draft, node)
    for node in draft.nodes():
        if is_a(node, "DequantizeLinear") and _constant(node.outputs[0]) is None:
            _write_anti_quant(draft, node)
        elif is_a(node, *WEIGHTED):
            try:
                if node.name in skip:
                    raise StaysFloat("it is skipped")
                records[node.name or ""] = _write_int8_layer(draft, node)
                draft.note("replace", node, "it runs in int8, and AscendDequant follows it")
            except StaysFloat as reason:
                in_float[node.name or ""] = str(reason)
    remove_leftovers(draft)
    for node in draft.nodes():
        if is_a(node, *QDQ) and (array := _constant(node.outputs[0])) is not None:
            draft.note("fold", node, "folded, since no int8 layer takes its constant")
            Site(draft, node).replace_with(array)
    remove_leftovers(draft)
    return records, in_float


def _constant(value: ir.Value | None) -> np.ndarray | None:
    """`stored`, and also what QuantizeLinear and DequantizeLinear make of constants."""
    node = value.producer() if value else None
    if value is None or node is None or not is_a(node, *QDQ):
        return stored(value, _constant)
    if "constant" not in value.meta:
        arrays = [_constant(x) for x in node.inputs]
        value.meta["constant"] = None
        if all(x is None or array is not None for x, array in zip(node.inputs, arrays)):
            with blame(f"node {node.name!r}"):
                [value.meta["constant"]] = by_emulator(as_proto(node), node.version or 0, arrays)
    return value.meta["constant"]


def _grid(node: ir.Node, default: np.dtype | None) -> _Grid | None:
    """`default` is the integer dtype if the node has no zero point."""
    scale, zero = stored(operand(node, 1)), stored(operand(node, 2))
    if operand(node, 2) is None and default is not None:
        zero = np.zeros((), default)
    if scale is None or zero is None or (scale.size, zero.size) != (1, 1):
        return None
    if zero.dtype not in _SHIFTS or scale.dtype not in (FLOAT16, FLOAT32):
        return None
    step = float(scale.item())
    require(
        np.finfo(np.float32).tiny <= step < np.inf,
        f"node {node.name!r}: its scale is {step:g}, but must be positive and finite",
    )
    shift = _SHIFTS[zero.dtype]
    return _Grid(step, int(zero.item()) - shift, not shift, scale.dtype == FLOAT16)


def _write_quant(draft: Draft, node: ir.Node) -> None:
    """uint8 becomes int8, so only DequantizeLinear may read it, which is converted next."""
    result, dtype = node.outputs[0], ir.DataType(attribute(node, "output_dtype") or 2).numpy()
    grid = _grid(node, dtype)
    if grid is None:
        return
    is_paired = not result.is_graph_output() and all(
        is_a(use.node, "DequantizeLinear") and use.idx == 0 and _is_convertible(use.node, dtype)
        for use in result.uses()
    )
    if grid.is_signed or is_paired:
        new = _replace(draft, node, "AscendQuant", scale=1 / grid.scale, offset=float(grid.offset))
        new.meta["dtype"] = np.dtype(np.int8 if grid.is_signed else np.uint8)
        new.dtype = ir.DataType.INT8


def _is_convertible(node: ir.Node, dtype: np.dtype | None) -> bool:
    return not attribute(node, "output_dtype") and _grid(node, dtype) is not None


def _write_anti_quant(draft: Draft, node: ir.Node) -> None:
    data = node.inputs[0]
    assert data is not None
    dtype = data.meta.get("dtype", data.dtype.numpy() if data.dtype else None)
    grid = _grid(node, dtype)
    if grid and _is_convertible(node, dtype) and (grid.is_signed or "dtype" in data.meta):
        in_fp16 = {"dtype": 1} if grid.in_fp16 else {}
        offset = float(grid.offset)
        _replace(draft, node, "AscendAntiQuant", scale=grid.scale, offset=offset, **in_fp16)


def _replace(draft: Draft, node: ir.Node, op_type: str, **attributes: float) -> ir.Value:
    assert node.graph is not None
    draft.note("replace", node, "written as a deploy model's nodes, which other runtimes lack")
    new = new_node(draft, f"{node.name}.int8", op_type, node.inputs[:1], **attributes)
    new.name = node.name
    node.graph.insert_after(node, new)
    take_over(node.outputs[0], new.outputs[0])
    discard(node)
    return new.outputs[0]


def _write_int8_layer(draft: Draft, node: ir.Node) -> Record:
    anti = _producer(node)
    quant = _producer(anti) if anti else None
    if not (anti and quant and is_a(anti, "AscendAntiQuant") and is_a(quant, "AscendQuant")):
        raise StaysFloat("no pair with one 8-bit scale quantises its data")
    if attribute(anti, "offset") != attribute(quant, "offset"):
        raise StaysFloat("the two nodes of its data's pair have different zero points")
    layer = find_layer(node, _constant)
    scale_d, scale_w = attribute(anti, "scale", 0.0), _weight_scales(layer)
    write_layer(draft, layer, quant.outputs[0], scale_d, scale_w)
    return Record(scale_d, int(attribute(anti, "offset", 0)), tuple(scale_w.tolist()), True)


def _producer(node: ir.Node) -> ir.Node | None:
    data = operand(node, 0)
    return data.producer() if data else None


def _weight_scales(layer: Layer) -> np.ndarray:
    """One scale, or one for each output channel, of which each weight is an int8 multiple."""
    scales = _scale_of_each(operand(layer.node, 1))
    if scales is None:
        raise StaysFloat("its weights are not quantised")
    rows = layer.by_channel(scales)
    if np.any(rows != rows[:, :1]) or not np.all(rows > 0):
        raise StaysFloat("its weights have no one positive scale for each output channel")
    steps = np.rint(layer.weights / scales)
    is_whole = np.array_equal((steps * scales).astype(layer.dtype), layer.weights)
    if not (is_whole and steps.min() >= -128 and steps.max() <= 127):
        raise StaysFloat("its weights, less their zero point, do not fit int8")
    return rows[:, 0] if np.ptp(rows) else rows[0, :1]


def _scale_of_each(value: ir.Value | None) -> np.ndarray | None:
    """The float32 scale of every element of a constant that DequantizeLinear gives."""
    node = value.producer() if value else None
    if is_a(node, "Identity", "Transpose"):
        return stored(value, _scale_of_each)
    if node is None or not is_a(node, "DequantizeLinear") or attribute(node, "block_size"):
        return None
    weights, scale = _constant(value), stored(operand(node, 1))
    if weights is None or scale is None:
        return None
    shape = [1] * weights.ndim
    if scale.size > 1:
        shape[attribute(node, "axis", 1)] = -1
    return np.broadcast_to(scale.astype(FLOAT32).reshape(shape), weights.shape)

"""Puts the layers of a float model into int8, by their records."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from npu_emu.checks.data.records import Record
from npu_emu.editing.drafting.draft import Draft
from npu_emu.editing.int8.layers import (
    WEIGHTED,
    Layer,
    StaysFloat,
    find_layer,
    is_a,
    new_node,
    with_batch_norm,
    write_layer,
)
from npu_emu.editing.int8.twin import write_qdq_layer
from npu_emu.errors import NpuEmuError, require
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32

POOLINGS = ("AveragePool", "GlobalAveragePool")


@dataclass(frozen=True, eq=False)
class Setting:
    """How one layer is quantised. Only tuning sets more than its `record`.

    Attributes:
        steps: the int8 weights, in place of the nearest ones.
        factors: what each channel of the data is first divided by.
        error: the squared error that is expected in its result, relative to that.
    """

    record: Record
    steps: np.ndarray | None = None
    factors: np.ndarray | None = None
    error: float = 0.0


Settings = Mapping[str, Setting]


def find_layers(
    draft: Draft, skip: Collection[str], records: Mapping[str, Record] | None
) -> tuple[dict[str, Layer], dict[str, str]]:
    """The layers to quantise, and why each other one stays in float.

    With `records`, those are the layers that they name, which may be poolings too.
    """
    layers, in_float = {}, {}
    for node in draft.nodes():
        name, record = node.name or "", (records or {}).get(node.name or "")
        if not (is_a(node, *WEIGHTED) or (record and is_a(node, *POOLINGS))):
            continue
        if name in skip or (records and not record):
            in_float[name] = "it is skipped" if name in skip else "it has no record"
            continue
        try:
            layers[name] = _layer(draft, node, record)
        except StaysFloat as reason:
            if record:
                raise NpuEmuError(
                    f"{_subject(name, record)} cannot be int8, because {reason}"
                ) from None
            in_float[name] = str(reason)
    for name, record in (records or {}).items():
        require(
            name in layers or name in skip,
            f"{_subject(name, record)} is no convolution, product or average pooling of the model",
        )
    return layers, in_float


def write_layers(
    draft: Draft, layers: Mapping[str, Layer], settings: Settings, as_qdq: bool = False
) -> None:
    """As a deploy model has them, or in standard nodes."""
    for name, setting in settings.items():
        layer, record = layers[name], setting.record
        scale_w = np.array(record.scale_w or ([1] if is_a(layer.node, *POOLINGS) else []), FLOAT32)
        require(
            scale_w.size in (1, layer.outputs),
            f"{_subject(name, record)} has {scale_w.size} of scale_w, but needs 1, or "
            f"{layer.outputs} for its output channels",
        )
        if is_a(layer.node, *POOLINGS):
            require(scale_w == 1, f"{_subject(name, record)} has no weights, so scale_w must be 1")
        if setting.steps is not None:
            layer = replace(layer, weights=setting.steps * layer.per_weight(scale_w))
        if setting.factors is not None:
            _divide_data(draft, layer, setting.factors)
        if as_qdq:
            write_qdq_layer(draft, layer, record.scale_d, record.offset_d, scale_w)
            continue
        grid = {"scale": 1 / record.scale_d, "offset": float(record.offset_d)}
        quant = new_node(draft, f"{name}.quant", "AscendQuant", layer.node.inputs[:1], **grid)
        draft.graph.insert_before(layer.node, quant)
        try:
            write_layer(draft, layer, quant.outputs[0], record.scale_d, scale_w)
        except StaysFloat as reason:
            message = f"{_subject(name, record)} cannot be int8, because {reason}; skip it"
            raise NpuEmuError(f"{message} with --skip (skip=)") from None


def _divide_data(draft: Draft, layer: Layer, factors: np.ndarray) -> None:
    node = layer.node
    inverses = (1 / factors).astype(layer.dtype).reshape(-1, *[1] * (layer.weights.ndim - 2))
    balance = new_node(draft, f"{layer.name}.balance", "Mul", [node.inputs[0], inverses])
    draft.graph.insert_before(node, balance)
    node.replace_input_with(0, balance.outputs[0])


def _layer(draft: Draft, node: ir.Node, record: Record | None) -> Layer:
    if node.graph is not draft.graph:
        raise StaysFloat("it lies in a loop or a branch")
    if is_a(node, *POOLINGS):
        typed = (x.dtype for x in (*node.inputs, *draft.graph.inputs) if x and x.dtype)
        in_fp16 = next(typed, None) == ir.DataType.FLOAT16
        return Layer((node,), np.ones(1, FLOAT32), None, FLOAT16 if in_fp16 else FLOAT32)
    layer = find_layer(node)
    layer = layer if record and record.skip_fusion else with_batch_norm(layer)
    require(np.isfinite(layer.weights).all(), f"the weights of layer {node.name!r} hold inf or NaN")
    return layer


def _subject(name: str, record: Record) -> str:
    return f"{record.place}: layer {name!r}" if record.place else f"layer {name!r}"

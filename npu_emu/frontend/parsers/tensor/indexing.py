"""Nodes that take indices as data, or give them."""

from typing import Literal

import numpy as np

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.parsers.tensor.movement import leading, reshaped
from npu_emu.frontend.registry import parser
from npu_emu.ops import Cast, Op
from npu_emu.ops.tensor import indexing, positions, selection
from npu_emu.ops.tensor.indexing import Reduction


@parser("Gather")
def gather(*, axis: int = 0) -> Op:
    return indexing.GatherV2(axis)


@parser("GatherElements")
def gather_elements(*, axis: int = 0) -> Op:
    return indexing.GatherElements(axis)


@parser("GatherND")
def gather_nd(*, batch_dims: int = 0) -> Op:
    return indexing.GatherNd(batch_dims)


@parser("Scatter")
@parser("ScatterElements")
def scatter_elements(*, axis: int = 0, reduction: Reduction = "none") -> Op:
    return indexing.ScatterElements(axis, reduction)


@parser("ScatterND")
def scatter_nd(*, reduction: Reduction = "none") -> Op:
    return indexing.ScatterNdUpdate(reduction)


@parser("TensorScatter")
def tensor_scatter(*, axis: int = -2, mode: Literal["linear", "circular"] = "linear") -> Op:
    return positions.ScatterCache(axis, mode == "circular")


@parser("OneHot")
def one_hot(indices: Value, depth: float, values: Value, *, axis: int = -1) -> Op:
    require(depth >= 1, f"depth must be positive, not {depth}")
    return positions.OneHot(int(depth), axis)


@parser("Trilu")
def trilu(*, upper: bool = True) -> Op:
    return positions.Trilu(upper)


@parser("ReverseSequence")
def reverse_sequence(*, batch_axis: int = 1, time_axis: int = 0) -> Op:
    return positions.ReverseSequence(time_axis, batch_axis)


@parser("TopK")
def top_k(
    node: Emitter, x: Value, k: int, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, ...]:
    """The results are always sorted, which ONNX also allows for sorted=0."""
    values, indices = node.emit(selection.TopKV2(k, axis, largest), x)
    return values, node.emit(Cast(np.int64), indices)


@parser("NonZero")
def non_zero(node: Emitter, x: Value) -> Value:
    if not x.desc.size:
        return node.constant(np.zeros((x.rank, 0)), np.int64)
    coordinates, count = node.emit(selection.NonZero(), x)
    return leading(node, coordinates, int(node.static(count)), axis=1)


@parser("Compress")
def compress(node: Emitter, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    require(condition.rank == 1, f"the condition is a vector, not of shape {condition.shape}")
    hits = non_zero(node, condition)
    source = reshaped(node, x, [x.desc.size]) if axis is None else x
    return node.emit(indexing.GatherV2(axis or 0), source, reshaped(node, hits, hits.shape[1:]))


@parser("Unique")
def unique(
    node: Emitter, x: Value, *, axis: int | None = None, sorted: bool = True
) -> tuple[Value, ...]:
    source, axis = (reshaped(node, x, [x.desc.size]), 0) if axis is None else (x, axis)
    if not source.shape[axis]:
        return source, *[node.constant([], np.int64)] * 3
    y, first, inverse, counts, count = node.emit(selection.UniqueWithCounts(axis, sorted), source)
    n = int(node.static(count))
    return leading(node, y, n, axis), leading(node, first, n), inverse, leading(node, counts, n)

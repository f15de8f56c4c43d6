"""Nodes that rearrange elements or work on shapes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.registry import before, parser, since
from npu_emu.frontend.schema import Ints
from npu_emu.layout import TensorDesc
from npu_emu.layout.blocking import ceil_div
from npu_emu.ops import Op
from npu_emu.ops.core.lanes import normal_axes, normal_axis
from npu_emu.ops.tensor.movement import (
    BroadcastTo,
    ConcatD,
    Reshape,
    SplitVD,
    StridedSliceD,
    TileD,
    Transpose,
)
from npu_emu.ops.tensor.pad import PadMode, PadV3


def reshaped(node: Emitter, x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else node.emit(Reshape(shape), x)


def leading(node: Emitter, x: Value, count: int, axis: int = 0) -> Value:
    """The first `count` entries on `axis`."""
    return slice_(node, x, (0,), (count,), (axis,))


@parser("Identity")
def identity(x: Any) -> Any:
    return x


@parser("Shape")
def shape_of(node: Emitter, x: TensorDesc, *, start: int = 0, end: int | None = None) -> Value:
    return node.constant(x.origin_shape[start:end], np.int64)


@parser("Size")
def size_of(node: Emitter, x: TensorDesc) -> Value:
    return node.constant(x.size, np.int64)


@parser("Reshape")
def reshape(node: Emitter, x: Value, shape: Ints, *, allowzero: bool = False) -> Value:
    sizes = [x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(shape)]
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.desc.size // max(-math.prod(sizes), 1)
    require(
        min(sizes, default=0) >= 0 and math.prod(sizes) == x.desc.size,
        f"it cannot reshape {x.shape} to {shape}",
    )
    return reshaped(node, x, sizes)


@parser("Flatten")
def flatten(node: Emitter, x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for shape {x.shape}")
    return reshaped(node, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@parser("Squeeze")
def squeeze(node: Emitter, x: Value, axes: Ints = ()) -> Value:
    dropped = normal_axes(axes, x.rank) or [a for a, size in enumerate(x.shape) if size == 1]
    require(all(x.shape[a] == 1 for a in dropped), f"axes {axes} of shape {x.shape} are not all 1")
    return reshaped(node, x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@parser("Unsqueeze")
def unsqueeze(node: Emitter, x: Value, axes: Ints) -> Value:
    rank, sizes = x.rank + len(axes), iter(x.shape)
    added = normal_axes(axes, rank)
    require(len(added) == len(axes), f"axes {axes} repeats an axis")
    return reshaped(node, x, [1 if axis in added else next(sizes) for axis in range(rank)])


@parser("Transpose")
def transpose(x: Value, *, perm: Ints = ()) -> Op:
    return Transpose(perm or range(x.rank)[::-1])


@parser("Expand")
def expand(node: Emitter, x: Value, shape: Ints) -> Value:
    full = np.broadcast_shapes(x.shape, shape)
    return x if full == x.shape else node.emit(BroadcastTo(full), x)


@parser("ConstantOfShape")
def constant_of_shape(node: Emitter, shape: Ints, *, value: np.ndarray | None = None) -> Value:
    element = np.float32(0) if value is None else value.reshape(())
    return node.emit(BroadcastTo(shape), node.constant(element))


@parser("Tile")
def tile(x: Value, repeats: Ints) -> Op:
    return TileD(repeats)


@parser("Pad", opsets=since(11))
def pad(
    node: Emitter,
    x: Value,
    pads: Ints,
    constant_value: Value | None = None,
    axes: Ints = (),
    *,
    mode: PadMode = "constant",
) -> Value:
    axes = tuple(normal_axis(axis, x.rank) for axis in axes or range(x.rank))
    require(len(pads) == 2 * len(axes), f"pads takes {2 * len(axes)} values, not {pads}")
    require(len(set(axes)) == len(axes), f"axes {axes} repeats an axis")
    if not any(pads):
        return x
    pairs = dict(zip(axes, zip(pads, pads[len(axes) :])))
    constant = constant_value if constant_value and constant_value.desc.size else None
    return node.emit(PadV3([pairs.get(a, (0, 0)) for a in range(x.rank)], mode), x, constant)


@parser("Pad", opsets=before(11))
def pad_by_attributes(
    node: Emitter, x: Value, *, pads: Ints, mode: PadMode = "constant", value: float = 0.0
) -> Value:
    return pad(node, x, pads, node.constant(value, x.dtype), mode=mode)


@parser("Concat")
def concat(node: Emitter, first: Value, *others: Value, axis: int) -> Value:
    # Exporters start a running concatenation from an empty tensor of any shape.
    parts = [part for part in (first, *others) if part.desc.size] or [first, *others]
    return parts[0] if len(parts) == 1 else node.emit(ConcatD(axis), *parts)


@parser("Split")
def split(
    node: Emitter, x: Value, split: Ints = (), *, axis: int = 0, num_outputs: int | None = None
) -> Op:
    extent, count = x.shape[normal_axis(axis, x.rank)], num_outputs or node.output_count
    if not split:
        require(num_outputs or extent % count == 0, f"{count} equal parts do not make up {extent}")
        part = ceil_div(extent, count)
        split = tuple(min(part, max(extent - index * part, 0)) for index in range(count))
    return SplitVD(split, axis)


@parser("Slice")
def slice_(
    node: Emitter, x: Value, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()
) -> Value:
    axes, steps = axes or tuple(range(len(starts))), steps or (1,) * len(starts)
    require(len(normal_axes(axes, x.rank)) == len(axes), f"axes {axes} repeats an axis")
    taken = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        whole = range(x.shape[axis])
        # Going backwards, ONNX clamps a start before the first element to that element.
        indices = whole[max(start, -len(whole)) : end : step]
        if indices != whole:
            taken[axis] = indices
    if not taken:
        return x
    begin, stop, strides = zip(*((r.start, r.stop, r.step) for r in taken.values()))
    return node.emit(StridedSliceD(begin, stop, strides, tuple(taken)), x)

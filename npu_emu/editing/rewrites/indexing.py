"""Indices and slices, in the forms that ATC's parsers and kernels take."""

import numpy as np

from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Results, Site
from npu_emu.frontend.onnx_io.values import (
    contents,
    dtype_of,
    extent,
    extents,
    int64s,
    integers,
    rank,
    settled,
    static_shape,
)


def _last_index(site: Site) -> Results | None:
    """The last of those that tie with the first. Reversing the axis would move a NaN's effect."""
    if not site.get("select_last_index"):
        return None
    x, axis = site.input(0), site.get("axis", 0)
    [first] = site.again(select_last_index=None, keepdims=1)
    ties = site.op("Equal", x, site.op("GatherElements", x, first, axis=axis))
    places = np.arange(extent(x, axis), dtype=np.int32).reshape(-1, *[1] * (~axis % rank(x)))
    chosen = site.op("Where", ties, places, site.cast(first, places.dtype))
    last = site.along("ReduceMax", chosen, [axis], keepdims=site.get("keepdims", 1))
    return site.cast(last, dtype_of(first))


def _batch_coordinates(site: Site) -> Results | None:
    batch_rank, (x, indices) = site.get("batch_dims", 0), site.node.inputs
    if not batch_rank:
        return None
    grid = np.indices(static_shape(indices)[:-1], dtype_of(indices))
    coordinates = np.stack(list(grid[:batch_rank]), -1)
    return site.again(x, site.op("Concat", coordinates, indices, axis=-1), batch_dims=None)


def _negative_indices(site: Site) -> Results | None:
    x, indices = site.input(0), settled(contents(site.input(1)))
    if not (indices < 0).any():
        return None
    axes = [site.get("axis", 0)] if site.node.op_type == "Gather" else range(indices.shape[-1])
    sizes = np.array([extent(x, axis) for axis in axes], indices.dtype).squeeze()
    positive = np.asarray(np.where(indices < 0, indices + sizes, indices))
    return None if (positive < 0).any() else site.again(x, positive, *site.node.inputs[2:])


def _strided_last_axis(site: Site) -> Results | None:
    x, steps = site.input(0), integers(site.input(4))
    axes = range(len(steps)) if site.input(3) is None else integers(site.input(3))
    bounds = zip(integers(site.input(1)), integers(site.input(2)), steps)
    slices = {axis % rank(x): bound for axis, bound in zip(axes, bounds)}
    start, end, step = slices.pop(rank(x) - 1, (0, 0, 1))
    if step == 1:
        return None
    size = extent(x, -1)
    if slices:
        starts, ends, strides = (int64s(*column) for column in zip(*slices.values()))
        x = site.op("Slice", x, starts, ends, int64s(*slices), strides)
    picks = np.arange(size, dtype=np.int64)[max(start, -size) : end : step].copy()
    return site.op("Gather", x, picks, axis=rank(x) - 1)


def _scalar_bounds(site: Site) -> Results | None:
    """ONNX's own function bodies give Range vectors of one element, which its checker refuses."""
    vectors = [x for x in site.node.inputs if extents(x) == (1,)]
    if not vectors:
        return None
    return site.again(
        *(site.along("Squeeze", x, [0]) if x in vectors else x for x in site.node.inputs)
    )


def _wrapping_pad(site: Site) -> Results | None:
    x = site.input(0)
    if site.get("mode") != "wrap":
        return None
    pads = integers(site.input(1))
    axes = range(rank(x)) if site.input(3) is None else integers(site.input(3))
    if min(pads, default=0) < 0:
        return None
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        if before or after:
            size = extent(x, axis)
            x = site.op(
                "Gather", x, np.arange(-before, size + after, dtype=np.int64) % size, axis=axis
            )
    return x


RULES = (
    Rule("Range", "attribute", "its operands are made scalars", _scalar_bounds),
    Rule("Pad", "attribute", "wrapping is written as Gathers", _wrapping_pad),
    Rule("ArgMax ArgMin", "attribute", "the last of the ties is found apart", _last_index),
    Rule("GatherND", "attribute", "batch_dims is moved into the indices", _batch_coordinates),
    Rule("Gather ScatterND", "attribute", "its indices count from the front", _negative_indices),
    Rule("Slice", "attribute", "the step on the last axis is a Gather", _strided_last_axis),
)

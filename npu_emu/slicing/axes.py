"""One tensor's axes and ranges, between its origin and its device layout."""

import operator
from collections.abc import Mapping
from typing import Any

from npu_emu.errors import NpuEmuError, require
from npu_emu.layout import Format, TensorDesc
from npu_emu.layout.low_rank import is_valid_reshape_type
from npu_emu.slicing.cuts import Range

_MOST_AXES = {Format.NC1HWC0: 4, Format.NC1HWC0_C04: 4, Format.NDC1HWC0: 5}


def device_axes(desc: TensorDesc, axis: int) -> tuple[int, ...]:
    """The device axes of an origin axis: (axis,), (blocks, lanes), or () if it has none."""
    return () if why_no_axes(desc, axis) else desc.blocking.axes[axis]


def why_no_axes(desc: TensorDesc, axis: int) -> str | None:
    """Why the graph engine does not translate this origin axis; None if it does."""
    require(isinstance(desc, TensorDesc), f"expected a TensorDesc, not {type(desc).__name__}")
    require(
        hasattr(axis, "__index__") and -desc.rank <= axis < desc.rank,
        f"axis {axis!r} is out of range for {desc}",
    )
    format, origin = desc.format, desc.origin_format
    if format in (origin, Format.FRACTAL_NZ):
        return None
    low_rank = desc.rank < len(origin.letters)
    if format in _MOST_AXES:
        letters = desc.reshape_type
        if desc.rank > _MOST_AXES[format]:
            return f"{format} holds at most {_MOST_AXES[format]} origin axes"
        if low_rank and not (len(letters) == desc.rank and is_valid_reshape_type(letters, origin)):
            return f"at rank {desc.rank} it needs a reshape type of as many letters of {origin}"
    elif not format.letters:
        return f"the adapter has no axis map from {origin} to {format}"
    elif low_rank:
        return f"only a tensor of full rank maps from {origin} to {format}"
    return None if desc.blocking.axes[axis] else f"{format} has no {desc.blocking.names[axis]}"


def origin_range(desc: TensorDesc, axis: int, blocks: Range) -> Range:
    """The range on origin `axis` that a range on its outer device axis holds, less padding."""
    outer, lanes = _outer_axis(desc, axis)
    first, last = checked_range(blocks, desc.shape[outer])
    return first * lanes, min((last + 1) * lanes, desc.origin_shape[axis]) - 1


def device_range(desc: TensorDesc, axis: int, span: Range) -> Range:
    """The range on the outer device axis that holds a range on origin `axis`: whole blocks."""
    _, lanes = _outer_axis(desc, axis)
    return covering_blocks(checked_range(span, desc.origin_shape[axis]), lanes)


def covering_blocks(span: Range, lanes: int) -> Range:
    return span[0] // lanes, span[1] // lanes


def length(span: Range) -> int:
    return span[1] - span[0] + 1


def checked_range(span: Any, extent: int) -> Range:
    try:
        first, last = map(operator.index, span)
    except (TypeError, ValueError):
        raise NpuEmuError(f"a range is two whole numbers, (first, last), not {span!r}") from None
    require(first <= last, f"the range ({first}, {last}) is reversed")
    require(first >= 0, f"the range ({first}, {last}) starts before 0")
    require(
        last < extent,
        f"the range ({first}, {last}) goes past the end: both ends are included, "
        f"and the last position is {extent - 1}",
    )
    return first, last


def format_ranges(ranges: Mapping[int, Range], rank: int) -> str:
    """Ranges by axis as "[:, 16..31, :, :]". Both ends are included, and `:` is a whole axis."""
    parts = ("{}..{}".format(*ranges[axis]) if axis in ranges else ":" for axis in range(rank))
    return f"[{', '.join(parts)}]"


def _outer_axis(desc: TensorDesc, axis: int) -> tuple[int, int]:
    """The outer device axis of an origin axis, and the origin elements in one step along it."""
    reason = why_no_axes(desc, axis)
    require(reason is None, f"axis {axis} of {desc} has no device axis: {reason}")
    outer, *inner = desc.blocking.axes[axis]
    return outer, desc.shape[inner[0]] if inner else 1

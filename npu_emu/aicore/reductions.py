"""Sums, maxima and minima of pairs, blocks, repeats or all elements. Sums go by a binary tree."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from npu_emu.aicore import arithmetic
from npu_emu.aicore.core import Contents, Core, current
from npu_emu.aicore.lanes import (
    BLOCKS,
    REPEAT,
    Lanes,
    Mask,
    counted,
    repeated,
    require_dtypes,
    start,
)
from npu_emu.aicore.patterns import BLOCK, scattered, strided, whole_blocks
from npu_emu.aicore.tensors import KernelTensor
from npu_emu.aicore.vector import FLOATS
from npu_emu.errors import require_known

Reduction = Literal["Sum", "Max", "Min"]

ORDERS = "value_index", "index_value", "only_value", "only_index"
_IDENTITY = {"Sum": 0, "Max": -np.inf, "Min": np.inf}
_REPEAT_CYCLES = 7


class _Groups:
    """The elements of each repeat in groups of `size` lanes. Lanes that are off hold no value."""

    def __init__(self, contents: Contents, lanes: Lanes, size: int, kind: Reduction) -> None:
        self._kind, places = kind, lanes.active()

        def spread(flat: Any, fill: Any, dtype: Any) -> np.ndarray:
            full = np.full((lanes.repeats, lanes.width), fill, dtype)
            full[places] = flat
            return full.reshape(-1, size)

        values, unwritten = contents
        self.values = spread(values, _IDENTITY[kind], values.dtype)
        self.is_on = spread(True, False, bool).any(1)
        self.unwritten: Any = (
            None if unwritten is None else spread(unwritten != 0, False, bool).any(1)
        )

    def reduced(self, core: Core) -> np.ndarray:
        if self._kind == "Sum":
            return arithmetic.tree_sums(core, self.values)
        return self.values[np.arange(len(self.values)), self.first_lanes()]

    def first_lanes(self) -> np.ndarray:
        wide = arithmetic.widened(self.values)
        return wide.argmax(1) if self._kind == "Max" else wide.argmin(1)


def _in_groups(
    name: str,
    kind: Reduction,
    lanes_in_group: Callable[[int], int],
    dst: KernelTensor,
    src: KernelTensor,
    mask: Mask,
    repeats: int,
    dst_rep_stride: int = 1,
    src_blk_stride: int = 1,
    src_rep_stride: int = BLOCKS,
    order: str = "value_index",
) -> None:
    """`dst_rep_stride` counts in the results of one repeat."""
    if not (core := current()).has(name, on="vector"):
        return
    require_dtypes(core, name, FLOATS, dst, src)
    require_known("order", [order], ORDERS)
    size = src.dtype.itemsize
    lanes = repeated(core, name, mask, repeats, size)
    if not lanes.size:
        return
    group = lanes_in_group(lanes.width)
    start(core, name, lanes.repeats * (_REPEAT_CYCLES if group == lanes.width else 1), dst, src)
    contents = core.read(src, lanes.pattern(size, src_blk_stride, src_rep_stride))
    groups = _Groups(contents, lanes, group, kind)
    results = groups.reduced(core)[:, None]
    if kind != "Sum" and group == lanes.width:
        index = groups.first_lanes().astype(f"u{size}").view(src.dtype)[:, None]
        parts = {"value": results, "index": index}
        results = np.hstack([parts[part] for part in order.removeprefix("only_").split("_")])
    each, count = results.shape[1] * size, lanes.width // group
    offsets = each * (count * dst_rep_stride * np.arange(lanes.repeats)[:, None] + np.arange(count))
    on, unwritten = groups.is_on, groups.unwritten
    written = Contents(results[on], None if unwritten is None else unwritten[on])
    core.write(dst, scattered(each, offsets.ravel()[on]), written, min(each * count, BLOCK))


def _of_all(
    kind: Reduction,
    dst: KernelTensor,
    src: KernelTensor,
    work: KernelTensor,
    *how: Any,
    index: bool = False,
) -> None:
    name = f"Reduce{kind}"
    if not (core := current()).has(name, on="vector"):
        return
    require_dtypes(core, name, FLOATS, dst, src, work)
    size, has_count = src.dtype.itemsize, len(how) == 1
    lanes = (
        counted(core, name, how[0], size)
        if has_count
        else repeated(core, name, how[0], how[1], size)
    )
    if not lanes.size:
        return
    start(core, name, lanes.repeats * _REPEAT_CYCLES, dst, src, work)
    contents = core.read(src, lanes.pattern(size, 1, None if has_count else how[2]))
    groups = _Groups(contents, lanes, lanes.width, kind)
    partials = groups.reduced(core)
    if kind != "Sum":
        best = int(partials.argmax() if kind == "Max" else partials.argmin())
        place = np.array([best * lanes.width + groups.first_lanes()[best]], f"u{size}")
        result = np.concatenate([partials[best : best + 1], place.view(src.dtype)[: int(index)]])
    elif has_count:
        result = np.add.accumulate(partials)[-1:]
    else:
        result = arithmetic.tree_sums(core, partials[None])
    if not (has_count and kind == "Sum"):
        scratch = np.resize(partials, whole_blocks(partials.nbytes) // size)
        core.write(work, strided(scratch.nbytes), Contents(scratch, None))
    unwritten = None if groups.unwritten is None else groups.unwritten.any(keepdims=True)
    core.write(dst, strided(result.nbytes), Contents(result, unwritten), size)


def reduce_along(
    kind: Reduction, dst: KernelTensor, src: KernelTensor, rows: int, columns: int, axis: int
) -> None:
    """The library's "Sum", "Max" or "Min" on one axis of a matrix whose rows take whole blocks."""
    name, size = f"Reduce{kind}", src.dtype.itemsize
    if not (core := current()).has(name, on="vector") or not (rows and columns):
        return
    require_dtypes(core, name, FLOATS, dst, src)
    start(core, name, 2 * rows * columns * size / REPEAT, dst, src)
    given = core.read(src, strided(columns * size, (rows, whole_blocks(columns * size))))
    lines = given.map(lambda x: np.moveaxis(x.reshape(rows, columns), axis, 1))
    values = lines.values
    result = (
        arithmetic.tree_sums(core, values) if kind == "Sum" else getattr(values, kind.lower())(1)
    )
    core.write(dst, strided(result.nbytes), Contents(result, lines.unwritten_rows()))


def _named(function: Any, name: str, description: str) -> Callable[..., None]:
    function.__name__, function.__doc__ = name, description
    return function


def _grouped(
    scope: str, kind: Reduction, lanes_in_group: Callable[[int], int], unit: str
) -> Callable[..., None]:
    name = f"{scope}Reduce{kind}"
    return _named(
        partial(_in_groups, name, kind, lanes_in_group),
        name,
        f"The {kind.lower()} of each {unit}. It takes dst, src, a mask, repeats, and the strides "
        "dst_rep, src_blk and src_rep.",
    )


def _whole(kind: Reduction) -> Callable[..., None]:
    return _named(
        partial(_of_all, kind),
        f"Reduce{kind}",
        f"The {kind.lower()} of all. It takes dst, src and a work tensor, and then a count, or a "
        "mask, repeats and src_rep_stride.",
    )


_WITH_INDEX = "repeat, and the lane that has it, in an `order` such as only_value"

whole_reduce_sum = _grouped("Whole", "Sum", int, "repeat")
whole_reduce_max = _grouped("Whole", "Max", int, _WITH_INDEX)
whole_reduce_min = _grouped("Whole", "Min", int, _WITH_INDEX)
block_reduce_sum = _grouped("Block", "Sum", lambda width: width // BLOCKS, "block")
block_reduce_max = _grouped("Block", "Max", lambda width: width // BLOCKS, "block")
block_reduce_min = _grouped("Block", "Min", lambda width: width // BLOCKS, "block")
pair_reduce_sum = _grouped("Pair", "Sum", lambda width: 2, "pair")
reduce_sum = _whole("Sum")
reduce_max = _whole("Max")
reduce_min = _whole("Min")

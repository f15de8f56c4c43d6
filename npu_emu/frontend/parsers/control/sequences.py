"""Sequences and optionals. They exist only while parsing, as lists of Values and as None."""

from typing import Any

import numpy as np

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.parsers.control.bodies import check_unrolling, row_at, stack
from npu_emu.frontend.registry import parser
from npu_emu.frontend.source import OnnxGraph
from npu_emu.ops import ConcatD
from npu_emu.ops.core.lanes import normal_axis
from npu_emu.ops.core.operands import as_tuple
from npu_emu.ops.tensor.movement import SplitVD


def _position(items: list[Value], position: int, beyond: int = 0) -> int:
    require(
        -len(items) <= position < len(items) + beyond,
        f"position {position} is out of range for a sequence of {len(items)}",
    )
    return position + len(items) * (position < 0)


@parser("SequenceEmpty")
def empty(*, dtype: int = 1) -> list[Value]:
    return []


@parser("SequenceConstruct")
def construct(*items: Value) -> list[Value]:
    return list(items)


@parser("SequenceInsert")
def insert(items: list[Value], item: Value, position: int | None = None) -> list[Value]:
    at = len(items) if position is None else _position(items, position, beyond=1)
    return [*items[:at], item, *items[at:]]


@parser("SequenceErase")
def erase(items: list[Value], position: int = -1) -> list[Value]:
    at = _position(items, position)
    return items[:at] + items[at + 1 :]


@parser("SequenceAt")
def item_at(items: list[Value], position: int) -> Value:
    return items[_position(items, position)]


@parser("SequenceLength")
def length(node: Emitter, items: list[Value]) -> Value:
    return node.constant(len(items), np.int64)


@parser("SequenceMap")
def map_items(node: Emitter, first: list[Value], *others: Any, body: OnnxGraph) -> tuple[Any, ...]:
    columns = (x if isinstance(x, list) else [x] * len(first) for x in (first, *others))
    results = [node.context.inline(body, row) for row in zip(*columns, strict=True)]
    return tuple([row[at] for row in results] for at in range(len(body.outputs)))


@parser("SplitToSequence")
def split(
    node: Emitter,
    x: Value,
    sizes: np.ndarray | None = None,
    *,
    axis: int = 0,
    keepdims: bool = True,
) -> list[Value]:
    axis = normal_axis(axis, x.rank)
    extent = x.shape[axis]
    if sizes is None or sizes.ndim == 0:
        step = 1 if sizes is None else int(sizes)
        require(step > 0, f"it cannot split into parts of {step}")
        check_unrolling(extent // step)
        if sizes is None and not keepdims:
            return [row_at(node, x, index, axis) for index in range(extent)]
        sizes = np.diff([*range(0, extent, step), extent])
    return list(as_tuple(node.emit(SplitVD(sizes.tolist(), axis), x))) if sizes.size else []


@parser("ConcatFromSequence")
def concat(node: Emitter, items: list[Value], *, axis: int, new_axis: bool = False) -> Value:
    require(items, "the sequence is empty")
    if new_axis:
        return stack(node, items, normal_axis(axis, items[0].rank + 1))
    return node.emit(ConcatD(axis), *items)


@parser("Optional")
def optional(content: Any = None, *, type: Any = None) -> Any:
    return content


@parser("OptionalHasElement")
def has_element(node: Emitter, content: Any = None) -> Value:
    return node.constant(content is not None)


@parser("OptionalGetElement")
def get_element(content: Any = None) -> Any:
    require(content is not None, "the optional is empty")
    return content

"""Bounds of integer tensors that hold for every input, by interval arithmetic."""

import math
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from npu_emu.frontend.onnx_io.inference import schema_of
from npu_emu.frontend.onnx_io.values import (
    Unsettled,
    attribute,
    contents,
    dtype_of,
    extent,
    settled,
    static_shape,
)

Interval = tuple[int, int]

_KEEP_THEIR_VALUES = """Cast Compress Expand Flatten Gather GatherElements GatherND Identity
    Reshape Slice Split Squeeze Tile Transpose Unsqueeze"""


class Intervals:
    """For the nodes given, in their order. A tensor of which no more is known spans its dtype."""

    def __init__(self, nodes: Iterable[ir.Node]) -> None:
        self._known: dict[ir.Value, Interval] = {}
        for node in filter(schema_of, nodes):
            for index, value in enumerate(node.outputs):
                with suppress(Unsettled):
                    least, most = _span(value)
                    low, high = self._of_result(node, index)
                    if least <= low and high <= most:  # Otherwise it may wrap around.
                        self._known[value] = low, high

    def of(self, value: ir.Value | None) -> Interval:
        """Raises `Unsettled` for a tensor that does not hold integers."""
        span, array = _span(value), contents(value)
        if array is not None and array.size:
            return int(array.min()), int(array.max())
        return self._known.get(settled(value), span)

    def _of_result(self, node: ir.Node, index: int) -> Interval:
        x, op_type = next(iter(node.inputs), None), node.op_type
        if op_type in _KEEP_THEIR_VALUES.split() or (op_type, index) == ("TopK", 0):
            return self.of(x)
        match op_type:
            case "ArgMax" | "ArgMin" | "TopK":
                return 0, extent(x, attribute(node, "axis", -1 if op_type == "TopK" else 0))
            case "ReduceMax" | "ReduceMin" if 0 not in static_shape(x):
                return self.of(x)
            case "NonZero":
                return 0, max(static_shape(x), default=0)
            case "NonMaxSuppression":
                return 0, max(static_shape(node.inputs[1]))
            case "Concat" | "Where":
                return _hull(*(n for y in node.inputs[op_type == "Where" :] for n in self.of(y)))
            case "Min" | "Max":
                pick = min if op_type == "Min" else max
                lows, highs = zip(*map(self.of, node.inputs))
                return pick(lows), pick(highs)
            case "Clip":
                low, high = self.of(x)
                for pick, bound in zip((max, min), node.inputs[1:]):
                    if bound is not None:
                        low, high = pick(low, self.of(bound)[0]), pick(high, self.of(bound)[1])
                return low, high
            case "Neg" | "Abs":
                low, high = self.of(x)
                return (-high, -low) if op_type == "Neg" else (0, max(-low, high))
            case "CumSum" | "ReduceSum":
                count = math.prod(static_shape(x))
                return _hull(0, *(count * bound for bound in self.of(x)))
            case "Range":  # Its length comes from the difference, which must not overflow either.
                start, limit = map(self.of, node.inputs[:2])
                return _hull(*start, *limit, *_arithmetic("Sub", limit, start))
            case "Add" | "Sub" | "Mul" | "Div" | "Mod":
                return _arithmetic(op_type, *map(self.of, node.inputs))
        raise Unsettled


def _arithmetic(op_type: str, a: Interval, b: Interval) -> Interval:
    match op_type:
        case "Add":
            return a[0] + b[0], a[1] + b[1]
        case "Sub":
            return a[0] - b[1], a[1] - b[0]
        case "Mul":
            return _hull(*(m * n for m in a for n in b))
    size = max(map(abs, a if op_type == "Div" else b))
    return -size, size


def _hull(*bounds: int) -> Interval:
    return min(bounds), max(bounds)


def _span(value: ir.Value | None) -> Interval:
    dtype = dtype_of(value)
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind not in "iu":
        raise Unsettled
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)

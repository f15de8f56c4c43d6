"""Steps that pick candidates, after which a harmless error may change the order of rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from npu_emu.compiler.graph import Node
from npu_emu.layout.tensor import to_numpy
from npu_emu.ops import Op
from npu_emu.ops.tensor.selection import TopKV2
from npu_emu.runtime.stepping import Step
from npu_emu.target.numerics.dtypes import is_integer

ROW_TOLERANCE = 0.02
_LEAST_COLUMN = 1e-4
_MOST_PRODUCTS = 10**10


@dataclass(frozen=True)
class Survivors:
    """How many candidates pass one step in each run, and for TopK how many are the same ones."""

    node: str
    op_type: str
    sample: int
    emulated: int
    reference: int
    shared: int | None


def selects(node: Node) -> bool:
    return isinstance(node.op, Op) and node.op.selects


def suppresses(node: Node) -> bool:
    return isinstance(node.op, Op) and node.op.suppresses


def survivors(emulated: Step, reference: Step, sample: int) -> Survivors | None:
    """A selecting op gives its picks (TopK), or else their count, as its last output."""
    node, op, last = emulated.node, emulated.node.op, emulated.node.outputs[-1]
    gives_count = len(node.outputs) > 1 and last.rank <= 1 and is_integer(last.dtype)
    if not selects(node) or not (gives_count or isinstance(op, TopKV2)):
        return None
    x, y = (to_numpy(step.outputs[-1]) for step in (emulated, reference))
    if not isinstance(op, TopKV2):
        return Survivors(node.onnx_name, node.onnx_type, sample, int(x.sum()), int(y.sum()), None)
    shared = None
    if x.shape == y.shape:
        both = np.sort(np.concatenate([x, y], op.dim), op.dim)
        shared = int(np.count_nonzero(np.diff(both, axis=op.dim) == 0))
    return Survivors(node.onnx_name, node.onnx_type, sample, x.size, y.size, shared)


def match_rows(actual: np.ndarray, reference: np.ndarray, exactly: bool) -> tuple[int, int] | None:
    """(rows with a partner, rows) along the axis on which most have one; None if none fits."""
    tolerance = 0.0 if exactly else ROW_TOLERANCE
    counts = [
        _count_partners(xs, ys, tolerance)
        for xs, ys in _as_rows(actual, reference)
        if max(xs.shape[1], ys.shape[1]) * max(xs.size, ys.size) <= _MOST_PRODUCTS
    ]
    return max(counts, key=lambda pair: pair[0] / max(pair[1], 1), default=None)


def _as_rows(x: np.ndarray, y: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Both as (batch, rows, features), for each axis that may hold the rows."""
    for axis in range(x.ndim if x.ndim == y.ndim else 0):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        if (before, after) == (y.shape[:axis], y.shape[axis + 1 :]):
            outer, inner = math.prod(before), math.prod(after)
            xs, ys = (a.astype(np.float64).reshape(outer, a.shape[axis], inner) for a in (x, y))
            # Each column gets a size of 1, so that pixels do not hide the scores beside them.
            sizes = np.sqrt(np.square(np.nan_to_num(ys, posinf=0, neginf=0)).sum(1, keepdims=True))
            scale = np.maximum(sizes, _LEAST_COLUMN * sizes.max(initial=0))
            yield tuple(a / np.where(scale > 0, scale, 1) for a in (xs, ys))


def _count_partners(xs: np.ndarray, ys: np.ndarray, tolerance: float) -> tuple[int, int]:
    """Rows of zeros that pad both are left out, since they would outnumber those that matter."""
    matched = rows = 0
    for x, y in zip(xs, ys):
        padding = min(int(np.count_nonzero(~each.any(1))) for each in (x, y))
        matched += _partners(x, y, tolerance) - padding
        rows += max(len(x), len(y)) - padding
    return matched, rows


def _partners(xs: np.ndarray, ys: np.ndarray, tolerance: float) -> int:
    """Each row of `ys` takes the nearest row of `xs` that is still free, if it is near enough."""
    free = np.isfinite(xs).all(1)
    for y in ys:
        if not free.any():
            break
        gaps = np.where(free, np.square(xs - y).sum(1), np.inf)
        free[gaps.argmin()] &= not gaps.min() <= tolerance**2 * (y @ y)
    return int(np.isfinite(xs).all(1).sum() - free.sum())

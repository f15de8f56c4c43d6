"""The forms of the reductions, the running sum and the average of a window."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.layout import TensorDesc
from npu_emu.layout.blocking import ceil_div
from npu_emu.ops.core.forms import Forms, WithForms
from npu_emu.ops.core.lanes import device_axes_of
from npu_emu.ops.core.vector_unit import VectorUnit
from npu_emu.ops.steps.functions import LEAST_ARGUMENT


class Rows(NamedTuple):
    """The origin `axes` along which a kernel reduces device data of `desc`.

    Attributes:
        length: how many elements a row has; for a tile, the row that it is a part of.
    """

    desc: TensorDesc
    axes: Sequence[int]
    length: int

    @property
    def own_length(self) -> int:
        return math.prod(self.desc.origin_shape[axis] for axis in self.axes)

    def sum(self, data: Array) -> Array:
        """In float32. The reduced device axes stay, with extent 1."""
        return data.sum(device_axes_of(self.desc, self.axes), keepdims=True)

    def fp16_sum(self, unit: VectorUnit, data: Array) -> Array:
        return unit.sum(data, self.desc, self.axes)


def rows_of(op: WithForms, x: TensorDesc, axes: Sequence[int]) -> Rows:
    """The rows of `x`, which is the first input of `op` or of the tile that `op` computes."""
    whole = (op.choice.whole and op.choice.whole[1][0]) or x
    return Rows(x, axes, math.prod(whole.origin_shape[axis] for axis in axes))


def sum_in_fp16(unit: VectorUnit, rows: Rows, x: Array) -> Array:
    return rows.fp16_sum(unit, x)


def mean_in_fp16(unit: VectorUnit, rows: Rows, x: Array) -> Array:
    """Each term is scaled first, and so a small one underflows."""
    return rows.fp16_sum(unit, unit.mul(x, 1 / rows.length)) * (rows.length / rows.own_length)


def sum_of_fp16_squares(unit: VectorUnit, rows: Rows, x: Array) -> Array:
    return rows.sum(unit.mul(x, x))


def norm_floored(unit: VectorUnit, rows: Rows, x: Array, p: int = 1) -> Array:
    return _floored_root(rows.sum(jnp.abs(x) ** p), p)


def norm_split(unit: VectorUnit, rows: Rows, x: Array, p: int = 1) -> Array:
    """One kernel sums and another takes the root, with an fp16 tensor between them."""
    return _floored_root(unit.round(rows.sum(jnp.abs(x) ** p)), p)


def _floored_root(x: Array, p: int) -> Array:
    return jnp.maximum(jnp.sqrt(x) if p == 2 else x ** (1 / p), LEAST_ARGUMENT)


def cumsum_in_turn(unit: VectorUnit, x: Array) -> Array:
    """Along the first axis."""

    def advance(total: Array, term: Array) -> tuple[Array, Array]:
        total = unit.add(total, term)
        return total, total

    return lax.scan(advance, jnp.zeros(x.shape[1:], x.dtype), x)[1]


def cumsum_in_runs(unit: VectorUnit, x: Array) -> Array:
    """Runs of about sqrt(n) terms are summed apart, and each then gains the total before it."""
    length = math.isqrt(len(x)) + 1
    count = ceil_div(len(x), length)
    padded = jnp.pad(x, [(0, count * length - len(x))] + [(0, 0)] * (x.ndim - 1))
    within = cumsum_in_turn(unit, padded.reshape(count, length, *x.shape[1:]).swapaxes(0, 1))
    ends = within[-1]
    before = cumsum_in_turn(unit, jnp.concatenate([jnp.zeros_like(ends[:1]), ends[:-1]]))
    return unit.add(within, before[None]).swapaxes(0, 1).reshape(padded.shape)[: len(x)]


class Windows(NamedTuple):
    """The windows of an average pooling, in the device shape of its result.

    Attributes:
        counts: what each sum is divided by.
        exclusive: whether that leaves out the pads.
        fp16_sums: sums the windows of the input in a unit's dtype.
    """

    counts: np.ndarray
    exclusive: bool
    fp16_sums: Callable[[VectorUnit, Array], Array]


def pool_by_filter(unit: VectorUnit, windows: Windows, x: Array, sums: Array) -> Array:
    """The cube's filter holds ones, if the counts may differ, and otherwise their reciprocal."""
    return (unit.round(sums) if windows.exclusive else sums) * unit.constant(1 / windows.counts)


def pool_by_fp16_sum(unit: VectorUnit, windows: Windows, x: Array, sums: Array) -> Array:
    return windows.fp16_sums(unit, x) * unit.constant(1 / windows.counts)


REDUCE_SUM = Forms("reduce_sum", {"fp16": sum_in_fp16})
REDUCE_MEAN = Forms("reduce_mean", {"fp16": mean_in_fp16})
SQUARE_SUM = Forms("square_sum", {"fp16_squares": sum_of_fp16_squares})
LP_NORM = Forms("lp_norm", {"floored": norm_floored, "split": norm_split})
CUMSUM = Forms("cumsum", {"in_turn": cumsum_in_turn, "in_runs": cumsum_in_runs})
AVG_POOL = Forms("avg_pool", {"filter": pool_by_filter, "fp16_sum": pool_by_fp16_sum})

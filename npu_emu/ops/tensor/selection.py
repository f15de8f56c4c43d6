"""Operators that pick elements by their values.

Where the number of results depends on the data, they are padded to the most that there can be,
and a last output counts the real ones.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.lanes import normal_axis
from npu_emu.ops.core.op import Op
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics.dtypes import held_as, is_float


@dataclass(frozen=True)
class TopKV2(Op):
    """The `k` largest or smallest values on `dim`, in order, and their int32 indices.

    Of equal values, the one with the lower index comes first.
    """

    k: int
    dim: int = -1
    largest: bool = True

    selects = True

    def compute(self, x: Array) -> list[Array]:
        axis = normal_axis(self.dim, x.ndim)
        require(
            0 <= self.k <= x.shape[axis], f"k is {self.k}, but there are {x.shape[axis]} values"
        )
        keys = lax.stop_gradient(jnp.moveaxis(x, axis, -1))
        if is_float(x.dtype):  # top_k would rank -0 below 0, and a NaN by its sign.
            keys = jnp.where(keys == 0, 0, keys if self.largest else -keys)
            keys = jnp.where(jnp.isnan(keys), np.nan if self.largest else -np.nan, keys)
        elif not self.largest:
            keys = ~keys
        indices = jnp.moveaxis(lax.top_k(keys, self.k)[1], -1, axis)
        return [jnp.take_along_axis(x, indices, axis), indices]

    def cuts(self, x: TensorDesc) -> list[Cut]:
        axis = self.dim % x.rank
        free = free_cuts((other for other in range(x.rank) if other != axis), outputs=(0, 1))
        return [*free, Cut(AxisType.REDUCEGATHER, {0: (axis,)}, {0: (), 1: ()})]


class NonZero(Op):
    """The int64 coordinates (rank, x.size) of the elements that are not 0, and their count."""

    selects = True

    def compute(self, x: Array) -> list[Array]:
        hits = x.astype(bool).ravel()
        slots = jnp.where(hits, hits.cumsum(dtype=np.int32) - 1, x.size)
        order = jnp.arange(x.size, dtype=np.int32)
        flat = jnp.zeros_like(order).at[slots].set(order, mode="drop")
        coordinates = jnp.array(jnp.unravel_index(flat, x.shape), held_as(np.int64))
        return [coordinates.reshape(x.ndim, x.size), hits.sum(dtype=np.int32)]


@dataclass(frozen=True)
class UniqueWithCounts(Op):
    """The unique slices of x on `axis`, ascending if `sorted`, or else in order of occurrence.

    The other outputs are the index at which each first occurs, the inverse indices, how often
    each occurs, and the number of unique slices.
    """

    axis: int = 0
    sorted: bool = True

    selects = True

    def compute(self, x: Array) -> list[Array]:
        axis = normal_axis(self.axis, x.ndim)
        size = x.shape[axis]
        places = jnp.arange(size, dtype=np.int32)
        rows = lax.stop_gradient(jnp.moveaxis(x, axis, 0)).reshape(size, x.size // max(size, 1))
        # A stable sort by each column in turn, from the last, orders the rows lexically.
        order, _ = lax.scan(
            lambda order, column: (lax.sort_key_val(column[order], order)[1], None),
            places,
            rows.T,
            reverse=True,
        )
        ranked, previous = rows[order], jnp.roll(rows[order], 1, 0)
        differs = (ranked != previous) & ~(jnp.isnan(ranked) & jnp.isnan(previous))
        starts = differs.any(1) | (places == 0)
        inverse = jnp.zeros_like(places).at[order].set(starts.cumsum(dtype=np.int32) - 1)
        first = jnp.full_like(places, size).at[inverse].min(places)
        if not self.sorted:
            first, by_occurrence = lax.sort_key_val(first, places)
            inverse = jnp.zeros_like(places).at[by_occurrence].set(places)[inverse]
        counts = jnp.zeros_like(places).at[inverse].add(1)
        indices = (result.astype(held_as(np.int64)) for result in (first, inverse, counts))
        return [jnp.take(x, first, axis, mode="clip"), *indices, starts.sum(dtype=np.int32)]

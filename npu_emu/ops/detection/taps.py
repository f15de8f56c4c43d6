"""The loops of every RoI operator: a weighted gather into bins, and its transpose, a scatter-add.

A table holds one pixel in each row, and a tap is one weighted read of a row. The gather takes a few
RoIs of similar size at a time, for as many steps as those need, so a huge RoI costs the others
little. A pixel that holds inf or NaN reaches only the bins that read it.
"""

import functools
from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from npu_emu._base.jax_internals import LinearFunction, linear_map
from npu_emu.target.numerics import exact

State = TypeVar("State")

_TOGETHER = 16

OUTSIDE, NOTHING = -1, -2
"""The row numbers of a tap outside the map, which reads zero, and of one that only pads a step."""


class Taps(Protocol):
    """The rows that each bin reads, as a pytree with the RoIs on axis 0.

    The members describe a single RoI, and are used under `jax.vmap` or `lax.scan`.
    """

    @property
    def bins(self) -> int: ...

    @property
    def steps(self) -> Array | int:
        """The number of loop steps. It is an int if that is the same for all RoIs."""

    @property
    def counts(self) -> Array | int:
        """What the sum of each bin is divided by: (bins,), or an int for all."""

    def at(self, step: Array) -> tuple[Array, Array]:
        """The rows and weights of one step, each (taps, bins)."""


@jax.custom_jvp
def pool(table: Array, taps: Taps) -> Array:
    """table (length, C) gives (RoIs, bins, C): the weighted sum of each bin over its count."""
    chex.assert_rank(table, 2)
    padded = _after_zeros(table)

    def add(step: Array, total: Array, roi: Taps) -> Array:
        terms = (_weighted(padded, *tap) for tap in zip(*roi.at(step)))
        return functools.reduce(jnp.add, terms, total)

    def pool_together(rois: Taps, steps: Array | int) -> Array:
        zeros = jnp.zeros((_count(rois), rois.bins, table.shape[1]), table.dtype)
        totals = _repeat(steps, lambda at, sums: jax.vmap(partial(add, at))(sums, rois), zeros)
        return jax.vmap(_mean)(totals, rois)

    if isinstance(taps.steps, int):
        return pool_together(taps, taps.steps)
    steps = jax.vmap(lambda roi: roi.steps)(taps)
    count, size = len(steps), _TOGETHER
    order = lax.sort_key_val(steps, jnp.arange(count, dtype=jnp.int32))[1]

    def pool_group(y: Array, members: Array) -> tuple[Array, None]:
        rois = jax.tree.map(lambda part: part[members], taps)
        return y.at[members].set(pool_together(rois, steps[members[-1]])), None

    y = jnp.zeros((count, taps.bins, table.shape[1]), table.dtype)
    if not count:
        return y
    return lax.scan(pool_group, y, jnp.pad(order, (-count % size, 0), "edge").reshape(-1, size))[0]


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def scatter_add(dy: Array, taps: Taps, length: int) -> Array:
    """The transpose of `pool`: dy (RoIs, bins, C) gives a table (length, C)."""
    chex.assert_shape(dy, (_count(taps), taps.bins, None))

    def add_roi(table: Array, item: tuple[Array, Taps]) -> tuple[Array, None]:
        share, roi = _mean(*item), item[1]

        def add(step: Array, table: Array) -> Array:
            rows, weights = roi.at(step)
            updates = weights.astype(dy.dtype)[..., None] * share[None]
            return table.at[rows].add(updates, mode="drop", wrap_negative_indices=False)

        return _repeat(roi.steps, add, table), None

    return lax.scan(add_roi, jnp.zeros((length, dy.shape[-1]), dy.dtype), (dy, taps))[0]


@pool.defjvp
def _pool_jvp(primals: tuple[Array, Taps], tangents: tuple[Array, Taps]) -> tuple[Array, Array]:
    table, taps = primals
    gather, scatter = _linear_pair(taps, *table.shape)
    return pool(table, taps), linear_map(gather, scatter, tangents[0], taps)


@scatter_add.defjvp
def _scatter_add_jvp(
    length: int, primals: tuple[Array, Taps], tangents: tuple[Array, Taps]
) -> tuple[Array, Array]:
    dy, taps = primals
    gather, scatter = _linear_pair(taps, length, dy.shape[-1])
    return scatter_add(dy, taps, length), linear_map(scatter, gather, tangents[0], taps)


def _linear_pair(taps: Taps, length: int, channels: int) -> tuple[LinearFunction, LinearFunction]:
    return (
        LinearFunction(pool, (_count(taps), taps.bins, channels)),
        LinearFunction(lambda dy, taps: scatter_add(dy, taps, length), (length, channels)),
    )


def pool_largest(table: Array, taps: Taps) -> Array:
    """table (length, C) gives (RoIs, bins, C): the largest weighted tap of each bin, or 0.

    The loop only finds the argmax. The gather that follows it is what JAX differentiates.
    """
    padded = _after_zeros(table)
    frozen = lax.stop_gradient(padded)
    Best = tuple[Array, Array, Array]

    def winners(roi: Taps) -> tuple[Array, Array]:
        def challenge(step: Array, best: Best) -> Best:
            for rows, weights in zip(*roi.at(step)):
                seen = _weighted(frozen, rows, weights)
                wins = (rows != NOTHING)[:, None] & ((seen > best[0]) | jnp.isnan(seen))
                rival = seen, rows[:, None], weights.astype(table.dtype)[:, None]
                best = jax.tree.map(partial(jnp.where, wins), rival, best)
            return best

        zeros = jnp.zeros((roi.bins, table.shape[1]), table.dtype)
        start = zeros - jnp.inf, jnp.full(zeros.shape, NOTHING, jnp.int32), zeros
        return _repeat(roi.steps, challenge, start)[1:]

    rows, weights = lax.map(winners, taps)
    channels = lax.broadcasted_iota(jnp.int32, rows.shape, 2)
    return padded[rows - NOTHING, channels] * weights


def _after_zeros(table: Array) -> Array:
    """Prepends rows of zeros for NOTHING and OUTSIDE. Masking each tap would double the time."""
    return jnp.pad(table, ((-NOTHING, 0), (0, 0)))


def _weighted(padded: Array, rows: Array, weights: Array) -> Array:
    pixels = padded.at[rows - NOTHING].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return pixels * weights.astype(padded.dtype)[:, None]


def _count(taps: Taps) -> int:
    return len(jax.tree.leaves(taps)[0])


def _is_one(steps: Array | int) -> bool:
    return isinstance(steps, int) and steps == 1


def _repeat(steps: Array | int, body: Callable[[Array, State], State], state: State) -> State:
    if _is_one(steps):
        return body(jnp.int32(0), state)
    return lax.fori_loop(jnp.int32(0), jnp.int32(steps), body, state)


def _mean(total: Array, roi: Taps) -> Array:
    counts = roi.counts
    return exact.divide(
        total, counts if isinstance(counts, int) else counts.astype(total.dtype)[:, None]
    )

"""The loops that every RoI operator runs: pool rows of a table into bins, and spread them back.

A table holds one pixel in each row. The loops visit a few RoIs of similar size at a time, for as
many steps as those need, so a huge one costs the others little and a pixel reaches only the bins
that read it.
"""

import functools
from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from npu_emu.numerics import exact

State = TypeVar("State")

_TOGETHER = 16

OUTSIDE, NOTHING = -1, -2
"""The rows of a tap that reads a zero beside the map, and of one that only fills up a step."""


class Taps(Protocol):
    """Which rows the bins read. A pytree with the RoIs on axis 0; the members speak of one RoI."""

    @property
    def bins(self) -> int: ...

    @property
    def steps(self) -> Array | int:
        """An int where all RoIs take the same number."""

    @property
    def counts(self) -> Array | int:
        """What the sum of each bin is divided by: (bins,), or an int for all."""

    def at(self, step: Array) -> tuple[Array, Array]:
        """The rows and weights of one step, each (taps, bins)."""


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def pool(table: Array, taps: Taps, length: int) -> Array:
    """table (length, C) gives (RoIs, bins, C): the weighted sum of each bin over its count."""
    padded = _after_zeros(table)

    def add(step: Array, total: Array, roi: Taps) -> Array:
        terms = (_weighted(padded, *tap) for tap in zip(*roi.at(step)))
        return functools.reduce(jnp.add, terms, total)

    def pool_together(rois: Taps, steps: Array | int) -> Array:
        zeros = jnp.zeros((len(jax.tree.leaves(rois)[0]), rois.bins, table.shape[1]), table.dtype)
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


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def spread(dy: Array, taps: Taps, length: int) -> Array:
    """The transpose of `pool`: dy (RoIs, bins, C) gives a table (length, C)."""

    def spread_one(table: Array, item: tuple[Array, Taps]) -> tuple[Array, None]:
        share, roi = _mean(*item), item[1]

        def add(step: Array, table: Array) -> Array:
            rows, weights = roi.at(step)
            updates = weights.astype(dy.dtype)[..., None] * share[None]
            return table.at[rows].add(updates, mode="drop", wrap_negative_indices=False)

        return _repeat(roi.steps, add, table), None

    return lax.scan(spread_one, jnp.zeros((length, dy.shape[-1]), dy.dtype), (dy, taps))[0]


pool.defvjp(
    lambda table, taps, length: (pool(table, taps, length), taps),
    lambda length, taps, dy: (spread(dy, taps, length), None),
)
spread.defvjp(
    lambda dy, taps, length: (spread(dy, taps, length), taps),
    lambda length, taps, table: (pool(table, taps, length), None),
)


def pool_largest(table: Array, taps: Taps) -> Array:
    """table (length, C) gives (RoIs, bins, C): the largest weighted tap of each bin, or 0.

    The loop only finds the winners. Reading them afterwards is what gets differentiated.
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
    """With rows for NOTHING and OUTSIDE to read. Masking each tap would double the time."""
    return jnp.pad(table, ((-NOTHING, 0), (0, 0)))


def _weighted(padded: Array, rows: Array, weights: Array) -> Array:
    pixels = padded.at[rows - NOTHING].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return pixels * weights.astype(padded.dtype)[:, None]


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

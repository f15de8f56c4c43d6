"""Cuts attention into blocks of scores, which the forward and the backward pass visit alike."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from npu_emu.layout.blocking import ceil_div
from npu_emu.ops.attention.problem import AttentionProblem
from npu_emu.ops.attention.sequences import owner

T = TypeVar("T")

KEYS_PER_BLOCK = 1024
"""The device's usual length. The roundings depend on it."""

_ROWS_PER_BLOCK = 512
"""Over all heads of a group. It changes no result, and keeps a block in the host's cache."""


class Task(NamedTuple):
    """Some queries of one sequence, in all heads that read one key head."""

    sequence: Array
    key_head: Array
    first_row: Array


class ScoreBlocks:
    """A block holds (G, rows, columns) scores, where G query heads share a key head.

    Rows and columns count from the start of their sequence in the operands. Positions count from
    its start in the whole attention, of which the operands may be a tile.
    """

    def __init__(self, problem: AttentionProblem) -> None:
        self.problem, self.sequences = problem, problem.sequences
        _, heads, self.queries, _ = problem.query.shape
        _, self.key_heads, self.keys, _ = problem.key.shape
        self.group, count = heads // self.key_heads, len(self.sequences.queries)

        length = ceil_div(self.queries, count) if self.sequences.is_packed else self.queries
        self.rows = ceil_div(length, ceil_div(length * self.group, _ROWS_PER_BLOCK))
        self.columns = min(self.keys, KEYS_PER_BLOCK)
        if self.sequences.is_packed:
            # Each sequence may end in a block that it does not fill.
            self._slots = self.queries // self.rows + count
            taken = (self.sequences.queries + self.rows - 1) // self.rows
            self._slot_ends = jnp.cumsum(taken, dtype=jnp.int32)
            self._slot_starts = self._slot_ends - taken
        else:
            self._slots = count * ceil_div(self.queries, self.rows)
        self._mask, self._bias = map(self._padded_pairs, (problem.mask, problem.bias))

    def tasks(self) -> Task:
        """All of them, stacked."""
        index = jnp.arange(self._slots * self.key_heads, dtype=jnp.int32)
        slot, key_head = lax.div(index, _int(self.key_heads)), lax.rem(index, _int(self.key_heads))
        if self.sequences.is_packed:
            sequence = owner(slot, self._slot_ends)
            return Task(sequence, key_head, (slot - self._slot_starts[sequence]) * self.rows)
        each = _int(ceil_div(self.queries, self.rows))
        return Task(lax.div(slot, each), key_head, lax.rem(slot, each) * self.rows)

    def first_columns(self) -> Array:
        return jnp.arange(0, self.keys, self.columns, dtype=jnp.int32)

    def join_rows(self, stacked: Array) -> Array:
        """(B, N, Sq, width) from the (G, rows, width) of every task."""
        heads, width = self.key_heads * self.group, stacked.shape[-1]
        slots = stacked.reshape(self._slots, heads, self.rows, width)
        if self.sequences.is_packed:
            sequence, row = self.sequences.locate(self.queries)
            slot = self._slot_starts[sequence] + row // self.rows
            return slots[slot, :, row % self.rows].swapaxes(0, 1)[None]
        batch = len(self.sequences.queries)
        by_head = slots.reshape(batch, -1, heads, self.rows, width).swapaxes(1, 2)
        return by_head.reshape(batch, heads, -1, width)[:, :, : self.queries]

    # The operands of a block. What is left out may hold anything, and is never used.

    def padded_rows(self, x: Array) -> Array:
        return _padded(x, 2, self.rows, self.sequences.is_packed)

    def padded_columns(self, x: Array) -> Array:
        return _padded(x, 2, self.columns, self.sequences.is_packed)

    def take_rows(self, padded: Array, task: Task, fill: float = 0) -> Array:
        """(G, rows, width) from (B, N, Sq, width)."""
        batch, start = self._storage(task, self.sequences.query_start)
        corner = batch, task.key_head * self.group, start + task.first_row, 0
        block = _window(padded, corner, (1, self.group, self.rows, padded.shape[3]))[0]
        return jnp.where(self._has_rows(task)[None, :, None], block, fill)

    def take_columns(self, padded: Array, task: Task, column: Array) -> Array:
        """(columns, width) from (B, Nkv, Skv, width)."""
        corner = self._key_corner(task, column)
        block = _window(padded, corner, (1, 1, self.columns, padded.shape[3]))
        return jnp.where(self._has_columns(task, column)[:, None], block[0, 0], 0)

    def add_columns(self, padded: Array, task: Task, column: Array, block: Array) -> Array:
        """The transpose of `take_columns`, for a block that is 0 where keys are left out."""
        corner, block = self._key_corner(task, column), block[None, None]
        total = _window(padded, corner, block.shape) + block
        return lax.dynamic_update_slice(padded, total, corner, allow_negative_indices=False)

    # The scores of a block.

    def unless_empty(self, task: Task, column: Array, work: Callable[[], T], otherwise: T) -> T:
        """Skip a block that lies outside the band or past the lengths, as the device does."""
        is_alone = self.columns == self.keys and not self.sequences.is_packed
        if is_alone:
            return work()
        low, high = self._reach(task)
        j = self._key_positions(column)
        in_band = (j >= low[0]) & (j <= high[-1])
        if self.problem.prefix is not None:
            in_band |= j < self.problem.prefix[task.sequence]
        has_pairs = self._has_rows(task)[0] & (in_band & self._has_columns(task, column)).any()
        return lax.cond(has_pairs, work, lambda: otherwise)

    def scores(self, task: Task, column: Array, query: Array, key: Array) -> Array:
        """The scores: the fill where the mask forbids a pair, and -inf where it is left out."""
        scoring, rounding = self.problem.scoring, self.problem.rounding
        products, bias = product("grd,cd->grc", query, key), self._biases(task, column)
        if scoring.is_narrow:
            scores = rounding.to_even(rounding.to_even(products) * scoring.scale)
        elif bias is None:
            scores = products * scoring.scale
        elif scoring.scales_bias:
            scores = (products + bias) * scoring.scale
        else:
            scores = products * scoring.scale + bias
        if self._mask is not None:
            is_forbidden = self._pairs(self._mask, task, column).astype(bool)
            scores = jnp.where(is_forbidden, scoring.fill, scores)
        return jnp.where(self._has_pairs(task, column)[None], scores, -jnp.inf)

    def dropped(self, task: Task, column: Array, x: Array) -> Array:
        """`x`, a value for each score, times its dropout bit over keep_prob."""
        if self.problem.dropout is None:
            return x
        bits, keep_prob = self.problem.dropout
        index = self._bit_indices(task, column)
        kept = bits.at[index >> 3].get(mode="clip") >> (index & 7).astype(jnp.uint8) & 1
        return jnp.where(kept == 1, x * (1 / keep_prob), 0)

    def _bit_indices(self, task: Task, column: Array) -> Array:
        """Each sequence has its bits as (N, Sq, Skv), after those of the earlier ones."""
        start, whole = self.problem.placement[:2]
        queries, keys = (x.astype(jnp.uint32) for x in self.sequences[:2])
        counts = whole.head * queries * keys
        before = jnp.cumsum(counts, dtype=jnp.uint32) + counts * start.batch - counts
        heads = start.head + task.key_head * self.group + jnp.arange(self.group, dtype=jnp.int32)
        places = heads, self._query_positions(task), self._key_positions(column)
        head, i, j = jnp.ix_(*(x.astype(jnp.uint32) for x in places))
        return before[task.sequence] + (head * queries[task.sequence] + i) * keys[task.sequence] + j

    def _biases(self, task: Task, column: Array) -> Array | None:
        slopes = self.problem.slopes
        if slopes is None:
            return None if self._bias is None else self._pairs(self._bias, task, column)
        i, j = jnp.ix_(self._query_positions(task), self._key_positions(column))
        distance = jnp.abs(j - i).astype(slopes.dtype)[None]
        distance = jnp.sqrt(distance) if self.problem.scoring.takes_root else distance
        return -self._pairs(slopes, task, column) * distance

    def _has_pairs(self, task: Task, column: Array) -> Array:
        has_pairs = self._has_rows(task)[:, None] & self._has_columns(task, column)[None]
        if self.problem.placement.band is None:
            return has_pairs
        (low, high), j = self._reach(task), self._key_positions(column)[None]
        in_band = (j >= low[:, None]) & (j <= high[:, None])
        if self.problem.prefix is not None:
            in_band |= j < self.problem.prefix[task.sequence]
        return has_pairs & in_band

    def _reach(self, task: Task) -> tuple[Array, Array]:
        """The first and the last position that the band allows each row."""
        band, i = self.problem.placement.band, self._query_positions(task)
        keys = self.sequences.keys[task.sequence]
        if band is None:
            return jnp.zeros_like(i), jnp.full_like(i, keys)
        diagonal = i + keys - self.sequences.queries[task.sequence] if band.from_end else i
        return diagonal + band.low, diagonal + band.high

    def _has_rows(self, task: Task) -> Array:
        i, start = self._query_positions(task), self.problem.placement.start.query
        return i < jnp.minimum(self.sequences.queries[task.sequence], start + self.queries)

    def _has_columns(self, task: Task, column: Array) -> Array:
        j, start = self._key_positions(column), self.problem.placement.start.key
        before_end = j < jnp.minimum(self.sequences.keys[task.sequence], start + self.keys)
        first = self.sequences.first_key
        return before_end if first is None else before_end & (j >= first[task.sequence])

    def _query_positions(self, task: Task) -> Array:
        first = self.problem.placement.start.query + task.first_row
        return first + jnp.arange(self.rows, dtype=jnp.int32)

    def _key_positions(self, column: Array) -> Array:
        first = self.problem.placement.start.key + column
        return first + jnp.arange(self.columns, dtype=jnp.int32)

    def _key_corner(self, task: Task, column: Array) -> list[Array]:
        batch, start = self._storage(task, self.sequences.key_start)
        return [_int(index) for index in (batch, task.key_head, start + column, 0)]

    @staticmethod
    def _storage(task: Task, starts: Array | None) -> tuple[Any, Any]:
        """The batch that holds the task's sequence, and where in it that starts."""
        return (task.sequence, 0) if starts is None else (0, starts[task.sequence])

    def _padded_pairs(self, x: Array | None) -> Array | None:
        for axis, block in (2, self.rows), (3, self.columns):
            x = x if x is None or x.shape[axis] == 1 else _padded(x, axis, block)
        return x

    def _pairs(self, padded: Array, task: Task, column: Array) -> Array:
        corner = task.sequence, task.key_head * self.group, task.first_row, column
        return _window(padded, corner, (1, self.group, self.rows, self.columns))[0]


def product(subscripts: str, a: Array, b: Array) -> Array:
    return jnp.einsum(subscripts, a, b, precision=lax.Precision.HIGHEST)


def _int(x: Any) -> Array:
    return jnp.asarray(x, jnp.int32)


def _padded(x: Array, axis: int, block: int, starts_anywhere: bool = False) -> Array:
    """Append zeros to `axis`, so that no block runs over its end."""
    extra = block if starts_anywhere else -x.shape[axis] % block
    return jnp.pad(x, [(0, extra * (at == axis)) for at in range(x.ndim)]) if extra else x


def _window(x: Array, corner: Sequence[Any], shape: Sequence[int]) -> Array:
    """A block of `x`. An axis that is shorter than the block, as a broadcast one, stays whole."""
    sizes = list(map(min, shape, x.shape))
    return lax.dynamic_slice(x, list(map(_int, corner)), sizes, allow_negative_indices=False)

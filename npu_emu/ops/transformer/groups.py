"""Runs of rows whose lengths are data, and matrix products with one factor for each run."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu._base.jax_internals import is_traced
from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.layout.blocking import ceil_div
from npu_emu.layout.tensor import as_tensor, to_numpy
from npu_emu.ops.transformer.products import multiply


def known_ends(name: str, given: Any, rows: int, *, sizes: bool = False) -> list[int] | None:
    """The checked ends of the groups that an operand holds; None if its values are not known."""
    if given is None or isinstance(given, TensorDesc) or is_traced(jax.tree.leaves(given)):
        return None
    values = np.asarray(given) if isinstance(given, list | tuple) else to_numpy(as_tensor(given))
    ends = np.cumsum(values) if sizes else values
    require(
        (np.diff([0, *ends, rows]) >= 0).all(),
        f"{name} must hold {'sizes' if sizes else 'cumulative ends'} of groups within {rows} "
        f"rows, not {values}",
    )
    return ends.tolist()


def valid_ends(ends: Array, rows: int) -> Array:
    """Ends as int32. Values that could not be checked are forced to rise and to stay in range."""
    return lax.cummax(jnp.clip(ends, 0, rows).astype(np.int32))


def group_of_rows(ends: Array, rows: int) -> Array:
    """The group of each row. Past the last end that is the number of groups."""
    return (jnp.arange(rows, dtype=np.int32)[:, None] >= ends[None]).sum(1, dtype=np.int32)


class _Blocks(NamedTuple):
    """The rows in blocks of one height, each within one group, so that a batched product serves.

    A block is as high as the mean group. At most twice the rows then cover any distribution.

    Attributes:
        groups: (blocks,), the group of each.
        rows: (blocks, height), the row in each place. A place that holds none points past them.
    """

    groups: Array
    rows: Array

    @classmethod
    def of(cls, ends: Array, rows: int) -> Self:
        height = max(ceil_div(rows, len(ends)), 1)
        starts = jnp.pad(ends[:-1], (1, 0))
        counts = (ends - starts + height - 1) // height
        last_blocks, total = jnp.cumsum(counts, dtype=np.int32), rows // height + len(ends)
        groups = jnp.minimum(group_of_rows(last_blocks, total), len(ends) - 1)
        within = jnp.arange(total, dtype=np.int32) - (last_blocks - counts)[groups]
        index = (starts[groups] + within * height)[:, None] + np.arange(height, dtype=np.int32)[
            None
        ]
        return cls(groups, jnp.where(index < ends[groups, None], index, rows))

    def take(self, x: Array) -> Array:
        return jnp.pad(x, ((0, 1), (0, 0)))[self.rows]


def multiply_rows(x: Array, weights: Array, ends: Array) -> Array:
    """Each group of the rows of x (M, K) times its matrix of `weights` (E, K, N); (M, N)."""
    blocks = _Blocks.of(ends, len(x))
    products = multiply(blocks.take(x), weights[blocks.groups])
    y = jnp.zeros((len(x), weights.shape[2]), products.dtype)
    return y.at[blocks.rows].add(products, mode="drop")


def multiply_depths(x: Array, weight: Array, ends: Array) -> Array:
    """x (M, K) times `weight` (K, N), with a sum for each group of K; (E, M, N)."""
    blocks = _Blocks.of(ends, len(weight))
    products = multiply(blocks.take(x.T).mT, blocks.take(weight))
    return jax.ops.segment_sum(products, blocks.groups, len(ends))

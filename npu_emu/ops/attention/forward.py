"""The online softmax: attention one block of keys at a time, with running statistics."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from npu_emu.ops.attention.blocks import ScoreBlocks, Task, product
from npu_emu.ops.attention.problem import LARGEST, AttentionProblem
from npu_emu.target.numerics import exact


class Running(NamedTuple):
    """For each query, over the keys so far: the largest score m, the sum of p = exp(s - m), and
    the sum of the values times p. The first two have a last axis of length 1."""

    largest: Array
    total: Array
    weighted: Array


def running_statistics(problem: AttentionProblem) -> Running:
    """The statistics over all keys, as (B, N, Sq, 1 or Dv)."""
    blocks, rounding = ScoreBlocks(problem), problem.rounding
    queries = blocks.padded_rows(problem.query)
    keys, values = map(blocks.padded_columns, (problem.key, problem.value))

    # Under JAX's own gradient a task is computed again, so that its scores are not kept.
    @partial(jax.checkpoint, prevent_cse=False)
    def run(task: Task) -> Running:
        query = blocks.take_rows(queries, task)

        def absorb(so_far: Running, column: Array) -> Running:
            scores = blocks.scores(task, column, query, blocks.take_columns(keys, task, column))
            largest = jnp.maximum(so_far.largest, scores.max(-1, keepdims=True))
            p, decay = jnp.exp(scores - largest), jnp.exp(so_far.largest - largest)
            p = rounding.to_even(p) if problem.scoring.is_narrow else p
            weights = rounding.away(blocks.dropped(task, column, p))
            weighted = product("grc,cd->grd", weights, blocks.take_columns(values, task, column))
            total = decay * so_far.total + p.sum(-1, keepdims=True)
            return Running(largest, total, decay * so_far.weighted + weighted)

        def visit(so_far: Running, column: Array) -> tuple[Running, None]:
            return blocks.unless_empty(task, column, partial(absorb, so_far, column), so_far), None

        # The device starts from -inf, which a block of left-out keys would turn into NaN.
        one, row = (jnp.zeros((*query.shape[:2], n), query.dtype) for n in (1, values.shape[3]))
        return lax.scan(visit, Running(one - LARGEST, one, row), blocks.first_columns())[0]

    return Running(*map(blocks.join_rows, lax.map(run, blocks.tasks())))


def merged(earlier: Running, later: Running) -> Running:
    """The statistics over the keys of both."""
    largest = jnp.maximum(earlier.largest, later.largest)
    first, second = (jnp.exp(part.largest - largest) for part in (earlier, later))
    total = first * earlier.total + second * later.total
    return Running(largest, total, first * earlier.weighted + second * later.weighted)


def normalised(problem: AttentionProblem, statistics: Running) -> Running:
    """Replace the weighted sum by the output. A row with no key to read gives 0."""
    largest, total, weighted = statistics
    is_empty = (total == 0) | (problem.zeroes_rows & (largest <= problem.scoring.fill))
    output = jnp.where(is_empty, 0, exact.divide(weighted, jnp.where(is_empty, 1, total)))
    return Running(
        jnp.where(is_empty, -LARGEST, largest),
        jnp.where(is_empty, LARGEST, total),
        jnp.where(problem.is_invalid, jnp.nan, problem.rounding.settle_ties(output)),
    )

"""The device's backward pass, which computes each block of probabilities again."""

import jax.numpy as jnp
from jax import Array, lax

from npu_emu.ops.attention.blocks import ScoreBlocks, Task, product
from npu_emu.ops.attention.forward import Running
from npu_emu.ops.attention.problem import LARGEST, AttentionProblem

_Pair = tuple[Array, Array]
_Triple = tuple[Array, Array, Array]


def gradients(problem: AttentionProblem, results: Running, dy: Array) -> list[Array]:
    """dq, dk and dv, from the `normalised` results of the forward pass and its dy."""
    blocks, rounding = ScoreBlocks(problem), problem.rounding
    delta = (dy * results.weighted).sum(-1, keepdims=True)
    by_row = [blocks.padded_rows(x) for x in (problem.query, dy, delta, *results[:2])]
    keys, values = map(blocks.padded_columns, (problem.key, problem.value))

    def run(sums: _Pair, task: Task) -> tuple[_Pair, Array]:
        query, dy, delta = (blocks.take_rows(x, task) for x in by_row[:3])
        largest, total = (blocks.take_rows(x, task, LARGEST) for x in by_row[3:])

        def visit(sums: _Triple, column: Array) -> tuple[_Triple, None]:
            key, value = (blocks.take_columns(x, task, column) for x in (keys, values))

            def terms() -> _Triple:
                p = jnp.exp(blocks.scores(task, column, query, key) - largest) / total
                dp = blocks.dropped(task, column, product("grd,cd->grc", dy, value))
                ds = rounding.away(p * (dp - delta))
                weights = rounding.away(blocks.dropped(task, column, p))
                return (
                    product("grc,cd->grd", ds, key),
                    product("grc,grd->cd", ds, query),
                    product("grc,grd->cd", weights, dy),
                )

            nothing = jnp.zeros_like(query), jnp.zeros_like(key), jnp.zeros_like(value)
            dq, *parts = blocks.unless_empty(task, column, terms, nothing)
            dk, dv = (blocks.add_columns(x, task, column, y) for x, y in zip(sums[1:], parts))
            return (sums[0] + dq, dk, dv), None

        (dq, dk, dv), _ = lax.scan(visit, (jnp.zeros_like(query), *sums), blocks.first_columns())
        return (dk, dv), dq

    (dk, dv), dq = lax.scan(run, (jnp.zeros_like(keys), jnp.zeros_like(values)), blocks.tasks())
    dk, dv = (x[:, :, : blocks.keys] for x in (dk, dv))
    unrounded = blocks.join_rows(dq) * problem.scoring.scale, dk * problem.scoring.scale, dv
    return [jnp.where(problem.is_invalid, jnp.nan, rounding.settle_ties(x)) for x in unrounded]

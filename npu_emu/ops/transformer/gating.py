"""The router of a mixture of experts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu._base.arguments import as_integer
from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.transformer.base import TransformerOp
from npu_emu.ops.transformer.operands import (
    require_dtype,
    require_floats,
    require_rank,
    require_shape,
)
from npu_emu.slicing.cuts import Cut, Range

_MOST_CHOSEN = 1024


@dataclass(frozen=True)
class MoeGatingTopKSoftmax(TransformerOp):
    """Choose the `k` most probable experts for each row.

    x (rows, E) or (B, S, E) gives y, expert_idx and row_idx, each with a last axis of `k`.

    y holds the k largest values of softmax(x) in falling order, not renormalised, and expert_idx
    their positions; a tie goes to the lower one. A row that is true in the optional `finished`
    has the expert E throughout. row_idx[r, c] = c * rows + r.

    Attributes:
        rows_around: for a tile, how many rows of the whole lie before it and after it.
    """

    k: int
    rows_around: Sequence[int] = field(default=(0, 0), repr=False, kw_only=True)

    selects = True
    transcendental = True

    def validate(self) -> None:
        as_integer("k", self.k, 1)

    def check(self, x: TensorDesc, finished: TensorDesc | None = None) -> None:
        require_floats(x=x)
        require_rank(range(2, 4), x=x)
        most = min(x.origin_shape[-1], _MOST_CHOSEN)
        require(self.k <= most, f"k goes up to {most} for x {x.origin_shape}, not {self.k}")
        require_dtype([bool], finished=finished)
        require_shape([x.origin_shape[:-1]], finished=finished)

    def compute(self, x: Array, finished: Array | None = None) -> tuple[Array, Array, Array]:
        y, experts = lax.top_k(jax.nn.softmax(x), self.k)
        if finished is not None:
            experts = jnp.where(finished[..., None], x.shape[-1], experts)
        (before, after), rows = self.rows_around, math.prod(x.shape[:-1])
        row, choice = jnp.indices((rows, self.k), np.int32)
        return y, experts, (choice * (before + rows + after) + before + row).reshape(y.shape)

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        return free_cuts([0], range(len(inputs)), range(3))

    def tile(self, cut: Cut, span: Range, inputs: Descs) -> TileOp:
        assert inputs[0]
        (length, *inner, _), (before, after) = inputs[0].origin_shape, self.rows_around
        stride = math.prod(inner)
        around = before + span[0] * stride, after + (length - 1 - span[1]) * stride
        return TileOp(replace(self, rows_around=around), dict.fromkeys(cut.inputs, span))

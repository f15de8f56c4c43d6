"""Quantisation of activations, with a scale for each row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from npu_emu._base.arguments import require_choice
from npu_emu.errors import blame, require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.transformer.base import TransformerOp, descs_given
from npu_emu.ops.transformer.groups import group_of_rows, known_ends, valid_ends
from npu_emu.ops.transformer.operands import (
    require_dtype,
    require_floats,
    require_rank,
    require_shape,
)
from npu_emu.ops.transformer.products import DTYPE_CODES, saturated
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics, exact


@dataclass(frozen=True)
class DynamicQuant(TransformerOp):
    """Quantise each row with a scale that comes from its largest magnitude.

    x, of rank 2 or more, gives the integers y and a float32 scale for each row.

        u = x * smooth_scales        r = Q / rowmax|u|        y = rint(u * r)        scale = 1 / r

    Q is 127 for `dst_type` 2, int8, and 7 for 29, int4. A row of zeros has the scale 0. The
    optional smooth_scales has the last axis of x. With group_index, the cumulative ends of groups
    of rows, it has one row for each group. The 310P and the 910 ignore it.
    """

    dst_type: int = 2

    fp32_outputs = (1,)

    def validate(self) -> None:
        require_choice("dst_type", self.dst_type, (2, 29))

    def check(
        self,
        x: TensorDesc,
        smooth_scales: TensorDesc | None = None,
        group_index: TensorDesc | None = None,
    ) -> None:
        require_floats(x=x, smooth_scales=smooth_scales)
        require_rank(range(2, 9), x=x)
        groups = group_index.origin_shape if group_index else ()
        if group_index:
            require(smooth_scales, "group_index needs smooth_scales")
            require_dtype([np.int32, np.int64], group_index=group_index)
            require(len(groups) == 1 and groups[0], "group_index must be a vector of ends")
        require_shape([(*groups, x.origin_shape[-1])], smooth_scales=smooth_scales)

    def with_operands(self, /, *inputs: Any, **named: Any) -> tuple[Self, Sequence[Any]]:
        op, row = super().with_operands(*inputs, **named)
        if len(row) == 3:
            rows = op.infer(*descs_given(row)).outputs[1].size
            with blame(self.op_type):
                if ends := known_ends("group_index", row[2], rows):
                    require(ends[-1] == rows, f"group_index ends at {ends[-1]} of {rows} rows")
        return op, row

    def kernel(
        self,
        x: Tensor,
        smooth_scales: Tensor | None = None,
        group_index: Tensor | None = None,
        *,
        numerics: Numerics,
    ) -> list[Tensor]:
        u, factors, ends = self.arrays((x, smooth_scales, group_index), numerics)
        if ends is not None:
            rows = math.prod(u.shape[:-1])
            groups = group_of_rows(valid_ends(ends, rows), rows)
            factors = factors.at[groups].get(mode="clip").reshape(u.shape)
        if factors is not None and numerics.forms.dynamic_quant_smooths:
            u = u * jnp.broadcast_to(factors, u.shape)
        dtype, top = DTYPE_CODES[self.dst_type], jnp.abs(u).max(-1, initial=0)
        r = int(jnp.iinfo(dtype).max) / jnp.where(top == 0, 1, top)
        scale = jnp.where(top == 0, 0, exact.reciprocal(r))
        return [as_tensor(saturated(jnp.rint(u * r[..., None]), dtype)), as_tensor(scale)]

    def cuts(self, x: TensorDesc, *others: TensorDesc | None) -> list[Cut]:
        # A tile would not know which groups its rows are in.
        return [] if any(others[1:]) else free_cuts(range(x.rank - 1), outputs=(0, 1))

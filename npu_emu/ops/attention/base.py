"""The base of all attention operators, which turns their operands into a `AttentionProblem`."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.attention.operands import QKV
from npu_emu.ops.attention.placement import Point
from npu_emu.ops.attention.problem import AttentionProblem
from npu_emu.ops.attention.rounding import Rounding
from npu_emu.ops.attention.sequences import Sequences
from npu_emu.ops.attention.settings import Given
from npu_emu.ops.attention.shapes import Axes, split_heads
from npu_emu.ops.attention.tiles import AttentionTiles
from npu_emu.ops.attention.validation import AttentionValidation
from npu_emu.ops.core.operands import Tensors, descs_of
from npu_emu.target.numerics import REFERENCE, Numerics
from npu_emu.target.numerics.dtypes import held_as, is_float, widened_dtype


@dataclass(frozen=True)
class Attention(AttentionValidation, AttentionTiles):
    """An attention operator, whose kernel gives `_problem` to the shared core."""

    def __call__(self, /, *inputs: Any, numerics: Numerics = REFERENCE, **named: Any) -> Any:
        op, row = self.with_operands(*inputs, **named)
        op.check_values(tuple(None if x is None else as_tensor(x) for x in row))
        return super().__call__(*inputs, numerics=numerics, **named)

    def _problem(self, inputs: Tensors, numerics: Numerics) -> tuple[AttentionProblem, Given]:
        """The attention that `inputs` describe, and all their arrays, with the floats widened."""
        descs, tensors = self._named(descs_of(inputs)), self._named(inputs)
        dtype = self._dtype(descs)
        wide = held_as(widened_dtype(dtype))
        arrays = self._indices(tensors) | {
            name: numerics.widen(x.data).astype(wide) if is_float(x.desc.dtype) else x.data
            for name, x in tensors.items()
            if name not in self.index_inputs
        }
        placement, sequences = self._placement(descs), self._sequences(descs, arrays)
        zeroes_rows: Any = placement.zeroes_rows
        if self.settings.is_packed:
            zeroes_rows = jnp.any(self.settings.zeroes_rows_of(*sequences[:2]))
        pairs = {
            name: _as_pairs(arrays[name], self._pair_axes(name, descs[name].rank))
            for name in self._pair_inputs(descs)
        }
        is_invalid = self.bad_index(*inputs)
        problem = AttentionProblem(
            *self._heads(descs, arrays),
            sequences,
            placement,
            self._scoring(descs, dtype),
            Rounding(dtype, numerics),
            zeroes_rows,
            mask=pairs.get("atten_mask"),
            bias=pairs.get(self.names.bias),
            is_invalid=False if is_invalid is None else is_invalid,
        )
        return problem, arrays

    def _heads(self, descs: Given, arrays: Given) -> tuple[Array, Array, Array]:
        layout, sizes = self.settings.layout, self._sizes(descs)
        key, value = (split_heads(arrays[name], layout, sizes.key_heads) for name in QKV[1:])
        return split_heads(arrays["query"], layout, sizes.heads), key, value

    def _sequences(self, descs: Given, arrays: Given) -> Sequences:
        lengths = arrays.get(self.names.query_lengths), arrays.get(self.names.key_lengths)
        if self.settings.is_packed:
            return Sequences.packed(*lengths)  # type: ignore[arg-type]
        return Sequences.batched(self._sizes(descs).batch, self._placement(descs).whole, *lengths)


def _as_pairs(x: Array, axes: Axes) -> Array:
    """`x` as (batch, head, query, key), with length 1 on the axes that it lacks."""
    extents: dict[str, int] = {name: x.shape[axis] for name, axis in axes.items()}
    return x.reshape([extents.get(name, 1) for name in Point._fields])

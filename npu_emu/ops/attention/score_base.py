"""The attributes and operands that FlashAttentionScore and its gradient share."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu._base.arguments import require_choice
from npu_emu.errors import require
from npu_emu.layout.blocking import ceil_div
from npu_emu.ops.attention.base import Attention
from npu_emu.ops.attention.problem import AttentionProblem, Dropout, Scoring
from npu_emu.ops.attention.sequences import Fault, Sequences, faults_in_lengths, packed_lengths
from npu_emu.ops.attention.settings import (
    Given,
    Settings,
    require_integers,
    require_scale,
)
from npu_emu.ops.attention.shapes import (
    MOST_HEADS,
    Axes,
    Dimension,
    Shape,
    Sizes,
    require_dtype,
    require_shape,
)
from npu_emu.ops.core.mixins import WithUnusedOutputs
from npu_emu.ops.core.operands import Tensors
from npu_emu.target.numerics import Numerics

STATISTIC_AXES: Axes = {"batch": 0, "head": 1, "query": 2}
REPEATS = 8
"""A statistic fills a block of 32 bytes."""

_MOST_DROP_BYTES = 2**29


@dataclass(frozen=True)
class ScoreAttention(Attention, WithUnusedOutputs):
    head_num: int
    input_layout: str
    scale_value: float = 1.0
    keep_prob: float = 1.0
    pre_tockens: int = 2147483647
    next_tockens: int = 2147483647
    inner_precise: int = 0
    sparse_mode: int = 0
    pse_type: int = 1

    def validate(self) -> None:
        require_integers(1, MOST_HEADS, head_num=self.head_num)
        require_integers(pre_tockens=self.pre_tockens, next_tockens=self.next_tockens)
        require_choice("input_layout", self.input_layout, ("BSH", "SBH", "BSND", "BNSD", "TND"))
        require_choice("inner_precise", self.inner_precise, range(3))
        require_choice("pse_type", self.pse_type, range(4))
        require_scale(self.scale_value)
        require(0 < self.keep_prob <= 1, f"keep_prob must lie in (0, 1], not {self.keep_prob}")
        require(
            self.sparse_mode not in (7, 8),
            f"sparse_mode {self.sparse_mode}, for a sequence cut across chips, is not emulated",
        )
        require_choice("sparse_mode", self.sparse_mode, range(7))
        require(
            (self.sparse_mode, self.input_layout) != (5, "TND"),
            "sparse_mode 5 is not for TND; use sparse_mode 6",
        )

    @property
    def settings(self) -> Settings:
        return Settings(
            self.input_layout,
            self.head_num,
            None,
            self.sparse_mode,
            self.pre_tockens,
            self.next_tockens,
            zeroes_rows=self.inner_precise == 2,
            has_slopes=self.pse_type >= 2,
        )

    def _scoring(self, descs: Given, dtype: np.dtype) -> Scoring:
        kind = self.pse_type
        return Scoring(self.scale_value, scales_bias=kind == 1, takes_root=kind == 3)

    def _with_heads(self, heads: int, key_heads: int) -> Self:
        return replace(self, head_num=heads)

    def _mask_shapes(self, sizes: Sizes) -> list[Shape]:
        batch, heads, *pairs = sizes.scores
        by_batch = [(batch, 1, *pairs), (batch, heads, *pairs)]
        return by_batch if self.sparse_mode == 5 else [(*pairs,), (1, 1, *pairs), *by_batch]

    @property
    def _ignored_inputs(self) -> Collection[str]:
        lengths = () if self.settings.is_packed else self.names[1:3]
        return lengths if self.sparse_mode in (5, 6) else (*lengths, "prefix")

    def _has_prefix(self, descs: Given) -> bool:
        return self.sparse_mode in (5, 6) and "atten_mask" in descs

    def _check(self, descs: Given, sizes: Sizes) -> None:
        super()._check(descs, sizes)
        if self._has_prefix(descs):
            require("prefix" in descs, f"sparse_mode {self.sparse_mode} needs prefix")
        if prefix := descs.get("prefix"):
            require_shape("prefix", prefix, (self._sequence_count(descs),))
        require(
            self.keep_prob == 1 or "drop_mask" in descs,
            "keep_prob below 1 needs drop_mask: the device's random numbers are not emulated",
        )
        if bits := descs.get("drop_mask"):
            require_dtype("drop_mask", bits, ("uint8",))
            require(bits.size <= _MOST_DROP_BYTES, "a drop_mask past 512 MiB is not emulated")
            needed = ceil_div(math.prod(self._placement(descs).whole), 8)
            require(
                self.settings.is_packed or bits.size >= needed,
                f"drop_mask needs {needed} bytes, a bit for each score, but has {bits.size}",
            )

    def _check_bias(self, descs: Given, sizes: Sizes) -> None:
        if not self.settings.has_slopes:
            return super()._check_bias(descs, sizes)
        name, where = self.names.bias, f"for pse_type {self.pse_type}, "
        whole, count = self._placement(descs).whole, self._sequence_count(descs)
        require_dtype(name, descs[name], ("float32", "float64"))
        require_shape(name, descs[name], (sizes.heads,), (count, sizes.heads), where=where)
        return require(
            whole.query == whole.key,
            f"{where}{name} needs as many queries as keys, not {whole.query} and {whole.key}",
        )

    def _faults(self, descs: Given, indices: Given) -> Iterator[Fault]:
        yield from super()._faults(descs, indices)
        has_slopes = self.settings.has_slopes and self.names.bias in descs
        if self._has_prefix(descs):
            yield from faults_in_lengths(
                "prefix", indices["prefix"], self._placement(descs).whole.key
            )
        for name in "q_start_idx", "kv_start_idx":
            if has_slopes and name in indices:
                yield indices[name].any(), f"{name} is not emulated, and must be 0"
        if not self.settings.is_packed:
            return
        queries, keys = (packed_lengths(indices[name]) for name in self.names[1:3])
        if has_slopes:
            message = (
                f"for pse_type {self.pse_type}, {self.names.bias} needs as many queries as keys"
            )
            yield (queries != keys).any(), f"{message} in each sequence"
        if bits := descs.get("drop_mask"):
            message = f"drop_mask has {bits.size} bytes, too few for a bit for each score"
            yield (queries * keys).sum() > min(8 * bits.size // self.head_num, 2**31 - 1), message

    def _problem(self, inputs: Tensors, numerics: Numerics) -> tuple[AttentionProblem, Given]:
        problem, arrays = super()._problem(inputs, numerics)
        if self.settings.has_slopes and self.names.bias in arrays:
            slopes = arrays[self.names.bias].reshape(-1, self.head_num, 1, 1)
            problem = replace(problem, slopes=slopes)
        if self._has_prefix(arrays):
            problem = replace(problem, prefix=arrays["prefix"])
        if "drop_mask" in arrays:
            problem = replace(problem, dropout=Dropout(arrays["drop_mask"].ravel(), self.keep_prob))
        return problem, arrays

    def _input_axes(self, descs: Given, sizes: Sizes) -> dict[str, Axes]:
        axes = super()._input_axes(descs, sizes)
        if self.settings.has_slopes and (slopes := descs.get(self.names.bias)):
            axes[self.names.bias] = {"head": 0} if slopes.rank == 1 else {"batch": 0, "head": 1}
        return axes

    def _cut_dimensions(self, descs: Given) -> Sequence[Dimension]:
        # Packed statistics have no axis for the heads.
        return () if self.settings.is_packed else super()._cut_dimensions(descs)


def stored_statistic(x: Array, sequences: Sequences) -> Array:
    """A statistic as the device stores it, from (B, N, Sq, 1)."""
    if sequences.is_packed:
        _, heads, tokens, _ = x.shape
        places = _packed_places(sequences, heads, tokens)
        x = jnp.zeros(x.size, x.dtype).at[places].set(x[0, :, :, 0]).reshape(tokens, heads, 1)
    return jnp.repeat(x, REPEATS, axis=-1)


def loaded_statistic(stored: Array, sequences: Sequences) -> Array:
    """The inverse of `stored_statistic`."""
    if not sequences.is_packed:
        return stored[..., :1]
    tokens, heads, _ = stored.shape
    return stored[..., 0].ravel()[_packed_places(sequences, heads, tokens)][None, :, :, None]


def _packed_places(sequences: Sequences, heads: int, tokens: int) -> Array:
    """(N, T): the flat places, where each sequence is (N, Sq) and follows the earlier ones."""
    sequence, row = sequences.locate(tokens)
    start = jnp.arange(tokens, dtype=jnp.int32) - row
    head = jnp.arange(heads, dtype=jnp.int32)[:, None]
    return (start * heads + row)[None] + head * sequences.queries[sequence][None]

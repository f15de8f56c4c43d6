"""IncreFlashAttention, which attends from one new token to a decoder's cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu._base.arguments import require_choice
from npu_emu.errors import require
from npu_emu.layout import Tensor
from npu_emu.ops.attention import cache
from npu_emu.ops.attention.inference_base import InferenceAttention
from npu_emu.ops.attention.operands import QKV
from npu_emu.ops.attention.problem import Scoring
from npu_emu.ops.attention.sequences import Fault, Sequences
from npu_emu.ops.attention.settings import Given, Settings, Spelling, require_integers
from npu_emu.ops.attention.shapes import (
    Axes,
    Dimension,
    Shape,
    Sizes,
    layout_axes,
    require_dtype,
    require_shape,
    sizes_from,
    split_heads,
    split_shape,
)
from npu_emu.ops.attention.validation import FLOATS
from npu_emu.ops.core.mixins import WithLists
from npu_emu.target.numerics import Numerics

_LENGTHS = "actual_seq_lengths"
_ANTIQUANT = ("antiquant_scale", "antiquant_offset")
_FILL = -1e12


@dataclass(frozen=True)
class IncreFlashAttention(InferenceAttention, WithLists):
    """Compute attention for one query in each batch, as in a step of decoding.

        attention_out = softmax(q kᵀ * scale_value + pse_shift) v

    The layout is "BSH", "BSND" or "BNSD". key and value are each one tensor, or a list with one
    for each batch. actual_seq_lengths counts the valid keys, and a length of 0 gives zeros.

    With block_table, key j of batch b is row j % block_size of the block that
    block_table[b, j // block_size] names. With kv_padding_size, the valid keys end that far before
    the end of the cache. An int8 cache stands for (cache + antiquant_offset) * antiquant_scale.
    """

    input_layout: str = "BSH"
    num_key_value_heads: int = 0
    block_size: int = 0
    inner_precise: int = 1
    list_lengths: tuple[int, ...] = field(default=(), repr=False)

    int8_inputs = (
        *("dequant_scale1", "quant_scale1", "dequant_scale2", "quant_scale2", "quant_offset2"),
    )
    index_inputs = (_LENGTHS, "block_table", "kv_padding_size")
    input_names = (
        *(*QKV, "pse_shift", "atten_mask", _LENGTHS),
        *(*int8_inputs, *_ANTIQUANT, "block_table", "kv_padding_size"),
    )
    list_inputs = (1, 2)
    names = Spelling("pse_shift", "", _LENGTHS)

    def validate(self) -> None:
        require_choice("input_layout", self.input_layout, ("BSH", "BSND", "BNSD"))
        require_choice("inner_precise", self.inner_precise, range(2))
        require_integers(0, block_size=self.block_size)
        super().validate()

    @property
    def settings(self) -> Settings:
        return Settings(self.input_layout, self.num_heads, self._key_heads)

    def kernel(self, *inputs: Tensor | None, numerics: Numerics) -> Sequence[Tensor]:
        return self.attend(inputs, numerics)

    def row_names(self) -> Sequence[str]:
        return ("query", *self._list("key"), *self._list("value"), *self.input_names[3:])

    def _list(self, name: str) -> list[str]:
        """The names of a list's tensors: key, key_1, key_2 and so on."""
        count = (*self.list_lengths, 1, 1, 1)[QKV.index(name)]
        return [name, *(f"{name}_{at}" for at in range(1, count))]

    def _parts(self, name: str, given: Given) -> list[Any]:
        for part in self._list(name):
            require(part in given, f"the input {part} is missing")
        return [given[part] for part in self._list(name)]

    @property
    def _key_heads(self) -> int:
        return self.num_key_value_heads or self.num_heads

    @property
    def _is_listed(self) -> bool:
        return len(self.row_names()) > len(self.input_names)

    def _listed_lengths(self, descs: Given, name: str = "key") -> list[int]:
        return [
            part.origin_shape[self.input_layout.index("S")] for part in self._parts(name, descs)
        ]

    def _scoring(self, descs: Given, dtype: np.dtype) -> Scoring:
        return Scoring(self.scale_value, fill=_FILL)

    def _sizes(self, descs: Given) -> Sizes:
        layout, heads = self.input_layout, self._key_heads
        query = split_shape("query", descs["query"].origin_shape, layout, self.num_heads)
        require(query[2] == 1, f"query must hold one token in each batch, not {query[2]}")
        if table := descs.get("block_table"):
            require(not self._is_listed, "with block_table, key and value are one tensor each")
            require(
                table.rank == 2 and table.origin_shape[0] == query[0] and table.size,
                f"block_table must be ({query[0]}, most blocks), not {table.origin_shape}",
            )
            key, value = (
                cache.paged_shape(
                    name, descs[name], table.origin_shape, layout, heads, self.block_size
                )
                for name in QKV[1:]
            )
        else:
            key, value = (
                cache.listed_shape(name, self._parts(name, descs), layout, heads)
                for name in QKV[1:]
            )
        return sizes_from(query, key, value)

    # Checks.

    def _check_dtypes(self, descs: Given) -> None:
        self._require_like_query("query", descs)
        is_quantised = descs["key"].dtype == np.int8
        for name in descs.keys() & {*self._list("key"), *self._list("value")}:
            if is_quantised:
                require_dtype(name, descs[name], ("int8",))
            else:
                self._require_like_query(name, descs)
        require(not is_quantised or _ANTIQUANT[0] in descs, "an int8 key needs antiquant_scale")
        for name in descs.keys() & _ANTIQUANT:
            require(is_quantised, f"{name} is for an int8 key and value")
            require_dtype(name, descs[name], FLOATS)

    def _check(self, descs: Given, sizes: Sizes) -> None:
        super()._check(descs, sizes)
        for name in descs.keys() & {"block_table", "kv_padding_size"}:
            require(_LENGTHS in descs, f"{name} needs {_LENGTHS}")
        if "block_table" in descs:
            key, value = (descs[name].origin_shape[0] for name in QKV[1:])
            require(key == value, f"value has {value} blocks, but key has {key}")
        else:
            key, value = (self._listed_lengths(descs, name) for name in QKV[1:])
            require(key == value, f"value has the lengths {value}, but key has {key}")
        if padding := descs.get("kv_padding_size"):
            require_shape("kv_padding_size", padding, (1,), ())
            require(
                "block_table" not in descs and not self._is_listed,
                "kv_padding_size is for a cache in one tensor, without block_table",
            )
        if scale := descs.get("antiquant_scale"):
            require(sizes.depth == sizes.value_depth, "an int8 value must have the depth of key")
            shapes = cache.antiquant_shapes(sizes.key_heads, sizes.depth)
            require_shape("antiquant_scale", scale, *shapes)
            require_shape("antiquant_offset", descs.get(_ANTIQUANT[1], scale), scale.origin_shape)

    def _check_bias(self, descs: Given, sizes: Sizes) -> None:
        super()._check_bias(descs, self._as_wide_as("pse_shift", descs, sizes))

    def _check_mask(self, descs: Given, sizes: Sizes) -> None:
        super()._check_mask(descs, self._as_wide_as("atten_mask", descs, sizes))

    def _as_wide_as(self, name: str, descs: Given, sizes: Sizes) -> Sizes:
        """Pages have no one length, so with them a mask or a bias need only cover the lengths."""
        is_free = "block_table" in descs and descs[name].rank
        return sizes._replace(keys=descs[name].origin_shape[-1]) if is_free else sizes

    def _mask_shapes(self, sizes: Sizes) -> list[Shape]:
        return [(sizes.batch, *ones, sizes.keys) for ones in ((), (1,), (1, 1))]

    def _faults(self, descs: Given, indices: Given) -> Iterator[Fault]:
        yield from super()._faults(descs, indices)
        if _LENGTHS not in indices:
            return
        lengths = indices[_LENGTHS]
        if self._is_listed:
            held = np.array(self._listed_lengths(descs), lengths.dtype)
            yield (lengths > held).any(), f"{_LENGTHS} exceeds the lengths of key, {held.tolist()}"
        if "block_table" in indices:
            blocks = descs["key"].origin_shape[0]
            yield from cache.faults_in_table(
                indices["block_table"], lengths, self.block_size, blocks
            )
            for name in self._pair_inputs(descs):
                room = descs[name].origin_shape[-1]
                yield lengths.max() > room, f"{name} covers {room} keys, but {_LENGTHS} has more"

    # The core's input.

    def _heads(self, descs: Given, arrays: Given) -> tuple[Array, Array, Array]:
        layout, heads = self.input_layout, self._key_heads

        def gathered(at: int, name: str) -> Array:
            if "block_table" in arrays:
                x = cache.from_pages(arrays[name], arrays["block_table"], layout, heads)
            else:
                x = cache.from_list(self._parts(name, arrays), layout, heads)
            scale, offset = (arrays[n][at] if n in arrays else None for n in _ANTIQUANT)
            return x if scale is None else cache.dequantised(x, scale, offset)

        query = split_heads(arrays["query"], layout, self.num_heads)
        return query, gathered(0, "key"), gathered(1, "value")

    def _sequences(self, descs: Given, arrays: Given) -> Sequences:
        if self._is_listed and _LENGTHS not in arrays:
            arrays = {**arrays, _LENGTHS: np.array(self._listed_lengths(descs), np.int32)}
        sequences = super()._sequences(descs, arrays)
        if "kv_padding_size" not in arrays:
            return sequences
        end = self._placement(descs).whole.key - jnp.maximum(arrays["kv_padding_size"], 0)
        first = end - sequences.keys
        return sequences._replace(keys=jnp.where(first < 0, 0, end), first_key=first)

    # Cuts.

    def _pair_axes(self, name: str, rank: int) -> Axes:
        return {"batch": 0, "key": 1} if rank == 2 else super()._pair_axes(name, rank)

    def _input_axes(self, descs: Given, sizes: Sizes) -> dict[str, Axes]:
        axes = super()._input_axes(descs, sizes)
        has_heads = "head" in axes["key"]
        for name in *self._list("key"), *self._list("value"):
            layout = self.input_layout
            if "block_table" in descs:
                layout = cache.page_layout(layout, descs[name].rank)
            if "block_table" in descs or self._is_listed:
                axes[name] = {"head": layout_axes(layout, "key")["head"]} if has_heads else {}
        for name in descs.keys() & _ANTIQUANT:
            if has_heads and descs[name].size > 2:
                shape = descs[name].origin_shape
                axes[name] = {"head": 2 if shape[1:3] == (1, sizes.key_heads) else 1}
        return axes | {"block_table": {"batch": 0}}

    def _cut_dimensions(self, descs: Given) -> Sequence[Dimension]:
        return ("head",) if self._is_listed else ("batch", "head")

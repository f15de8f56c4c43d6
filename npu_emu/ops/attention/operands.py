"""What each attention operator states, and the names and sizes of its operands."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.layout.blocking import ceil_div
from npu_emu.ops.attention.placement import UNBOUNDED, Placement, Point
from npu_emu.ops.attention.problem import Scoring
from npu_emu.ops.attention.settings import Given, Settings, Spelling
from npu_emu.ops.attention.shapes import (
    Axes,
    Dimension,
    Shape,
    Sizes,
    layout_axes,
    sizes_from,
    split_shape,
)
from npu_emu.ops.core.op import Op
from npu_emu.slicing import Cut
from npu_emu.target.numerics.dtypes import FLOAT64

QKV = ("query", "key", "value")


@dataclass(frozen=True)
class AttentionOperands(Op):
    """An operator that states its attributes as `Settings`, and its inputs by `input_names`.

    Attributes:
        index_inputs: the inputs that hold lengths or indices.
        data_inputs: those that must be present, in the one dtype T.
        placement: where it lies in the whole attention, on the copy that `tile` gives.
    """

    unit = "cube"
    transcendental = True
    names: ClassVar[Spelling]
    index_inputs: ClassVar[tuple[str, ...]]
    data_inputs: ClassVar[tuple[str, ...]] = QKV
    placement: ClassVar[Placement | None] = None

    # What each operator states.

    @property
    def settings(self) -> Settings:
        raise NotImplementedError

    def _scoring(self, descs: Given, dtype: np.dtype) -> Scoring:
        raise NotImplementedError

    def _mask_shapes(self, sizes: Sizes) -> list[Shape]:
        """The shapes of a mask that is read."""
        raise NotImplementedError

    def _with_heads(self, heads: int, key_heads: int) -> Self:
        raise NotImplementedError

    def _output_axes(self, sizes: Sizes) -> list[Axes]:
        return [layout_axes(self.settings.layout, "query")]

    # Sizes.

    def sizes(self, *inputs: TensorDesc | None) -> Sizes:
        """The sizes, given its TensorDescs. In TND, B sequences of the mean lengths."""
        descs = self._named(inputs)
        sizes, count = self._sizes(descs), self._sequence_count(descs)
        if not self.settings.is_packed:
            return sizes
        queries, keys = ceil_div(sizes.queries, count), ceil_div(sizes.keys, count)
        return sizes._replace(batch=count, queries=queries, keys=keys)

    def is_causal(self, *inputs: TensorDesc | None) -> bool:
        """Whether the device skips the blocks above the diagonal, given its TensorDescs."""
        return "atten_mask" in self._named(inputs) and self.settings.visited.high <= 0

    def axis_name(self, cut: Cut) -> str:
        """B for the batch, N for the heads and S for the queries, in every layout."""
        return self.settings.layout[cut.inputs[0][0]].replace("H", "N")

    def row_names(self) -> Sequence[str]:
        """The name of each input in the row that its methods get."""
        return self.input_names

    def _named(self, inputs: Sequence[Any]) -> dict[str, Any]:
        names = self.row_names()
        require(len(inputs) <= len(names), f"it takes {len(names)} inputs, not {len(inputs)}")
        present = ((name, x) for name, x in zip(names, inputs) if x is not None)
        return {name: x for name, x in present if name not in self._ignored_inputs}

    @property
    def _ignored_inputs(self) -> Collection[str]:
        """The inputs that mean nothing under its attributes, and that the device does not read."""
        return ()

    def _sizes(self, descs: Given) -> Sizes:
        """Read the sizes from the operands' shapes, so that packed sequences are one batch."""
        layout, heads, key_heads = self.settings[:3]
        query = split_shape("query", descs["query"].origin_shape, layout, heads)
        key = split_shape("key", descs["key"].origin_shape, layout, key_heads, query[3])
        value = split_shape("value", descs["value"].origin_shape, layout, key[1])
        return sizes_from(query, key, value)

    def _sequence_count(self, descs: Given) -> int:
        is_packed = self.settings.is_packed
        return descs[self.names.query_lengths].size if is_packed else self._sizes(descs).batch

    def _placement(self, descs: Given) -> Placement:
        if self.placement:
            return self.placement
        settings, whole = self.settings, Point(*self._sizes(descs).scores)
        if "atten_mask" not in descs:
            return Placement(Point(), whole, None, False)
        zeroes_rows = settings.zeroes_rows_of(whole.query, whole.key)
        return Placement(Point(), whole, settings.band, zeroes_rows)

    def _dtype(self, descs: Given) -> np.dtype:
        """T. A gradient check raises only some operands to float64, which then leads."""
        is_wide = any(descs[name].dtype == FLOAT64 for name in self.data_inputs)
        return FLOAT64 if is_wide else descs["query"].dtype

    def result_dtype(self, *inputs: TensorDesc | None) -> np.dtype:
        return self._dtype(self._named(inputs))

    # Operands.

    def with_operands(self, /, *inputs: Any, **named: Any) -> tuple[Self, Sequence[Any]]:
        """Lengths may be Python numbers. As on the device, an empty optional input is absent."""
        op, row = super().with_operands(*inputs, **named)
        row = list(row)
        for at, name in enumerate(op.row_names()[: len(row)]):
            if name in self.index_inputs and isinstance(row[at], list | tuple | int):
                with suppress(ValueError, TypeError):  # `as_tensor` takes it, or says why not.
                    row[at] = np.asarray(row[at])
            size = getattr(getattr(row[at], "desc", row[at]), "size", None)
            if size == 0 and not name.startswith(self.data_inputs):
                row[at] = None
        return op, row

    def _indices(self, tensors: Given) -> dict[str, Array]:
        """Lengths and indices in int32, where those that do not fit stay out of range."""
        return {
            name: jnp.clip(tensors[name].data, -1, UNBOUNDED).astype(jnp.int32)
            for name in self.index_inputs
            if name in tensors
        }

    def _pair_inputs(self, descs: Given) -> list[str]:
        """The mask and the bias, if they hold a value for each query and key."""
        settings = self.settings
        is_read = {
            "atten_mask": not settings.compressed_mask,
            self.names.bias: not settings.has_slopes,
        }
        return [name for name in is_read if is_read[name] and name in descs]

    def _pair_axes(self, name: str, rank: int) -> Axes:
        leading: tuple[Dimension, ...] = ("batch", "head")
        dimensions: tuple[Dimension, ...] = (*leading[: rank - 2], "query", "key")
        return {dimension: axis for axis, dimension in enumerate(dimensions)}

"""Operators that take indices as data."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.numerics.dtypes import is_integer
from npu_emu.ops.lanes import normal_axis
from npu_emu.ops.movement import Movement
from npu_emu.slicing import AxisType, Cut


def out_of_range(indices: Array, extent: int) -> Array:
    """Whether any index lies outside -extent .. extent - 1."""
    wide = jnp.asarray(indices, jnp.int32 if indices.dtype.itemsize < 4 else None)
    return jnp.any((wide < -extent) | (wide >= extent))


def in_range(indices: Array, extent: int) -> Array:
    """As int32 in 0 .. extent - 1: negative ones count from the end, and the rest are clamped."""
    require(is_integer(indices.dtype), f"indices are integers, not {indices.dtype}")
    narrow = indices.astype(jnp.int32)
    return jnp.clip(jnp.where(narrow < 0, narrow + extent, narrow), 0, max(extent - 1, 0))


@dataclass(frozen=True)
class GatherV2(Movement):
    """x[..., indices, ...], with the indices on `axis`."""

    axis: int = 0

    def compute(self, x: Array, indices: Array) -> Array:
        axis = normal_axis(self.axis, x.ndim)
        return jnp.take(x, in_range(indices, x.shape[axis]), axis, mode="clip")

    def bad_index(self, x: Tensor, indices: Tensor) -> Array:
        return out_of_range(indices.data, x.desc.origin_shape[self.axis])

    def cuts(self, x: TensorDesc, indices: TensorDesc) -> list[Cut]:
        axis = self.axis % x.rank
        sources = [(0, a) for a in range(x.rank)]
        sources[axis : axis + 1] = [(1, a) for a in range(indices.rank)]
        return [
            Cut(AxisType.ELEMENTWISE, {index: (source,)}, {0: (result,)})
            for result, (index, source) in enumerate(sources)
        ]

"""Operators that take indices as data."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.lanes import normal_axis
from npu_emu.ops.core.op import Op
from npu_emu.ops.tensor.movement import Movement
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics import exact
from npu_emu.target.numerics.dtypes import is_float, is_integer

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


def out_of_range(indices: Array, extent: int) -> Array:
    """Whether any index lies outside -extent .. extent - 1."""
    wide = indices.astype(jnp.int32) if indices.dtype.itemsize < 4 else indices
    return jnp.any((wide < -extent) | (wide >= extent))


def in_range(indices: Array, extent: int) -> Array:
    """The indices as int32, clamped to 0 .. extent - 1. Negative ones count from the end."""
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


def _element_coordinates(shape: Sequence[int], indices: Array, axis: int) -> tuple[Array, ...]:
    """The coordinates of each element of `indices`, with its value as the one on `axis`."""
    axis = normal_axis(axis, len(shape))
    require(
        indices.ndim == len(shape)
        and all(n <= size for a, (n, size) in enumerate(zip(indices.shape, shape)) if a != axis),
        f"indices of shape {indices.shape} do not fit data of shape {tuple(shape)}",
    )
    grid = jnp.indices(indices.shape, np.int32, sparse=True)
    return *grid[:axis], in_range(indices, shape[axis]), *grid[axis + 1 :]


def _tuple_coordinates(shape: Sequence[int], indices: Array, batch: int = 0) -> tuple[Array, ...]:
    """Coordinates on `batch` leading axes, and then those on the last axis of `indices`."""
    require(
        0 <= batch < indices.ndim
        and indices.shape[-1] <= len(shape) - batch
        and all(size in (1, n) or n == 1 for size, n in zip(shape[:batch], indices.shape)),
        f"indices of shape {indices.shape} do not fit data of shape {tuple(shape)}",
    )
    ones = (1,) * (indices.ndim - 1 - batch)
    grid = jnp.indices((*shape[:batch], *ones), np.int32, sparse=True)[:batch]
    return *grid, *map(in_range, jnp.unstack(indices, axis=-1), shape[batch:])


def _bad_tuple(indices: Array, shape: Sequence[int]) -> Array:
    faults = map(out_of_range, jnp.unstack(indices, axis=-1), shape)
    return functools.reduce(jnp.logical_or, faults, jnp.asarray(False))


def _scatter(x: Array, places: tuple[Array, ...], updates: Array, reduction: Reduction) -> Array:
    updates = updates.astype(x.dtype)
    if reduction == "mean":
        return _scatter_mean(x, places, updates)
    if reduction == "mul":
        return _scatter_product(x, places, updates)
    return getattr(x.at[places], "set" if reduction == "none" else reduction)(updates)


def _scatter_mean(x: Array, places: tuple[Array, ...], updates: Array) -> Array:
    """The mean of each element of x and its updates. That of integers is rounded down."""
    wide = x if x.dtype.itemsize >= 4 else x.astype(np.int32)
    updates, counts = updates.astype(wide.dtype), jnp.ones_like(wide).at[places].add(1)
    if is_float(x.dtype):
        return exact.divide(wide.at[places].add(updates), counts)
    # Quotients and remainders are summed apart, since the plain sum could wrap.
    own, added = jnp.divmod(wide, counts), jnp.divmod(updates, counts[places])
    quotients, remainders = (a.at[places].add(b) for a, b in zip(own, added))
    return (quotients + remainders // counts).astype(x.dtype)


@jax.custom_jvp
def _scatter_product(x: Array, places: tuple[Array, ...], updates: Array) -> Array:
    """A scatter-multiply with a gradient for repeated indices, which JAX's own lacks."""
    return x.at[places].multiply(updates)


@_scatter_product.defjvp
def _scatter_product_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, places, updates), (dx, _, d_updates) = primals, tangents
    ones, is_zero = jnp.ones_like(x), (updates == 0).astype(x.dtype)
    other_zeros = jnp.zeros_like(x).at[places].add(is_zero)[places] - is_zero
    nonzero = updates + is_zero
    cofactors = jnp.where(other_zeros != 0, 0, x.at[places].multiply(nonzero)[places] / nonzero)
    tangent = (dx * ones.at[places].multiply(updates)).at[places].add(cofactors * d_updates)
    return _scatter_product(x, places, updates), tangent


@dataclass(frozen=True)
class GatherElements(Movement):
    """y[i, j, k] = x[i, indices[i, j, k], k], here for `dim` 1."""

    dim: int = 0

    def compute(self, x: Array, indices: Array) -> Array:
        return x[_element_coordinates(x.shape, indices, self.dim)]

    def bad_index(self, x: Tensor, indices: Tensor) -> Array:
        return out_of_range(indices.data, x.desc.origin_shape[self.dim])

    def cuts(self, x: TensorDesc, indices: TensorDesc) -> list[Cut]:
        axis = self.dim % x.rank
        shared = _shared_axes(x, indices, axis)
        return [*free_cuts(shared, inputs=(0, 1)), *free_cuts([axis], inputs=(1,))]


@dataclass(frozen=True)
class GatherNd(Movement):
    """y[b..., i...] = x[b..., *indices[b..., i..., :]], with `batch_dims` axes b."""

    batch_dims: int = 0

    def compute(self, x: Array, indices: Array) -> Array:
        places = _tuple_coordinates(x.shape, indices, self.batch_dims)
        return x[places] if places else jnp.broadcast_to(x, indices.shape[:-1] + x.shape)

    def bad_index(self, x: Tensor, indices: Tensor) -> Array:
        return _bad_tuple(indices.data, x.desc.origin_shape[self.batch_dims :])

    def cuts(self, x: TensorDesc, indices: TensorDesc) -> list[Cut]:
        return free_cuts(range(self.batch_dims, indices.rank - 1), inputs=(1,))


@dataclass(frozen=True)
class ScatterElements(Op):
    """x, with `updates` written or combined at the places that GatherElements reads."""

    axis: int = 0
    reduction: Reduction = "none"

    def compute(self, x: Array, indices: Array, updates: Array) -> Array:
        require(updates.shape == indices.shape, "updates and indices must have one shape")
        places = _element_coordinates(x.shape, indices, self.axis)
        return _scatter(x, places, updates, self.reduction)

    def bad_index(self, x: Tensor, indices: Tensor, updates: Tensor) -> Array:
        return out_of_range(indices.data, x.desc.origin_shape[self.axis])

    def cuts(self, x: TensorDesc, indices: TensorDesc, updates: TensorDesc) -> list[Cut]:
        return free_cuts(_shared_axes(x, indices, self.axis % x.rank), inputs=(0, 1, 2))


@dataclass(frozen=True)
class ScatterNdUpdate(Op):
    """x, with `updates` written or combined at the places that GatherNd reads."""

    reduction: Reduction = "none"

    def compute(self, x: Array, indices: Array, updates: Array) -> Array:
        places = _tuple_coordinates(x.shape, indices)
        shape = indices.shape[:-1] + x.shape[len(places) :]
        require(updates.shape == shape, f"updates must have shape {shape}, not {updates.shape}")
        return _scatter(x, places, updates, self.reduction)

    def bad_index(self, x: Tensor, indices: Tensor, updates: Tensor) -> Array:
        return _bad_tuple(indices.data, x.desc.origin_shape)

    def cuts(self, x: TensorDesc, indices: TensorDesc, updates: TensorDesc) -> list[Cut]:
        return [
            Cut(AxisType.ELEMENTWISE, {0: (a,), 2: (a + updates.rank - x.rank,)}, {0: (a,)})
            for a in range(indices.origin_shape[-1], x.rank)
        ]


def _shared_axes(x: TensorDesc, indices: TensorDesc, axis: int) -> list[int]:
    extents = enumerate(zip(x.origin_shape, indices.origin_shape))
    return [other for other, (size, count) in extents if other != axis and size == count]

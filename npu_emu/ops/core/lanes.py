"""Reductions and other per-axis operations on device data whose axes are split into blocks."""

from collections.abc import Callable, Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.blocking import ceil_div
from npu_emu.layout.padding import fill_padding
from npu_emu.target.numerics.dtypes import held_as, is_float


def addressable(desc: TensorDesc) -> TensorDesc:
    """`desc` if each origin axis has device axes of its own, as in NC1HWC0 or NZ; otherwise ND."""
    return desc if all(desc.blocking.axes) else desc.plain()


def normal_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def normal_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return tuple(sorted({normal_axis(axis, rank) for axis in axes}))


def with_extents(desc: TensorDesc, extents: dict[int, int]) -> TensorDesc:
    shape = [extents.get(axis, size) for axis, size in enumerate(desc.origin_shape)]
    return desc.replace(origin_shape=shape)


def lowest(dtype: np.dtype) -> ArrayLike:
    """The identity element of a maximum in `dtype`."""
    if dtype == np.bool_:
        return False
    return -np.inf if is_float(dtype) else np.array(jnp.iinfo(dtype).min, dtype)


def highest(dtype: np.dtype) -> ArrayLike:
    """The identity element of a minimum in `dtype`."""
    if dtype == np.bool_:
        return True
    return np.inf if is_float(dtype) else np.array(jnp.iinfo(dtype).max, dtype)


def promoted(*arrays: Array) -> list[Array]:
    """Cast widened arrays to their common dtype. A float wins over any integer, as in JAX."""
    floats = [x.dtype for x in arrays if is_float(x.dtype)]
    common = held_as(np.result_type(*(floats or [x.dtype for x in arrays])))
    return [x.astype(common) for x in arrays]


def device_axes_of(desc: TensorDesc, axes: Iterable[int]) -> tuple[int, ...]:
    return tuple(device for axis in axes for device in desc.blocking.axes[axis])


def masked(data: Array, desc: TensorDesc, value: ArrayLike) -> Array:
    """Device data of `desc`, in any dtype, with `value` in the padding."""
    return fill_padding(Tensor.like(desc, data), value).data


def reduced_tensor(data: Array, desc: TensorDesc, axes: Sequence[int], keep_dims: bool) -> Tensor:
    """The Tensor for `data`, which is device data of `desc` reduced on `axes` with keepdims."""
    kept = with_extents(desc, dict.fromkeys(axes, 1))
    data = jnp.pad(data, [(0, full - size) for full, size in zip(kept.shape, data.shape)])
    if keep_dims:
        return Tensor.like(kept, data)
    squeezed = kept.blocking.unpack(data).squeeze(tuple(axes))
    return Tensor(squeezed, TensorDesc(squeezed.shape, squeezed.dtype))


def along_axis(function: Callable[..., Array], axis: int, *inputs: Tensor) -> Tensor:
    """`function(*arrays, axis=...)` on tensors of one layout, where it may resize that axis.

    A blocked axis is made contiguous for the call; all others stay as they are on the device.
    """
    desc = inputs[0].desc
    outer, *inner = desc.blocking.axes[axis]
    if not inner:
        result = function(*(tensor.data for tensor in inputs), axis=outer)
        return Tensor.like(with_extents(desc, {axis: result.shape[outer]}), result)
    [lane_axis], lanes = inner, desc.shape[inner[0]]
    at = lane_axis - 1

    def contiguous(tensor: Tensor) -> Array:
        x = jnp.moveaxis(tensor.data, outer, at)
        x = x.reshape(*x.shape[:at], x.shape[at] * lanes, *x.shape[at + 2 :])
        return lax.slice_in_dim(x, 0, tensor.desc.origin_shape[axis], axis=at)

    y = function(*map(contiguous, inputs), axis=at)
    size, blocks = y.shape[at], ceil_div(y.shape[at], lanes)
    y = jnp.pad(y, [(0, blocks * lanes - size if a == at else 0) for a in range(y.ndim)])
    y = y.reshape(*y.shape[:at], blocks, lanes, *y.shape[at + 1 :])
    return Tensor.like(with_extents(desc, {axis: size}), jnp.moveaxis(y, at, outer))

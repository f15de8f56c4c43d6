"""The base class, statistics and affine step that the normalisation operators share."""

import math
from collections.abc import Collection, Sequence

import chex
import jax.numpy as jnp
from jax import Array

from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.broadcasting import spread
from npu_emu.ops.core.lanes import (
    addressable,
    device_axes_of,
    masked,
    promoted,
)
from npu_emu.ops.core.op import Op, ResultDtype
from npu_emu.ops.core.operands import Descs
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics.dtypes import is_float


class Norm(Op):
    """The abstract base of norms, which read x in its own layout and their weights as ND."""

    def layouts(self, x: TensorDesc, *weights: TensorDesc) -> Descs:
        return addressable(x), *(weight.plain() for weight in weights)


def channel_axis(x: TensorDesc) -> int:
    """The origin axis called C, or axis 1 of an ND tensor, as in ONNX."""
    names = x.blocking.names
    return names.index("C") if "C" in names else min(1, x.rank - 1)


def per_channel(values: Array, x: TensorDesc) -> Array:
    """`values` (C,), laid out to broadcast against the device data of `x`."""
    axis = channel_axis(x)
    channels = x.origin_shape[axis]
    require(values.shape == (channels,), f"{channels} channels do not fit a weight {values.shape}")
    return spread(values.reshape(channels, *[1] * (x.rank - axis - 1)), x)


def spatial_axes(x: TensorDesc) -> list[int]:
    """The origin axes other than the batch and the channels."""
    require(x.rank >= 2, f"it takes a batch of channels, not shape {x.origin_shape}")
    return [axis for axis in range(1, x.rank) if axis != channel_axis(x)]


def channel_cut(x: TensorDesc, weights: int, statistics: int = 0) -> Cut:
    """The cut on C of x and y, and of the per-channel inputs and outputs that follow them."""

    def related(vectors: int) -> dict[int, tuple[int]]:
        return {0: (channel_axis(x),)} | dict.fromkeys(range(1, 1 + vectors), (0,))

    return Cut(AxisType.ELEMENTWISE, related(weights), related(statistics))


def moments(data: Array, x: TensorDesc, axes: Collection[int]) -> tuple[Array, Array, Array]:
    """The mean, the centred data and the variance over origin `axes`, in device order."""
    on_device, count = device_axes_of(x, axes), math.prod(x.origin_shape[axis] for axis in axes)
    chex.assert_shape(data, x.shape)
    mean = data.sum(on_device, keepdims=True) / count
    centred = masked(data - mean, x, 0)
    return mean, centred, jnp.square(centred).sum(on_device, keepdims=True) / count


def scale_and_shift(x: Array, scale: Array, shift: Array | None = None) -> Array:
    """x * scale + shift, where the weights may have another dtype than x."""
    y = jnp.multiply(*promoted(x, scale))
    return y if shift is None else jnp.add(*promoted(y, shift))


def first_float_dtype(inputs: Sequence[TensorDesc]) -> ResultDtype:
    return next((desc.dtype for desc in inputs if is_float(desc.dtype)), None)


def dtype_following(operand: TensorDesc, otherwise: ResultDtype) -> ResultDtype:
    """The dtype of an output that belongs to `operand`, such as its gradient or its update."""
    return operand.dtype if is_float(operand.dtype) else otherwise

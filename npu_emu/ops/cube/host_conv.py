"""Convolution on channels-last arrays, by whichever XLA operation is fastest for the shape."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu._base.jax_internals import materialised
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.images import Window, extent, spatial_letters, spatial_shape
from npu_emu.ops.cube.operands import host_matmul

_MOST_UNROLLED_TAPS = 49
_MOST_UNROLLED_PRODUCTS = 36
_LARGE_FILTER = 2**17


def filter_taps(data: Array, desc: TensorDesc) -> Array:
    """FRACTAL_Z or FRACTAL_Z_3D data as ([D,] H, W, C, N): one matrix for each window position."""
    shape = (*spatial_shape(desc), extent(desc, "C"), extent(desc, "N"))
    if desc.groups > 1 and shape[-2] == 1:
        # XLA would redo the moves of a depthwise filter for each pixel, but not a gather.
        places = np.arange(data.size, dtype=np.int32).reshape(data.shape)
        wanted = _arranged(places, desc, f"{spatial_letters(desc)}CN").reshape(shape)
        return data.reshape(-1).at[wanted].get(unique_indices=True, mode="promise_in_bounds")
    # XLA folds the transpose of a matrix into a product, where weights are not prepared.
    rows = _arranged(data, desc, f"N{spatial_letters(desc)}C")
    return rows.reshape(shape[-1], math.prod(shape[:-1])).T.reshape(shape)


def _arranged(data: Any, desc: TensorDesc, letters: str) -> Any:
    names = desc.blocking.names
    return desc.blocking.unpack(data).transpose([names.index(n) for n in letters if n in names])


def convolve(
    x: Array, taps: Array, window: Window, groups: int, precision: lax.PrecisionLike
) -> Array:
    """x (N, *spatial, C) and taps (*kernel, C / groups, O) give (N, *outputs, O)."""
    chex.assert_shape(taps, (*window.kernel, x.shape[-1] // groups, None))
    outputs = window.output_shape(x.shape[1:-1])
    shape = (x.shape[0], *outputs, taps.shape[-1])
    if 0 in (*shape, *x.shape):
        return jnp.zeros(shape, x.dtype)
    axes = range(1, x.ndim - 1)
    positions = math.prod(window.kernel)
    if groups > 1 and taps.shape[-2] == 1 and positions <= _MOST_UNROLLED_TAPS:
        return _depthwise(x, taps, window)
    if positions == 1:
        [(_, pixels)] = window.taps(window.pad(x, axes), axes)
        return _pointwise(pixels, taps, groups, precision).reshape(shape)
    if groups == 1 and window.kernel == window.strides == window.reach:
        patches = _side_by_side(window.fitted(x.shape[1:-1], outputs).pad(x, axes), window.kernel)
        return _pointwise(patches, taps.reshape(-1, shape[-1]), 1, precision).reshape(shape)
    if groups == 1 and positions * x.shape[-1] <= _MOST_UNROLLED_PRODUCTS:
        return _by_planes(x, taps, window)
    has_few_pixels = 2 * math.prod(shape[:-1]) <= shape[-1]
    has_large_filter = taps.size >= _LARGE_FILTER
    if groups == 1 and positions <= _MOST_UNROLLED_TAPS and has_few_pixels and has_large_filter:
        # With so few pixels, img2col moves less than it takes to rearrange the filter.
        patches = jnp.concatenate([seen for _, seen in window.taps(window.pad(x, axes), axes)], -1)
        return _pointwise(patches, taps.reshape(-1, shape[-1]), 1, precision).reshape(shape)
    spatial = "DHW"[-len(axes) :]
    return lax.conv_general_dilated(
        x,
        taps,
        window.strides,
        window.pads,
        rhs_dilation=window.dilations,
        dimension_numbers=(f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"),
        feature_group_count=groups,
        precision=precision,
    )


def _side_by_side(x: Array, kernel: Sequence[int]) -> Array:
    """(N, *outputs, *kernel, C) for windows that tile `x`, each pixel in one of them."""
    split = [part for size, k in zip(x.shape[1:-1], kernel) for part in (size // k, k)]
    blocks, last = x.reshape(x.shape[0], *split, x.shape[-1]), len(split) + 1
    return blocks.transpose(0, *range(1, last, 2), *range(2, last, 2), last)


def _pointwise(pixels: Array, taps: Array, groups: int, precision: lax.PrecisionLike) -> Array:
    inputs, outputs = taps.shape[-2:]
    if groups == 1:
        rows, matrix = pixels.reshape(-1, inputs), taps.reshape(inputs, outputs)
        return host_matmul(rows, matrix, precision)
    matrices = taps.reshape(inputs, groups, outputs // groups).swapaxes(0, 1)
    rows = pixels.reshape(-1, groups, inputs).swapaxes(0, 1)
    return host_matmul(rows, matrices, precision).swapaxes(0, 1)


def _depthwise(x: Array, taps: Array, window: Window) -> Array:
    """Convolve depthwise by shifted multiplies, which beat XLA's grouped convolution on a CPU."""
    axes = range(1, x.ndim - 1)
    multiplier = taps.shape[-1] // x.shape[-1]
    repeated = jnp.repeat(x, multiplier, axis=-1) if multiplier > 1 else x
    # Otherwise XLA recomputes the producer once for each tap.
    padded = materialised(window.pad(repeated, axes))
    return _weighted_sum([seen for _, seen in window.taps(padded, axes)], taps)


def _by_planes(x: Array, taps: Array, window: Window) -> Array:
    """For an image's few channels, which the host's convolution gathers one value at a time."""
    axes = range(2, x.ndim)
    padded = materialised(window.pad(jnp.moveaxis(x, -1, 1), axes))
    planes = [
        lax.index_in_dim(seen, channel, axis=1, keepdims=False)[..., None]
        for _, seen in window.taps(padded, axes)
        for channel in range(x.shape[-1])
    ]
    return materialised(_weighted_sum(planes, taps))


def _weighted_sum(terms: Sequence[Array], taps: Array) -> Array:
    """Each term (N, *outputs, O or 1) times its row of `taps` (..., O), added up in order."""
    rows = taps.reshape(len(terms), *[1] * (terms[0].ndim - 2), taps.shape[-1])
    products = map(lax.mul, terms, lax.split(rows, [1] * len(terms)))
    return functools.reduce(lax.add, products)

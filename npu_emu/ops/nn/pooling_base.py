"""The attributes, tiling and window reductions that the pooling operators share."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from npu_emu._base.jax_internals import materialised
from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.images import (
    Window,
    as_image,
    axis_of,
    channels_last,
    from_channels_last,
    per_spatial_axis,
    pixel_axes,
    resized,
    spatial_letters,
    window_cuts,
)
from npu_emu.ops.core.lanes import (
    lowest,
)
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.slicing import AxisType, Cut
from npu_emu.slicing.cuts import Range
from npu_emu.target.numerics import Numerics

_MOST_UNROLLED_TAPS = 64

Geometry = tuple[Sequence[int], Sequence[int], Sequence[int], bool, str, Sequence[int] | None]
Combine = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Pooling(Op):
    """The abstract base of the pooling operators and their gradients.

    x (N, C, H, W) gives (N, C, Ho, Wo); with `data_format` NCDHW or NDHWC it has a depth.
    `ksize`, `strides` and `dilations` have one entry for each axis of `data_format`, and `pads`
    is ([front, back,] top, bottom, left, right). `ceil_mode` adds a last window that overhangs
    the pads, if it starts inside the input.
    """

    ksize: Sequence[int]
    strides: Sequence[int]
    pads: Sequence[int] = (0, 0, 0, 0)
    ceil_mode: bool = False
    data_format: str = "NCHW"
    dilations: Sequence[int] | None = None

    def validate(self) -> None:
        self.window()

    @property
    def geometry(self) -> Geometry:
        """The attributes that every pooling has, in the order of its constructor."""
        return self.ksize, self.strides, self.pads, self.ceil_mode, self.data_format, self.dilations

    def window(self) -> Window:
        kernel = per_spatial_axis("ksize", self.ksize, self.data_format)
        dilations = self.dilations or (1,) * len(self.ksize)
        return Window.of(kernel, self.strides, dilations, self.pads, self.data_format)

    def output_shape(self, sizes: Sequence[int]) -> tuple[int, ...]:
        window = self.window()
        counts = window.output_shape(sizes)
        if not self.ceil_mode:
            return counts
        return tuple(
            n + ((n - 1) * stride + reach < size + sum(pad) and n * stride < size + pad[0])
            for n, size, stride, reach, pad in zip(
                counts, sizes, window.strides, window.reach, window.pads
            )
        )

    def layouts(self, x: TensorDesc) -> Descs:
        return (as_image(x, self.data_format),)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return [*free_cuts([axis_of(x, "N"), axis_of(x, "C")]), *window_cuts(x)]

    def tile(self, cut: Cut, span: Range, inputs: tuple[TensorDesc, ...]) -> TileOp:
        if cut.type is not AxisType.SLIDINGWINDOW:
            return super().tile(cut, span, inputs)
        rows, window = self.window().tile(inputs[0], cut.inputs[0][0], span)
        # What ceil_mode adds must stay an overhang, because it never counts in an average.
        return TileOp(replace(self, pads=tuple(map(min, window.flat_pads, self.pads))), {0: rows})

    def window_maxima(self, x: Tensor, *, blocked: bool) -> Tensor:
        """The maximum of each window of the widened `x`. The first of equal values wins."""

        def larger(best: Array, seen: Array) -> Array:
            return jnp.where((seen > best) | jnp.isnan(seen), seen, best)

        return self._reduce_windows(x, lowest(x.data.dtype), larger, lax.max, blocked)

    def window_sums(self, x: Tensor, *, blocked: bool) -> Tensor:
        return self._reduce_windows(x, 0, jnp.add, lax.add, blocked)

    def _reduce_windows(
        self, x: Tensor, neutral: ArrayLike, combine: Combine, primitive: Combine, blocked: bool
    ) -> Tensor:
        """Reduce on the device data if `blocked`, and otherwise on a channels-last view."""
        if not blocked:
            pixels = channels_last(x.data, x.desc)
            axes = tuple(range(1, pixels.ndim - 1))
            return from_channels_last(self._fold(pixels, axes, neutral, combine, primitive), x.desc)
        axes = pixel_axes(x.desc)
        data = self._fold(x.data, axes, neutral, combine, primitive)
        extents = dict(zip(spatial_letters(x.desc), (data.shape[axis] for axis in axes)))
        return Tensor.like(resized(x.desc, **extents), data)

    def _fold(
        self,
        data: Array,
        axes: tuple[int, ...],
        neutral: ArrayLike,
        combine: Combine,
        primitive: Combine,
    ) -> Array:
        """Fold each window on `axes` with `combine`, or with the lax `primitive` if it is large."""

        def on_axes(values: Sequence[int], others: Sequence[int]) -> tuple[int, ...]:
            by_axis = dict(zip(axes, values, strict=True))
            return tuple(by_axis.get(axis, other) for axis, other in enumerate(others))

        sizes = [data.shape[axis] for axis in axes]
        outputs = self.output_shape(sizes)
        shape = on_axes(outputs, data.shape)
        if 0 in shape:
            return jnp.zeros(shape, data.dtype)
        window = self.window().fitted(sizes, outputs)
        # Otherwise XLA recomputes the producer once for each tap.
        padded = materialised(window.pad(data, axes, neutral))
        if primitive is lax.add and padded.shape == on_axes(window.kernel, data.shape):
            # One window. Its backward is a broadcast, where taps would give a padded copy each.
            pooled = padded.sum(axes, keepdims=True)
        elif math.prod(window.kernel) <= _MOST_UNROLLED_TAPS:
            pooled = functools.reduce(combine, (seen for _, seen in window.taps(padded, axes)))
        else:
            kernel, strides, dilations = (
                on_axes(values, (1,) * data.ndim)
                for values in (window.kernel, window.strides, window.dilations)
            )
            start = np.asarray(neutral, data.dtype)
            pooled = lax.reduce_window(
                padded, start, primitive, kernel, strides, "VALID", None, dilations
            )
        chex.assert_shape(pooled, shape)
        return pooled


def widened(x: Tensor, numerics: Numerics) -> Tensor:
    return Tensor.like(x.desc, numerics.widen(x.data))


def pull_back(pool: Callable[[Tensor], Tensor], x: Tensor, dy: Tensor) -> Tensor:
    """The vector-Jacobian product of `pool` at `x` with the widened cotangent `dy`."""
    y, transpose = jax.vjp(pool, x)
    require(
        y.desc.origin_shape == dy.desc.origin_shape,
        f"the gradient has shape {dy.desc.origin_shape}, but pooling gives {y.desc.origin_shape}",
    )
    return transpose(Tensor(dy.data, y.desc))[0]

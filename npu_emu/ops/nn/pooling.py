"""Max, average and Lp pooling on NC1HWC0 and NDC1HWC0, and their gradients.

Each `kernel` slides over a channels-last view, which is faster between convolutions, because XLA
cancels its transposes against theirs. Each `blocked_kernel` slides over the device data itself.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.broadcasting import spread
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.cuttable import TileOp
from npu_emu.ops.core.forms import WithForms, by_steps
from npu_emu.ops.core.images import (
    as_image,
    axis_of,
    pixel_axes,
    spatial_shape,
)
from npu_emu.ops.core.mixins import WithBlockedTwin
from npu_emu.ops.core.op import Backward
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.core.vector_unit import VectorUnit
from npu_emu.ops.nn.operands import laid_out_as, require_one_shape
from npu_emu.ops.nn.pooling_base import Pooling, pull_back, widened
from npu_emu.ops.steps.sums import AVG_POOL, Windows
from npu_emu.ops.tensor.reduction import root
from npu_emu.slicing import Cut
from npu_emu.slicing.cuts import Range
from npu_emu.target.kernel_steps import FORMULA
from npu_emu.target.numerics import Numerics, exact
from npu_emu.target.numerics.dtypes import held_as


class MaxPoolV3(Pooling, WithBlockedTwin):
    """Take the largest value in each window of x (N, C, H, W), which gives y (N, C, Ho, Wo).

    Ho and Wo are as for AvgPoolV2. Of equal values, the first takes the gradient.
    """

    exact = True

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        return self.window_maxima(widened(x, numerics), blocked=False)

    def blocked_kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        """Compute the same values as `kernel` on the device data as it lies."""
        return self.window_maxima(widened(x, numerics), blocked=True)

    def backward(self, x: TensorDesc) -> list[Backward]:
        return [Backward(MaxPoolV3Grad(*self.geometry), ("x0", "y0", "dy0"), (0,))]


class MaxPoolV3Grad(Pooling, WithBlockedTwin):
    """Compute the gradient of MaxPoolV3.

    orig_input, orig_output and grad give the gradient of MaxPoolV3's input.

    The first of equal maxima in a window takes it all. Only the shape of orig_output is read.
    """

    main_input = 2
    no_gradient = (0, 1)
    linear = True

    def layouts(self, orig_input: TensorDesc, orig_output: TensorDesc, grad: TensorDesc) -> Descs:
        require_one_shape(orig_output=orig_output, grad=grad)
        return laid_out_as(as_image(grad, self.data_format), orig_input, orig_output, grad)

    def kernel(
        self, orig_input: Tensor, orig_output: Tensor, grad: Tensor, *, numerics: Numerics
    ) -> Tensor:
        return self._gradient(orig_input, grad, numerics, blocked=False)

    def blocked_kernel(
        self, orig_input: Tensor, orig_output: Tensor, grad: Tensor, *, numerics: Numerics
    ) -> Tensor:
        """Compute the same values as `kernel` on the device data as it lies."""
        return self._gradient(orig_input, grad, numerics, blocked=True)

    def _gradient(self, x: Tensor, grad: Tensor, numerics: Numerics, *, blocked: bool) -> Tensor:
        dy = widened(grad, numerics)
        data = lax.stop_gradient(numerics.widen(x.data)).astype(dy.data.dtype)
        pool = functools.partial(self.window_maxima, blocked=blocked)
        return pull_back(pool, Tensor.like(x.desc, data), dy)

    def cuts(self, orig_input: TensorDesc, *_: TensorDesc) -> list[Cut]:
        return free_cuts([axis_of(orig_input, letter) for letter in "NC"], inputs=range(3))


@dataclass(frozen=True)
class MaxPoolWithArgmaxV2(Pooling, WithBlockedTwin):
    """MaxPoolV3, and the int64 position of each winner in x, flattened as (N, C, *pixels).

    With `column_major`, the first spatial axis runs fastest among the pixels.
    """

    column_major: bool = False

    exact = True

    def kernel(self, x: Tensor, *, numerics: Numerics) -> list[Tensor]:
        return self._pool(widened(x, numerics), blocked=False)

    def blocked_kernel(self, x: Tensor, *, numerics: Numerics) -> list[Tensor]:
        """Compute the same values as `kernel` on the device data as it lies."""
        return self._pool(widened(x, numerics), blocked=True)

    def _pool(self, x: Tensor, *, blocked: bool) -> list[Tensor]:
        y, data = self.window_maxima(x, blocked=blocked), x.data
        sizes, axes, int64 = spatial_shape(x.desc), pixel_axes(x.desc), held_as(np.int64)
        numbers = jnp.arange(math.prod(sizes), dtype=int64)
        numbers = numbers.reshape(sizes, order="F" if self.column_major else "C")
        numbers = jnp.expand_dims(numbers, [a for a in range(data.ndim) if a not in axes])
        window = self.window().fitted(sizes, spatial_shape(y.desc))
        padded = window.pad(data, axes), window.pad(numbers, axes, -1)
        taps = (window.taps(z, axes) for z in padded)
        found = jnp.full(y.data.shape, -1, int64)
        if y.desc.size:
            for (_, seen), (_, number) in zip(*taps):
                wins = (seen == y.data) | jnp.isnan(seen)
                found = jnp.where((found < 0) & wins, number, found)
        shape = [n if a in "NC" else 1 for a, n in zip(x.desc.blocking.names, x.desc.origin_shape)]
        planes = jnp.arange(math.prod(shape), dtype=int64).reshape(shape) * math.prod(sizes)
        return [y, Tensor.like(y.desc, found + spread(planes, y.desc))]

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return []


@dataclass(frozen=True)
class _Averaging(Pooling, WithBlockedTwin):
    """The attributes and the formula that AvgPoolV2 shares with its gradient."""

    exclusive: bool = True

    linear = True

    def window_means(self, x: Tensor, *, blocked: bool) -> Tensor:
        sums = self.window_sums(x, blocked=blocked)
        return Tensor.like(sums.desc, exact.divide(sums.data, self.counts(x, sums.data.dtype)))

    def counts(self, x: Tensor, dtype: np.dtype) -> np.ndarray:
        """What each window's sum is divided by. It broadcasts against the result's device data."""
        window, sizes, counts = self.window(), spatial_shape(x.desc), np.ones((), np.int32)
        for at, (axis, outputs) in enumerate(zip(pixel_axes(x.desc), self.output_shape(sizes))):
            low, high = window.pads[at]
            starts = np.arange(outputs)[:, None] * window.strides[at] - low
            seen = starts + np.arange(window.kernel[at]) * window.dilations[at]
            first, end = (0, sizes[at]) if self.exclusive else (-low, sizes[at] + high)
            counted = ((seen >= first) & (seen < end)).sum(1)
            counts = counts * counted.reshape(
                [outputs if a == axis else 1 for a in range(x.data.ndim)]
            )
        return np.maximum(counts, 1).astype(dtype)


@dataclass(frozen=True)
class AvgPoolV2(_Averaging, WithForms):
    """Take the mean of each window of x (N, C, H, W), which gives y (N, C, Ho, Wo).

    With `exclusive`, pads are not counted. On each axis, for a window of k taps:

        Ho = floor((H + pad_before + pad_after - dilation * (k - 1) - 1) / stride) + 1

    `ceil_mode` rounds up instead.
    """

    forms, form_follows_shape = AVG_POOL, True

    def fp16_form(self, inputs: Descs, numerics: Numerics) -> str:
        [x], window = inputs, self.window()
        if not x or len(window.kernel) > 2:  # A volume has another operator on the device.
            return FORMULA
        is_whole = window.kernel == spatial_shape(x) and not any(window.flat_pads)
        return self.listed_form(numerics, "whole_image_pool" if is_whole else None)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        return self._pool(x, numerics, blocked=False)

    def blocked_kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        """Compute the same values as `kernel` on the device data as it lies."""
        return self._pool(x, numerics, blocked=True)

    def _pool(self, x: Tensor, numerics: Numerics, *, blocked: bool) -> Tensor:
        steps, x = self.steps((x.desc,), numerics), widened(x, numerics)
        sums = self.window_sums(x, blocked=blocked)
        counts = self.counts(x, sums.data.dtype)
        y = exact.divide(sums.data, counts)
        if steps and y.size:
            windows = Windows(counts, self.exclusive, functools.partial(self._fp16_sums, x.desc))
            y = by_steps(y, functools.partial(steps, windows), x.data, sums.data)
        return Tensor.like(sums.desc, y)

    def _fp16_sums(self, x: TensorDesc, unit: VectorUnit, data: Array) -> Array:
        sizes, axes = spatial_shape(x), pixel_axes(x)
        outputs = self.output_shape(sizes)
        window = self.window().fitted(sizes, outputs)
        seen = window.pad(data, axes)
        for at, axis in reversed(list(enumerate(axes))):
            starts = np.arange(outputs[at])[:, None] * window.strides[at]
            taps = starts + np.arange(window.kernel[at]) * window.dilations[at]
            seen = jnp.take(seen, taps.astype(np.int32), axis, mode="clip")
        within = tuple(axis + at + 1 for at, axis in enumerate(axes))
        return unit.tree_sum(seen, within).squeeze(within)

    def backward(self, x: TensorDesc) -> list[Backward]:
        op = AvgPoolV2Grad(
            *self.geometry, exclusive=self.exclusive, orig_input_shape=x.origin_shape
        )
        return [Backward(op, ("dy0",), (0,))]


@dataclass(frozen=True)
class AvgPoolV2Grad(_Averaging):
    """Compute the gradient of AvgPoolV2's input, whose shape is `orig_input_shape`.

    Each element of input_grad (N, C, Ho, Wo) is divided as its window's sum was, and is added to
    every element of that window.
    """

    orig_input_shape: Sequence[int] = field(kw_only=True)

    def kernel(self, input_grad: Tensor, *, numerics: Numerics) -> Tensor:
        return self._gradient(widened(input_grad, numerics), blocked=False)

    def blocked_kernel(self, input_grad: Tensor, *, numerics: Numerics) -> Tensor:
        """Compute the same values as `kernel` on the device data as it lies."""
        return self._gradient(widened(input_grad, numerics), blocked=True)

    def _gradient(self, dy: Tensor, *, blocked: bool) -> Tensor:
        x = dy.desc.replace(origin_shape=self.orig_input_shape)
        zeros = Tensor.like(x, jnp.zeros(x.shape, dy.data.dtype))
        return pull_back(functools.partial(self.window_means, blocked=blocked), zeros, dy)

    def cuts(self, input_grad: TensorDesc) -> list[Cut]:
        return free_cuts(axis_of(input_grad, letter) for letter in "NC")

    def tile(self, cut: Cut, span: Range, inputs: Descs) -> TileOp:
        shape = list(self.orig_input_shape)
        shape[cut.outputs[0][0]] = span[1] - span[0] + 1
        return TileOp(replace(self, orig_input_shape=shape), {0: span})


@dataclass(frozen=True)
class LpPool(Pooling, WithBlockedTwin):
    """(sum |x|^p)^(1/p) over each window."""

    p: int = 2

    def validate(self) -> None:
        super().validate()
        require(self.p > 0, f"p must be positive, not {self.p}")

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        return self._pool(widened(x, numerics), blocked=False)

    def blocked_kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        """Compute the same values as `kernel` on the device data as it lies."""
        return self._pool(widened(x, numerics), blocked=True)

    def _pool(self, x: Tensor, *, blocked: bool) -> Tensor:
        sums = self.window_sums(Tensor.like(x.desc, jnp.abs(x.data) ** self.p), blocked=blocked)
        return Tensor.like(sums.desc, root(sums.data, self.p))

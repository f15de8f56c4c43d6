"""Layer normalisation, its gradient, and RMS normalisation, on device layouts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Format, Tensor, TensorDesc
from npu_emu.ops.core.broadcasting import spread
from npu_emu.ops.core.cuts import broadcast_cuts, normalising_cuts
from npu_emu.ops.core.forms import WithForms, by_steps
from npu_emu.ops.core.lanes import (
    addressable,
    device_axes_of,
    masked,
    normal_axis,
    promoted,
    reduced_tensor,
)
from npu_emu.ops.core.online import Statistics, added
from npu_emu.ops.core.op import Backward, Op, ResultDtype
from npu_emu.ops.core.operands import Descs, descs_of
from npu_emu.ops.nn.norm_base import (
    Norm,
    dtype_following,
    first_float_dtype,
    moments,
    scale_and_shift,
)
from npu_emu.ops.nn.operands import laid_out_as, require_one_shape
from npu_emu.ops.steps.norms import LAYER_NORM, LayerNormOperands
from npu_emu.ops.steps.sums import rows_of
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics import Numerics

_LONGEST_ROW_IN_NZ, _LONGEST_ROW_ON_CUBE = 4095, 1024


@dataclass(frozen=True)
class LayerNorm(WithForms):
    """Normalise the last axes to a mean of 0 and a variance of 1, and then scale and shift them.

    x, gamma and beta give y = (x - mean) / sqrt(variance + epsilon) * gamma + beta, the mean
    and the variance.

    The statistics cover the axes from `begin_norm_axis` on, which they keep with extent 1.
    gamma and beta broadcast against x from its last axis.
    """

    begin_norm_axis: int = -1
    begin_params_axis: int = -1
    epsilon: float = 1e-7

    forms, form_follows_shape = LAYER_NORM, True
    transcendental = True

    def fp16_form(self, inputs: Descs, numerics: Numerics) -> str:
        x, gamma = inputs[:2]
        assert x
        assert gamma
        if x.format is not Format.FRACTAL_NZ or self.choice.stays_plain or x.rank < 2:
            return self.listed_form(numerics)
        rows, length = x.origin_shape[-2:]
        if gamma.rank != 1 or len(self.axes(x)) > 1 or rows % 16 or length > _LONGEST_ROW_IN_NZ:
            return self.listed_form(numerics)
        if length % 16:
            return self.listed_form(numerics, "layer_norm_in_ragged_nz")
        fits_cube = x.rank <= 3 and length <= _LONGEST_ROW_ON_CUBE
        return self.listed_form(numerics, "layer_norm_in_nz" if fits_cube else None)

    def axes(self, x: TensorDesc) -> range:
        return range(normal_axis(self.begin_norm_axis, x.rank), x.rank)

    def layouts(self, x: TensorDesc, gamma: TensorDesc, beta: TensorDesc | None = None) -> Descs:
        return addressable(x), gamma.plain(), beta and beta.plain()

    def kernel(self, *inputs: Tensor, numerics: Numerics) -> list[Tensor]:
        x = inputs[0]
        found = moments(numerics.widen(x.data), x.desc, self.axes(x.desc))
        return self._normalised(*found, inputs, numerics)

    def _normalised(
        self,
        mean: Array,
        centred: Array,
        variance: Array,
        inputs: Sequence[Tensor],
        numerics: Numerics,
    ) -> list[Tensor]:
        affine, x = self.arrays(tuple(inputs[1:]), numerics), inputs[0].desc
        for weight in affine:
            require(
                np.broadcast_shapes(weight.shape, x.origin_shape) == x.origin_shape,
                f"a weight of shape {weight.shape} does not broadcast to {x.origin_shape}",
            )
        axes = self.axes(x)
        standard = centred * lax.rsqrt(variance + self.epsilon)
        gamma, beta = spread(affine[0], x), spread(affine[1], x) if affine[1:] else None
        y = scale_and_shift(standard, gamma, beta)
        if (steps := self.steps(descs_of(inputs), numerics)) and x.size:
            given = LayerNormOperands(numerics.widen(inputs[0].data), mean, variance, gamma, beta)
            stepped = partial(steps, rows_of(self, x, axes), self.epsilon)
            y, mean, variance = by_steps((y, mean, variance), stepped, given)
        statistics = (reduced_tensor(value, x, axes, keep_dims=True) for value in (mean, variance))
        return [Tensor.like(x, y), *statistics]

    def backward(
        self, x: TensorDesc, gamma: TensorDesc, beta: TensorDesc | None = None
    ) -> list[Backward]:
        # LayerNormGrad sums both weights' gradients to the shape of gamma.
        has_beta = beta is not None and beta.origin_shape == gamma.origin_shape
        reads = ("dy0", "x0", "y2", "y1", "x1")
        return [Backward(LayerNormGrad(self.epsilon), reads, (0, 1, 2) if has_beta else (0, 1))]

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        x = inputs[0]
        free = broadcast_cuts(inputs, x.origin_shape, range(self.axes(x).start))
        return [Cut(cut.type, cut.inputs, dict.fromkeys(range(3), cut.outputs[0])) for cut in free]

    def online_cuts(self, *inputs: TensorDesc) -> list[Cut]:
        return normalising_cuts(inputs, self.axes(inputs[0]), [True, False, False])

    def statistics(self, *inputs: Tensor, numerics: Numerics) -> Statistics:
        """The count, the mean and the variance."""
        x, axes = inputs[0], self.axes(inputs[0].desc)
        mean, _, variance = moments(numerics.widen(x.data), x.desc, axes)
        return jnp.asarray(math.prod(x.desc.origin_shape[axes.start :]), mean.dtype), mean, variance

    def merge(self, earlier: Statistics, later: Statistics) -> Statistics:
        """Chan's update, which takes no difference of large squares."""
        (before, mean, variance), (added, later_mean, later_variance) = earlier, later
        share, step = added / (before + added), later_mean - mean
        within = (1 - share) * variance + share * later_variance
        return before + added, mean + share * step, within + share * (1 - share) * step**2

    def finish(self, total: Statistics, *inputs: Tensor, numerics: Numerics) -> list[Tensor]:
        (_, mean, variance), x = total, inputs[0]
        centred = masked(numerics.widen(x.data) - mean, x.desc, 0)
        return self._normalised(mean, centred, variance, inputs, numerics)


@dataclass(frozen=True)
class LayerNormGrad(Op):
    """Compute the gradients of LayerNorm.

    dy, x, variance, mean and gamma give the gradients of LayerNorm's x, gamma and beta.

    The normalised axes are those on which `mean` has extent 1. With r = 1 / sqrt(variance +
    epsilon), h = (x - mean) * r and g = dy * gamma, and means taken over those axes:

        pd_x = r * (g - mean(g) - h * mean(g * h))      pd_gamma = sum dy * h      pd_beta = sum dy

    pd_x has the dtype of dy, and the other two have the dtype of gamma.
    """

    epsilon: float = 1e-7

    transcendental = True

    def layouts(
        self,
        dy: TensorDesc,
        x: TensorDesc,
        variance: TensorDesc,
        mean: TensorDesc,
        gamma: TensorDesc,
    ) -> Descs:
        require_one_shape(dy=dy, x=x)
        require_one_shape(variance=variance, mean=mean)
        shape = x.origin_shape
        require(
            mean.rank == x.rank
            and np.broadcast_shapes(shape, mean.origin_shape, gamma.origin_shape) == shape,
            f"mean, with all axes kept, and gamma must broadcast to x {shape}",
        )
        return *laid_out_as(addressable(dy), dy, x), variance.plain(), mean.plain(), gamma.plain()

    def kernel(self, *inputs: Tensor, numerics: Numerics) -> list[Tensor]:
        dy, x, variance, mean, gamma = promoted(*self.arrays(inputs, numerics))
        desc = inputs[0].desc
        normalised, shared = (_broadcast_axes(part.shape, desc.rank) for part in (mean, gamma))
        count = max(desc.size // max(mean.size, 1), 1)

        def average(values: Array) -> Array:
            return values.sum(device_axes_of(desc, normalised), keepdims=True) / count

        def as_gamma(values: Array) -> Tensor:
            sums = values.sum(device_axes_of(desc, shared), keepdims=True)
            data = reduced_tensor(sums, desc, shared, keep_dims=False).data
            return Tensor.like(inputs[4].desc, data.reshape(gamma.shape))

        r = spread(lax.rsqrt(variance + self.epsilon), desc)
        h, g = (x - spread(mean, desc)) * r, dy * spread(gamma, desc)
        pd_x = r * (g - average(g) - h * average(g * h))
        return [Tensor.like(desc, pd_x), as_gamma(dy * h), as_gamma(dy)]

    def result_dtype(self, *inputs: TensorDesc) -> tuple[ResultDtype, ...]:
        pd_x = first_float_dtype(inputs)
        pd_gamma = dtype_following(inputs[4], pd_x)
        return pd_x, pd_gamma, pd_gamma

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        mean, gamma = inputs[3:]
        both = AxisType.ELEMENTWISE, AxisType.REDUCESUM
        return [
            Cut(both[0], dict.fromkeys(range(4), (axis,)), {0: (axis,), 1: (), 2: ()}, both)
            for axis in range(mean.rank - gamma.rank)
            if mean.origin_shape[axis] > 1
        ]


@dataclass(frozen=True)
class RMSNormalization(Norm):
    """x / sqrt(mean(x^2) + epsilon) * gamma, with the mean over the axes from `begin_norm_axis`."""

    begin_norm_axis: int = -1
    epsilon: float = 1e-6

    transcendental = True

    def kernel(self, *inputs: Tensor, numerics: Numerics) -> Tensor:
        return self.finish(self.statistics(*inputs, numerics=numerics), *inputs, numerics=numerics)

    def online_cuts(self, x: TensorDesc, gamma: TensorDesc) -> list[Cut]:
        return normalising_cuts([x, gamma], range(self.begin_norm_axis % x.rank, x.rank), [True])

    def statistics(self, *inputs: Tensor, numerics: Numerics) -> Statistics:
        """The count, and the sum of squares."""
        data, x = numerics.widen(inputs[0].data), inputs[0].desc
        first = normal_axis(self.begin_norm_axis, x.rank)
        total = jnp.square(data).sum(device_axes_of(x, range(first, x.rank)), keepdims=True)
        return jnp.asarray(math.prod(x.origin_shape[first:]), total.dtype), total

    merge = staticmethod(added)

    def finish(self, total: Statistics, *inputs: Tensor, numerics: Numerics) -> Tensor:
        (data, gamma), x = self.arrays(inputs, numerics), inputs[0].desc
        require(
            np.broadcast_shapes(gamma.shape, x.origin_shape) == x.origin_shape,
            f"a weight of shape {gamma.shape} does not broadcast to {x.origin_shape}",
        )
        mean = total[1] / total[0]
        return Tensor.like(
            x, scale_and_shift(data * lax.rsqrt(mean + self.epsilon), spread(gamma, x))
        )

    def cuts(self, x: TensorDesc, gamma: TensorDesc) -> list[Cut]:
        return broadcast_cuts((x, gamma), x.origin_shape, range(self.begin_norm_axis % x.rank))


def _broadcast_axes(shape: Sequence[int], rank: int) -> list[int]:
    """The axes of a tensor of `rank` along which an array of `shape` is broadcast."""
    missing = rank - len(shape)
    return [axis for axis in range(rank) if axis < missing or shape[axis - missing] == 1]

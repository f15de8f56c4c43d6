"""Instance and group normalisation, on device layouts."""

import math
from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.broadcasting import spread
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.forms import WithForms, by_steps
from npu_emu.ops.core.lanes import (
    device_axes_of,
    masked,
    reduced_tensor,
)
from npu_emu.ops.core.operands import descs_of
from npu_emu.ops.nn.norm_base import (
    Norm,
    channel_axis,
    channel_cut,
    moments,
    per_channel,
    scale_and_shift,
    spatial_axes,
)
from npu_emu.ops.steps.norms import GROUP_NORM, INSTANCE_NORM
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics


@dataclass(frozen=True)
class InstanceNorm(Norm, WithForms):
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, over the pixels of each channel."""

    epsilon: float = 1e-6

    forms = INSTANCE_NORM
    transcendental = True

    def kernel(self, *inputs: Tensor, numerics: Numerics) -> Tensor:
        (data, gamma, beta), x = self.arrays(inputs, numerics), inputs[0].desc
        _, centred, variance = moments(data, x, spatial_axes(x))
        steps, raised = self.steps(descs_of(inputs), numerics), variance + self.epsilon
        standard = centred * by_steps(lax.rsqrt(raised), steps, raised)
        return Tensor.like(
            x, scale_and_shift(standard, per_channel(gamma, x), per_channel(beta, x))
        )

    def cuts(self, x: TensorDesc, *_: TensorDesc) -> list[Cut]:
        return [*free_cuts([0]), channel_cut(x, weights=2)]


@dataclass(frozen=True)
class GroupNorm(Norm, WithForms):
    """InstanceNorm with statistics that the channels in each of `num_groups` share.

    gamma and beta have an entry for each channel, or for each group.
    """

    num_groups: int
    eps: float = 1e-5

    forms = GROUP_NORM
    transcendental = True

    def kernel(self, *inputs: Tensor, numerics: Numerics) -> Tensor:
        (data, *affine), x = self.arrays(inputs, numerics), inputs[0].desc
        pixels, channels = spatial_axes(x), x.origin_shape[channel_axis(x)]
        require(
            self.num_groups > 0 and channels % self.num_groups == 0,
            f"{channels} channels do not make {self.num_groups} groups",
        )
        members = channels // self.num_groups

        def group_mean(values: Array) -> Array:
            means = values.sum(device_axes_of(x, pixels), keepdims=True)
            packed = reduced_tensor(means, x, pixels, keep_dims=True)
            by_channel = packed.desc.blocking.unpack(packed.data)
            by_group = by_channel.reshape(len(by_channel), self.num_groups, members).mean(-1)
            mean = by_group / math.prod(x.origin_shape[axis] for axis in pixels)
            return spread(jnp.repeat(mean, members, -1).reshape(by_channel.shape), x)

        centred = masked(data - group_mean(data), x, 0)
        variance = group_mean(jnp.square(centred))
        if steps := self.steps(descs_of(inputs), numerics):
            variance = by_steps(variance, partial(steps, group_mean), data)
        standard = centred * lax.rsqrt(variance + self.eps)
        gamma, beta = (
            per_channel(jnp.repeat(w, members) if w.size == self.num_groups else w, x)
            for w in affine
        )
        return Tensor.like(x, scale_and_shift(standard, gamma, beta))

    def cuts(self, x: TensorDesc, *_: TensorDesc) -> list[Cut]:
        return free_cuts([0])

"""Mean-variance and Lp normalisation over any set of axes, on device layouts."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import lax

from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.lanes import (
    device_axes_of,
    normal_axes,
    reduced_tensor,
)
from npu_emu.ops.nn.norm_base import (
    Norm,
    moments,
)
from npu_emu.ops.tensor.reduction import root
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics


@dataclass(frozen=True)
class _OverAxes(Norm):
    axes: Sequence[int]

    def cuts(self, x: TensorDesc) -> list[Cut]:
        free = (axis for axis in range(x.rank) if axis not in normal_axes(self.axes, x.rank))
        return free_cuts(free, outputs=range(len(self.infer(x).outputs)))


@dataclass(frozen=True)
class NormStatistics(_OverAxes):
    """The mean and 1 / sqrt(variance + epsilon) over `axes`, which they keep with extent 1."""

    epsilon: float = 1e-5

    transcendental = True

    def kernel(self, x: Tensor, *, numerics: Numerics) -> list[Tensor]:
        axes = normal_axes(self.axes, x.desc.rank)
        mean, _, variance = moments(numerics.widen(x.data), x.desc, axes)
        statistics = mean, lax.rsqrt(variance + self.epsilon)
        return [reduced_tensor(value, x.desc, axes, keep_dims=True) for value in statistics]


@dataclass(frozen=True)
class MVNV2(_OverAxes):
    """(x - mean) / (sqrt(variance) + eps) over `axes`."""

    eps: float = 1e-9

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        axes = normal_axes(self.axes, x.desc.rank)
        _, centred, variance = moments(numerics.widen(x.data), x.desc, axes)
        return Tensor.like(x.desc, centred / (root(variance, 2) + self.eps))


@dataclass(frozen=True)
class LpNormalize(_OverAxes):
    """x divided by its `p`-norm on `axes`, or 0 where that norm is 0."""

    p: int = 2

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        data = numerics.widen(x.data)
        axes = device_axes_of(x.desc, normal_axes(self.axes, x.desc.rank))
        norm = root((jnp.abs(data) ** self.p).sum(axes, keepdims=True), self.p)
        return Tensor.like(x.desc, jnp.where(norm == 0, 0, data / jnp.where(norm == 0, 1, norm)))

"""Running totals along one axis, in whatever layout their input comes."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax

from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.lanes import addressable, along_axis, normal_axis
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics


@dataclass(frozen=True)
class _Cumulative(Op):
    """y[i] combines x[0] to x[i] on `axis`. `exclusive` omits x[i]; `reverse` starts at the end."""

    axis: int = 0
    exclusive: bool = False
    reverse: bool = False

    neutral: ClassVar[float] = 0

    def accumulate(self, x: Array, axis: int) -> Array:
        raise NotImplementedError

    def layouts(self, x: TensorDesc) -> Descs:
        return (addressable(x),)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        def totals(x: Array, axis: int) -> Array:
            if self.exclusive:
                shift = (-1, 1, 0) if self.reverse else (1, -1, 0)
                widths = [shift if a == axis else (0, 0, 0) for a in range(x.ndim)]
                x = lax.pad(x, jnp.asarray(self.neutral, x.dtype), widths)
            return self.accumulate(x, axis)

        wide = Tensor.like(x.desc, numerics.widen(x.data))
        return along_axis(totals, normal_axis(self.axis, x.desc.rank), wide)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return free_cuts(axis for axis in range(x.rank) if axis != self.axis % x.rank)


class Cumsum(_Cumulative):
    """y[i] = x[0] + ... + x[i] on `axis`."""

    def accumulate(self, x: Array, axis: int) -> Array:
        return lax.cumsum(x, axis, self.reverse)


class Cumprod(_Cumulative):
    """y[i] = x[0] * ... * x[i] on `axis`."""

    neutral = 1

    def accumulate(self, x: Array, axis: int) -> Array:
        return lax.cumprod(x, axis, self.reverse)


class CumulativeLogsumexp(_Cumulative):
    """y[i] = log(exp(x[0]) + ... + exp(x[i])) on `axis`, computed without overflow."""

    neutral = -jnp.inf
    transcendental = True

    def accumulate(self, x: Array, axis: int) -> Array:
        return lax.cumlogsumexp(x, axis, self.reverse)

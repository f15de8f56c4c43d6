"""Local response normalisation across channels."""

import functools
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.lanes import (
    addressable,
    along_axis,
)
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.nn.norm_base import (
    channel_axis,
)
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics


@dataclass(frozen=True)
class LRN(Op):
    """x / (bias + alpha / size * sum of x^2 over `size` neighbouring channels)^beta."""

    size: int
    bias: float = 1.0
    alpha: float = 1e-4
    beta: float = 0.75

    def validate(self) -> None:
        require(self.size > 0, f"size must be positive, not {self.size}")

    def layouts(self, x: TensorDesc) -> Descs:
        return (addressable(x),)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        def normalise(x: Array, axis: int) -> Array:
            reach = ((self.size - 1) // 2, self.size // 2)
            squares = jnp.pad(x * x, [reach if a == axis else (0, 0) for a in range(x.ndim)])
            shifts = range(self.size)
            terms = (lax.slice_in_dim(squares, i, i + x.shape[axis], axis=axis) for i in shifts)
            total = functools.reduce(jnp.add, terms)
            return x * (self.bias + self.alpha / self.size * total) ** -self.beta

        wide = Tensor.like(x.desc, numerics.widen(x.data))
        return along_axis(normalise, channel_axis(x.desc), wide)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return free_cuts(axis for axis in range(x.rank) if axis != channel_axis(x))

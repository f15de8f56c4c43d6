"""The operators that only ATC's fusions make."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from npu_emu.layout import Tensor
from npu_emu.ops.core.broadcasting import Elementwise
from npu_emu.ops.core.op import Op
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import held_as


class Square(Elementwise):
    """x * x."""

    def compute(self, x: Array) -> Array:
        return x * x


class Muls(Elementwise):
    """x * factor, where the factor is one number."""

    def compute(self, x: Array, factor: Array) -> Array:
        return x * factor.astype(x.dtype)


class PolynomialGelu(Elementwise):
    """The device's Gelu in high_performance mode, with each step rounded to the dtype of x.

    y = x * (sign(x) * (0.5 - 0.1444 * (min(|0.7071 * x|, 1.769) - 1.769)^2) + 0.5), which is up to
    0.018 away from the erf form.
    """

    @property
    def op_type(self) -> str:
        return "Gelu"

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        step, data = partial(numerics.step, dtype=x.desc.dtype), numerics.widen(x.data)
        slope, reach, curvature = (
            step(jnp.asarray(c, data.dtype)) for c in (math.sqrt(0.5), 1.769, 0.1444)
        )
        distance = step(jnp.minimum(jnp.abs(step(slope * data)), reach) - reach)
        half_erf = step(0.5 - step(curvature * step(distance * distance)))
        return Tensor.like(x.desc, data * step(jnp.sign(data) * half_erf + 0.5))


@dataclass(frozen=True)
class Fill(Op):
    """A tensor of `shape` and `dtype` that holds `value` everywhere."""

    shape: Sequence[int]
    value: float
    dtype: Any

    def compute(self) -> Array:
        return jnp.full(self.shape, self.value, held_as(self.dtype))

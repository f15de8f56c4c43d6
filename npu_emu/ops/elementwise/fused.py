"""The operators that only ATC's fusions make."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from npu_emu.ops.core.broadcasting import Elementwise
from npu_emu.ops.core.op import Op
from npu_emu.target.numerics.dtypes import held_as


class Square(Elementwise):
    """x * x."""

    def compute(self, x: Array) -> Array:
        return x * x


class Muls(Elementwise):
    """x * factor, where the factor is one number."""

    def compute(self, x: Array, factor: Array) -> Array:
        return x * factor.astype(x.dtype)


@dataclass(frozen=True)
class Fill(Op):
    """A tensor of `shape` and `dtype` that holds `value` everywhere."""

    shape: Sequence[int]
    value: float
    dtype: Any

    def compute(self) -> Array:
        return jnp.full(self.shape, self.value, held_as(self.dtype))

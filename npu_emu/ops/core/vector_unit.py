"""The vector unit's instructions, each of which rounds its result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu import instructions
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.lanes import device_axes_of, with_extents
from npu_emu.target.numerics import Numerics, exact
from npu_emu.target.numerics.dtypes import FLOAT32

Operand = Array | np.ndarray | float


@dataclass(frozen=True)
class VectorUnit:
    """Arithmetic in `dtype`, which is fp16 or float32, on arrays that are held in float32.

    A number or a NumPy array among the operands is a constant, and is first rounded to `dtype`.
    """

    dtype: np.dtype
    numerics: Numerics

    @property
    def wide(self) -> Self:
        return replace(self, dtype=FLOAT32)

    def round(self, x: Array) -> Array:
        return self.numerics.step(x, self.dtype)

    def constant(self, value: np.ndarray | float) -> np.ndarray:
        largest = float(np.finfo(self.dtype).max) if self.numerics.saturate else np.inf
        with np.errstate(over="ignore"):
            return np.asarray(np.clip(value, -largest, largest), self.dtype).astype(FLOAT32)

    def add(self, x: Operand, y: Operand) -> Array:
        return self.round(self._read(x) + self._read(y))

    def sub(self, x: Operand, y: Operand) -> Array:
        return self.round(self._read(x) - self._read(y))

    def mul(self, x: Operand, y: Operand) -> Array:
        return self.round(exact.multiply(self._read(x), self._read(y)))

    def div(self, x: Operand, y: Operand) -> Array:
        return self.round(exact.divide(*jnp.broadcast_arrays(self._read(x), self._read(y))))

    def exp(self, x: Array) -> Array:
        return self.round(jnp.exp(x))

    def log(self, x: Array) -> Array:
        return self.round(jnp.log(x))

    def polynomial(self, x: Array, coefficients: Sequence[float]) -> Array:
        """By Horner's rule, from the highest power down."""
        start = self._read(coefficients[0])
        return reduce(lambda y, c: self.add(self.mul(x, y), c), coefficients[1:], start)

    def estimate(self, x: Array) -> Array:
        """1 / x to nine bits."""
        return self.round(instructions.reciprocal(x))

    def estimate_rsqrt(self, x: Array) -> Array:
        """1 / sqrt(x) to nine bits."""
        return self.round(instructions.rsqrt(x))

    def refined(self, x: Array) -> Array:
        """1 / x, by the estimate and as many Newton steps as the chip takes."""
        found = self.estimate(x)
        for _ in range(self.numerics.forms.newton_steps):
            found = self.mul(found, self.sub(2, self.mul(x, found)))
        return found

    def tree_sum(self, x: Array, axes: Sequence[int]) -> Array:
        """The sum over `axes`, which stay with extent 1. Neighbours are added, level by level."""
        kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        moved = jnp.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
        rows = moved.reshape(*kept, math.prod(x.shape[axis] for axis in axes))
        narrow = self.numerics.round(rows, self.dtype)
        return instructions.reduce_sum(narrow, saturate=self.numerics.saturate).astype(FLOAT32)

    def sum(self, data: Array, desc: TensorDesc, axes: Sequence[int]) -> Array:
        """`tree_sum` over origin `axes` of device data, whose device axes keep an extent of 1.

        The order is that of the origin tensor, so no layout changes the result.
        """
        sums = self.tree_sum(desc.blocking.unpack(data), axes)
        packed = with_extents(desc, dict.fromkeys(axes, 1)).blocking.pack(sums)
        summed = device_axes_of(desc, axes)
        return packed[tuple(slice(1 if a in summed else None) for a in range(packed.ndim))]

    def _read(self, x: Operand) -> Array:
        return x if isinstance(x, Array) else jnp.asarray(self.constant(x))

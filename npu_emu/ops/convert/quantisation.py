"""Quantisation to integers or small floats, and dequantisation, in any layout.

Scales and zero points broadcast against x. They stay in float32 in every precision mode.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu._base.frozen import set_fields
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.broadcasting import Elementwise, promote
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.target.chips import Chip
from npu_emu.target.numerics import REFERENCE, Numerics, exact
from npu_emu.target.numerics.dtypes import FLOAT32, as_dtype, is_float


def _shifted(
    steps: Array, zero_point: Array | None, dtype: np.dtype, saturate: bool = True
) -> Array:
    """steps + zero_point, for `dtype`. A float is left wide, to be rounded like every result."""
    shift = 0 if zero_point is None else zero_point.astype(steps.dtype)
    if is_float(dtype):
        largest = float(jnp.finfo(dtype).max) if saturate else np.inf
        return jnp.clip(steps + shift, -largest, largest)
    info = jnp.iinfo(dtype)
    return jnp.clip(jnp.rint(steps) + shift, info.min, info.max).astype(dtype)


@dataclass(frozen=True)
class _Scaling(Elementwise):
    dtype: Any

    def validate(self) -> None:
        set_fields(self, dtype=as_dtype(self.dtype))

    def dtypes(self, chip: Chip) -> Collection[np.dtype]:
        return (FLOAT32,)

    def result_dtype(self, *inputs: TensorDesc | None) -> np.dtype:
        return self.dtype


@dataclass(frozen=True)
class Quantize(_Scaling):
    """round(x / scale) + zero_point, clamped to `dtype`; the division is in `precision`.

    A float `dtype` does its own rounding, and clamps only with `saturate`.
    """

    saturate: bool = True
    precision: Any = FLOAT32

    def compute(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        def step(value: Array) -> Array:
            return REFERENCE.step(value, as_dtype(self.precision))

        steps = step(exact.divide(step(x), step(scale)))
        return _shifted(steps, zero_point, self.dtype, self.saturate)


class Dequantize(_Scaling):
    """(x - zero_point) * scale, in `dtype`."""

    def compute(self, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
        shift = 0 if zero_point is None else zero_point.astype(scale.dtype)
        return (x.astype(scale.dtype) - shift) * scale


class AscendRequant(_Scaling):
    """An int32 sum, in units of scale1 * scale2, quantised by `scale` and `zero_point`."""

    def compute(
        self, x: Array, scale1: Array, scale2: Array, scale: Array, zero_point: Array
    ) -> Array:
        first, second, divisor = promote(scale1, scale2, scale)
        factor = exact.divide(first * second, divisor)
        return _shifted(x.astype(factor.dtype) * factor, zero_point, self.dtype)


class DynamicQuantizeLinear(Op):
    """Gives x in uint8, and the scale and zero point that map its range, with 0, to 0 .. 255."""

    def dtypes(self, chip: Chip) -> Collection[np.dtype]:
        return (FLOAT32,)

    def layouts(self, x: TensorDesc) -> Descs:
        return (x,)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> list[Tensor]:
        data, uint8 = numerics.widen(x.data), np.dtype(np.uint8)
        low, high = data.min(initial=0), data.max(initial=0)
        scale = jnp.where(high == low, 1, exact.divide(high - low, 255))
        zero_point = _shifted(-low / scale, None, uint8)
        y = _shifted(exact.divide(data, scale), zero_point, uint8)
        return [Tensor.like(x.desc, y), as_tensor(scale), as_tensor(zero_point)]

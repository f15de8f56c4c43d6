"""Reductions, in whatever layout their input comes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from npu_emu.layout import Tensor, TensorDesc
from npu_emu.numerics import Numerics, exact
from npu_emu.numerics.dtypes import is_float
from npu_emu.ops.base import Descs, Op
from npu_emu.ops.lanes import (
    addressable,
    device_axes_of,
    highest,
    lowest,
    masked,
    normal_axes,
    reduced_tensor,
)
from npu_emu.slicing import AxisType, Cut


@dataclass(frozen=True)
class _Reduction(Op):
    """Reduces `axes`. With `keep_dims` the result stays in the layout of x; without, it is ND.

    Attributes:
        partial_results: how results on parts of a reduced axis combine, if they do.
    """

    axes: Sequence[int]
    keep_dims: bool = False

    partial_results: ClassVar[AxisType | None] = None

    def neutral(self, dtype: np.dtype) -> ArrayLike:
        """What the padding must hold in order not to count."""
        return 0

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        """Reduce device `axes`, which hold `count` elements, and keep them with extent 1."""
        raise NotImplementedError

    def layouts(self, x: TensorDesc) -> Descs:
        return (addressable(x),)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        axes, data = normal_axes(self.axes, x.desc.rank), numerics.widen(x.data)
        count = math.prod(x.desc.origin_shape[axis] for axis in axes)
        data = masked(data, x.desc, self.neutral(data.dtype))
        result = self.reduce(data, device_axes_of(x.desc, axes), count)
        return reduced_tensor(result.astype(data.dtype), x.desc, axes, self.keep_dims)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        axes = normal_axes(self.axes, x.rank)
        kept = [axis for axis in range(x.rank) if axis not in axes]
        cuts = [
            Cut(AxisType.ELEMENTWISE, {0: (axis,)}, {0: (axis if self.keep_dims else position,)})
            for position, axis in enumerate(kept)
        ]
        truncates = self.partial_results is AxisType.REDUCEMEAN and not is_float(x.dtype)
        if self.partial_results and not truncates:
            cuts += [Cut(self.partial_results, {0: (axis,)}, {0: ()}) for axis in axes]
        return cuts


class ReduceSum(_Reduction):
    linear = True
    partial_results = AxisType.REDUCESUM

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        return x.sum(axes, keepdims=True)


class ReduceMean(_Reduction):
    linear = True
    partial_results = AxisType.REDUCEMEAN

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        total = x.sum(axes, keepdims=True)
        divide = exact.divide if is_float(x.dtype) else lax.div
        return divide(total, jnp.asarray(count, total.dtype))


class ReduceMax(_Reduction):
    partial_results = AxisType.REDUCEMAX

    def neutral(self, dtype: np.dtype) -> ArrayLike:
        return lowest(dtype)

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        return x.max(axes, keepdims=True, initial=None if x.size else lowest(x.dtype))


class ReduceMin(_Reduction):
    partial_results = AxisType.REDUCEMIN

    def neutral(self, dtype: np.dtype) -> ArrayLike:
        return highest(dtype)

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        return x.min(axes, keepdims=True, initial=None if x.size else highest(x.dtype))

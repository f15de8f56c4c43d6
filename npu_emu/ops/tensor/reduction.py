"""Reductions, in whatever layout their input comes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.forms import WithForms, by_steps
from npu_emu.ops.core.lanes import (
    addressable,
    along_axis,
    device_axes_of,
    highest,
    lowest,
    masked,
    normal_axes,
    normal_axis,
    reduced_tensor,
)
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.steps import sums
from npu_emu.ops.steps.sums import rows_of
from npu_emu.ops.tensor import integers
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics import Numerics, exact
from npu_emu.target.numerics.dtypes import held_as, is_float, is_integer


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
        """The identity element of the reduction, with which the padding is filled."""
        return 0

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        """Reduce device `axes`, which hold `count` elements, and keep them with extent 1."""
        raise NotImplementedError

    def row_steps(self, x: TensorDesc, numerics: Numerics) -> Callable[[Array], Array] | None:
        """What a chip does in place of `reduce`, if it does not round once."""
        return None

    def layouts(self, x: TensorDesc) -> Descs:
        return (addressable(x),)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        axes, data = normal_axes(self.axes, x.desc.rank), numerics.widen(x.data)
        count = math.prod(x.desc.origin_shape[axis] for axis in axes)
        data = masked(data, x.desc, self.neutral(data.dtype))
        result = self.reduce(data, device_axes_of(x.desc, axes), count)
        if count and axes:
            result = by_steps(result, self.row_steps(x.desc, numerics), data)
        chex.assert_rank(result, data.ndim)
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


class _SteppedReduction(_Reduction, WithForms):
    def row_steps(self, x: TensorDesc, numerics: Numerics) -> Callable[[Array], Array] | None:
        steps = self.steps((x,), numerics)
        return steps and partial(steps, rows_of(self, x, normal_axes(self.axes, x.rank)))


class ReduceSum(_SteppedReduction):
    """Sum x over `axes`.

    With `keep_dims` those axes stay with extent 1, and y has the layout of x; otherwise y is ND.
    """

    forms = sums.REDUCE_SUM
    linear = True
    partial_results = AxisType.REDUCESUM

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        return x.sum(axes, keepdims=True)


class ReduceMean(_SteppedReduction):
    """Divide the sum of x over `axes` by its number of terms. Integers are truncated.

    With `keep_dims` those axes stay with extent 1, and y has the layout of x; otherwise y is ND.
    """

    forms, form_follows_shape = sums.REDUCE_MEAN, True
    linear = True
    partial_results = AxisType.REDUCEMEAN

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        if not is_float(x.dtype):
            return integers.mean(x, axes, count)
        return exact.divide(x.sum(axes, keepdims=True), jnp.asarray(count, x.dtype))


class ReduceMax(_Reduction):
    """Take the maximum of x over `axes`. That of no elements is -inf, or the least integer.

    With `keep_dims` those axes stay with extent 1, and y has the layout of x; otherwise y is ND.
    """

    exact = True
    partial_results = AxisType.REDUCEMAX

    def neutral(self, dtype: np.dtype) -> ArrayLike:
        return lowest(dtype)

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        return x.max(axes, keepdims=True, initial=None if x.size else lowest(x.dtype))


class ReduceMin(_Reduction):
    """Take the minimum of x over `axes`. That of no elements is inf, or the greatest integer.

    With `keep_dims` those axes stay with extent 1, and y has the layout of x; otherwise y is ND.
    """

    exact = True
    partial_results = AxisType.REDUCEMIN

    def neutral(self, dtype: np.dtype) -> ArrayLike:
        return highest(dtype)

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        return x.min(axes, keepdims=True, initial=None if x.size else highest(x.dtype))


class ReduceProd(_Reduction):
    """y = the product of x over `axes`."""

    partial_results = AxisType.REDUCEPROD

    def neutral(self, dtype: np.dtype) -> ArrayLike:
        return 1

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        return x.prod(axes, keepdims=True)


class ReduceL1(_SteppedReduction):
    """y = the sum of |x| over `axes`."""

    forms = sums.LP_NORM
    partial_results = AxisType.REDUCESUM

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        return jnp.abs(x).sum(axes, keepdims=True)


class SquareSumV1(_SteppedReduction):
    """y = the sum of x^2 over `axes`."""

    forms = sums.SQUARE_SUM
    partial_results = AxisType.REDUCESUM

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        return jnp.square(x).sum(axes, keepdims=True)


class ReduceLogSum(_Reduction):
    """y = log(the sum of x over `axes`)."""

    transcendental = True

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        if is_integer(x.dtype):
            return jnp.log(integers.float_sum(x, axes, count))
        return jnp.log(x.sum(axes, keepdims=True))


class ReduceLogSumExp(_Reduction):
    """y = log(the sum of exp(x) over `axes`), computed without overflow."""

    transcendental = True

    def neutral(self, dtype: np.dtype) -> ArrayLike:
        return lowest(dtype)

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        if is_integer(x.dtype):
            return integers.log_sum_exp(x, axes, count)
        return jax.nn.logsumexp(x, axes, keepdims=True)


@dataclass(frozen=True)
class LpNormV2(_SteppedReduction):
    """y = (the sum of |x|^p over `axes`)^(1/p)."""

    p: int = 2

    forms = sums.LP_NORM
    transcendental = True

    def row_steps(self, x: TensorDesc, numerics: Numerics) -> Callable[[Array], Array] | None:
        steps: Callable[..., Array] | None = super().row_steps(x, numerics)
        return None if steps is None else lambda data: steps(data, self.p)

    def validate(self) -> None:
        require(self.p > 0, f"p must be positive, not {self.p}")

    def reduce(self, x: Array, axes: tuple[int, ...], count: int) -> Array:
        if is_integer(x.dtype):
            require(self.p == 2, f"the only norm of integers has p = 2, not {self.p}")
            return integers.norm(x, axes)
        return root((jnp.abs(x) ** self.p).sum(axes, keepdims=True), self.p)


def root(x: Array, p: int) -> Array:
    """x^(1/p), with the gradient 0 at 0, which is a subgradient of a norm."""
    safe = jnp.where(x == 0, 1, x)
    return jnp.where(x == 0, 0, jnp.sqrt(safe) if p == 2 else safe ** (1 / p))


@dataclass(frozen=True)
class _ArgReduction(Op):
    """Gives int64 indices on `dimension`. Ties go to the first, unless `select_last_index`."""

    dimension: int = 0
    keep_dims: bool = False
    select_last_index: bool = False

    def find(self, x: Array, axis: int) -> Array:
        raise NotImplementedError

    def layouts(self, x: TensorDesc) -> Descs:
        return (addressable(x),)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        def position(x: Array, axis: int) -> Array:
            x = integers.with_same_extremes(x, axis)
            if self.select_last_index:
                found = x.shape[axis] - 1 - self.find(jnp.flip(x, axis), axis)
            else:
                found = self.find(x, axis)
            return jnp.expand_dims(found, axis).astype(held_as(np.int64))

        axis = normal_axis(self.dimension, x.desc.rank)
        kept = along_axis(position, axis, Tensor.like(x.desc, numerics.widen(x.data)))
        return reduced_tensor(kept.data, x.desc, [axis], self.keep_dims)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return _Reduction((self.dimension,), self.keep_dims).cuts(x)


class ArgMaxV2(_ArgReduction):
    """The index of the largest value on `dimension`."""

    def find(self, x: Array, axis: int) -> Array:
        return lax.argmax(x, axis, np.int32)


class ArgMin(_ArgReduction):
    """The index of the smallest value on `dimension`."""

    def find(self, x: Array, axis: int) -> Array:
        return lax.argmin(x, axis, np.int32)

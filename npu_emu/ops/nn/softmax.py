"""Softmax, its gradient and its variants, in whatever layout the input comes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.layout import Format, Tensor, TensorDesc
from npu_emu.ops.core.cuts import free_cuts, normalising_cuts
from npu_emu.ops.core.forms import WithForms, by_steps
from npu_emu.ops.core.lanes import (
    addressable,
    along_axis,
    device_axes_of,
    masked,
    normal_axes,
    normal_axis,
    promoted,
)
from npu_emu.ops.core.online import Statistics
from npu_emu.ops.core.op import Backward, Op
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.nn.operands import laid_out_as, require_one_shape
from npu_emu.ops.steps.softmax import LOG_SOFTMAX, SOFTMAX
from npu_emu.ops.steps.sums import Rows, rows_of
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics


@dataclass(frozen=True)
class _Softmax(WithForms):
    """The kernel of softmax and log-softmax, which masks the padding with -inf."""

    axes: Sequence[int] = (-1,)

    transcendental = True

    def normalise(self, x: Array, axes: tuple[int, ...]) -> Array:
        raise NotImplementedError

    def row_steps(self, rows: Rows, numerics: Numerics) -> Callable[[Array], Array] | None:
        """What a chip does with the shifted logits, if it does not round once."""
        raise NotImplementedError

    def layouts(self, x: TensorDesc) -> Descs:
        return (addressable(x),)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        logits, axes = self.logits(x, numerics)
        rows = rows_of(self, x.desc, normal_axes(self.axes, x.desc.rank))
        y = self.normalise(logits, axes)
        if steps := self.row_steps(rows, numerics):
            y = by_steps(y, steps, logits - logits.max(axes, keepdims=True, initial=-np.inf))
        return Tensor.like(x.desc, y)

    def logits(self, x: Tensor, numerics: Numerics) -> tuple[Array, tuple[int, ...]]:
        """The device data, and the device axes to normalise."""
        axes = device_axes_of(x.desc, normal_axes(self.axes, x.desc.rank))
        return masked(numerics.widen(x.data), x.desc, -np.inf), axes

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return free_cuts(a for a in range(x.rank) if a not in normal_axes(self.axes, x.rank))


@dataclass(frozen=True)
class SoftmaxV2(_Softmax):
    """Take the softmax of x over all of `axes` together.

        y = exp(x - max(x)) / sum(exp(x - max(x)))

    y has the shape of x.
    """

    forms, form_follows_shape = SOFTMAX, True

    def normalise(self, x: Array, axes: tuple[int, ...]) -> Array:
        return jax.nn.softmax(x, axes)

    def fp16_form(self, inputs: Descs, numerics: Numerics) -> str:
        [x] = inputs
        if not x or x.format is not Format.FRACTAL_NZ:
            return self.listed_form(numerics)
        if all(x.origin_shape[axis] % 16 == 0 for axis in normal_axes(self.axes, x.rank)):
            return self.listed_form(numerics, "softmax_in_nz")
        if x.origin_shape in numerics.forms.softmax_estimated_shapes:
            return self.choosing(mode="high_performance").listed_form(numerics, "softmax_in_nz")
        return self.listed_form(numerics)

    def row_steps(self, rows: Rows, numerics: Numerics) -> Callable[[Array], Array] | None:
        steps = self.steps((rows.desc,), numerics)
        return steps and partial(steps, rows.sum)

    def backward(self, x: TensorDesc) -> list[Backward]:
        return [Backward(SoftmaxGrad(self.axes), ("y0", "dy0"), (0,))]

    def online_cuts(self, x: TensorDesc) -> list[Cut]:
        return normalising_cuts([x], normal_axes(self.axes, x.rank), [True])

    def statistics(self, x: Tensor, *, numerics: Numerics) -> Statistics:
        """The largest logit m, and the sum of exp(x - m)."""
        logits, axes = self.logits(x, numerics)
        finite = jnp.finfo(logits.dtype).min  # A tile may hold nothing but -inf.
        largest = lax.stop_gradient(logits).max(axes, keepdims=True, initial=finite)
        return largest, jnp.exp(logits - largest).sum(axes, keepdims=True)

    def merge(self, earlier: Statistics, later: Statistics) -> Statistics:
        largest = jnp.maximum(earlier[0], later[0])
        first, second = (total * jnp.exp(own - largest) for own, total in (earlier, later))
        return largest, first + second

    def finish(self, total: Statistics, x: Tensor, *, numerics: Numerics) -> Tensor:
        shifted, steps = self.logits(x, numerics)[0] - total[0], self.steps((x.desc,), numerics)
        stepped = steps and (lambda shifted, sums: steps(lambda _: sums, shifted))
        return Tensor.like(
            x.desc, by_steps(jnp.exp(shifted) / total[1], stepped, shifted, total[1])
        )


@dataclass(frozen=True)
class SoftmaxGrad(Op):
    """Compute the gradient of SoftmaxV2 from its result y and the gradient g of that result.

    All three have one shape, and the result is `y * (g - sum(g * y))`, with the sum over `axes`.
    """

    axes: Sequence[int] = (-1,)

    def layouts(self, softmax: TensorDesc, grad_softmax: TensorDesc) -> Descs:
        require_one_shape(softmax=softmax, grad_softmax=grad_softmax)
        return laid_out_as(addressable(softmax), softmax, grad_softmax)

    def kernel(self, softmax: Tensor, grad_softmax: Tensor, *, numerics: Numerics) -> Tensor:
        (y, g), desc = promoted(*self.arrays((softmax, grad_softmax), numerics)), softmax.desc
        axes = device_axes_of(desc, normal_axes(self.axes, desc.rank))
        return Tensor.like(desc, y * (g - (g * y).sum(axes, keepdims=True)))

    def cuts(self, y: TensorDesc, g: TensorDesc) -> list[Cut]:
        free = (axis for axis in range(y.rank) if axis not in normal_axes(self.axes, y.rank))
        return free_cuts(free, inputs=(0, 1))


class LogSoftmaxV2(_Softmax):
    """The logarithm of SoftmaxV2, without its underflow."""

    forms = LOG_SOFTMAX

    def row_steps(self, rows: Rows, numerics: Numerics) -> Callable[[Array], Array] | None:
        steps = self.steps((rows.desc,), numerics)
        return steps and partial(steps, rows)

    def normalise(self, x: Array, axes: tuple[int, ...]) -> Array:
        shifted = x - lax.stop_gradient(x.max(axes, keepdims=True, initial=-np.inf))
        # The sum is 1 and a rest; leaving the 1 out keeps the digits of a probability near 1.
        is_top = (shifted == 0).astype(x.dtype)
        ties = is_top.sum(axes, keepdims=True) - 1
        return shifted - jnp.log1p((jnp.exp(shifted) - is_top).sum(axes, keepdims=True) + ties)


@dataclass(frozen=True)
class HardMax(Op):
    """1 at the first largest value on `axis`, and 0 elsewhere."""

    axis: int = -1

    def layouts(self, x: TensorDesc) -> Descs:
        return (addressable(x),)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        def mark(x: Array, axis: int) -> Array:
            winners = lax.argmax(x, axis, np.int32)
            return jax.nn.one_hot(winners, x.shape[axis], dtype=x.dtype, axis=axis)

        return along_axis(mark, normal_axis(self.axis, x.desc.rank), x)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return free_cuts(axis for axis in range(x.rank) if axis != self.axis % x.rank)

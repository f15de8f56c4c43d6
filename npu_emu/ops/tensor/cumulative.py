"""Running totals along one axis, in whatever layout their input comes."""

import math
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax

from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.forms import WithForms, by_steps
from npu_emu.ops.core.lanes import addressable, along_axis, normal_axis
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.steps.sums import CUMSUM
from npu_emu.slicing import Cut
from npu_emu.target.kernel_steps import FORMULA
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

    def totals(self, x: Array, axis: int, desc: TensorDesc, numerics: Numerics) -> Array:
        """`accumulate`, as a chip does it for an input of `desc`."""
        return self.accumulate(x, axis)

    def layouts(self, x: TensorDesc) -> Descs:
        return (addressable(x),)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        desc = x.desc

        def totals(x: Array, axis: int) -> Array:
            if self.exclusive:
                shift = (-1, 1, 0) if self.reverse else (1, -1, 0)
                widths = [shift if a == axis else (0, 0, 0) for a in range(x.ndim)]
                x = lax.pad(x, jnp.asarray(self.neutral, x.dtype), widths)
            return self.totals(x, axis, desc, numerics)

        wide = Tensor.like(x.desc, numerics.widen(x.data))
        return along_axis(totals, normal_axis(self.axis, x.desc.rank), wide)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return free_cuts(axis for axis in range(x.rank) if axis != self.axis % x.rank)


class Cumsum(_Cumulative, WithForms):
    """y[i] = x[0] + ... + x[i] on `axis`."""

    forms, form_follows_shape = CUMSUM, True

    def accumulate(self, x: Array, axis: int) -> Array:
        return lax.cumsum(x, axis, self.reverse)

    def fp16_form(self, inputs: Descs, numerics: Numerics) -> str:
        assert inputs[0]
        shape, axis = inputs[0].origin_shape, normal_axis(self.axis, inputs[0].rank)
        is_last, form = axis == len(shape) - 1, self.listed_form(numerics)
        if is_last and shape[axis] < numerics.forms.cumsum_widens_below:
            return FORMULA
        # Several slices before an inner axis keep the cores busy, so no tiling cuts it.
        is_uncut = not is_last and math.prod(shape[:axis]) > 1
        return "in_turn" if form == "in_runs" and is_uncut else form

    def totals(self, x: Array, axis: int, desc: TensorDesc, numerics: Numerics) -> Array:
        steps, order = self.steps((desc,), numerics), -1 if self.reverse else 1
        if steps is None:
            return self.accumulate(x, axis)

        def stepped(x: Array) -> Array:
            return jnp.moveaxis(steps(jnp.moveaxis(x, axis, 0)[::order])[::order], 0, axis)

        return by_steps(self.accumulate(x, axis), stepped, x)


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

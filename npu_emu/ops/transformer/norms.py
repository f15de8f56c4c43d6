"""RMS normalisation, its gradient, and its fusion with a residual sum."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from npu_emu._base.arguments import as_tolerance
from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.cuts import free_cuts, normalising_cuts
from npu_emu.ops.core.online import Statistics, added
from npu_emu.ops.core.op import Backward
from npu_emu.ops.core.operands import Tensors, descs_of
from npu_emu.ops.transformer.base import (
    TransformerOp,
    working_dtype,
)
from npu_emu.ops.transformer.derivatives import with_backward
from npu_emu.ops.transformer.operands import like, require_dtype, require_floats, require_shape
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics import Numerics, exact
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32

Pair = tuple[Array, Array]


def row_mean(values: Array, gamma: Array) -> Array:
    """The mean over the axes that gamma has, which are kept with extent 1."""
    return exact.divide(values.sum(tuple(range(-gamma.ndim, 0)), keepdims=True), gamma.size)


def inverse_root(mean_square: Array, epsilon: float) -> Array:
    """rstd, by a square root and a division as in the device's kernels."""
    return exact.reciprocal(jnp.sqrt(mean_square + epsilon))


def weighted(values: Array, gamma: Array) -> Array:
    return values * lax.broadcast_to_rank(gamma, values.ndim)


@dataclass(frozen=True)
class RmsNorm(TransformerOp):
    """Normalise the last axes by their root mean square, and scale them.

    x and gamma give y = T(x * rstd * gamma) and rstd = 1 / sqrt(mean(x * x) + epsilon).

    gamma, in T or float32, has the shape of the last axes of x, which are the normalised ones.
    rstd is float32, and keeps those axes with extent 1.

    T(v) rounds v to the dtype of the first float input.
    """

    epsilon: float = 1e-6

    fp32_outputs = (1,)
    transcendental = True

    def validate(self) -> None:
        as_tolerance("epsilon", self.epsilon)

    def check(self, x: TensorDesc, gamma: TensorDesc) -> None:
        require_floats(x=x)
        _check_gamma(x, gamma)

    def compute(self, x: Array, gamma: Array) -> Pair:
        def formula(x: Array, gamma: Array) -> Pair:
            rstd = inverse_root(row_mean(x * x, gamma), self.epsilon)
            return weighted(x * rstd, gamma), rstd

        return with_backward(formula, _pull_back, x, gamma)

    def backward(self, x: TensorDesc, gamma: TensorDesc) -> list[Backward]:
        return [Backward(RmsNormGrad(), ("dy0", "x0", "y1", "x1"), (0, 1))]

    def cuts(self, x: TensorDesc, gamma: TensorDesc) -> list[Cut]:
        return free_cuts(range(x.rank - gamma.rank), outputs=(0, 1))

    def online_cuts(self, x: TensorDesc, gamma: TensorDesc) -> list[Cut]:
        return normalising_cuts([x, gamma], range(x.rank - gamma.rank, x.rank), [True, False])

    def statistics(self, *inputs: Tensor, numerics: Numerics) -> Statistics:
        return _count_and_squares(*self.arrays(inputs, numerics))

    merge = staticmethod(added)

    def finish(self, total: Statistics, *inputs: Tensor, numerics: Numerics) -> list[Tensor]:
        x, gamma = self.arrays(inputs, numerics)
        rstd = inverse_root(total[1] / total[0], self.epsilon)
        return [as_tensor(weighted(x * rstd, gamma)), as_tensor(rstd)]


@dataclass(frozen=True)
class RmsNormGrad(TransformerOp):
    """Compute the gradients of RmsNorm.

    dy, x, rstd and gamma give dx, in T, and dgamma, which is always float32.

    With h = x * rstd and g = dy * gamma:

        dx = T((g - h * mean(g * h)) * rstd)        dgamma = the sum over all rows of dy * h

    T(v) rounds v to the dtype of the first float input.
    """

    fp32_inputs = (2,)
    fp32_outputs = (1,)

    def check(self, dy: TensorDesc, x: TensorDesc, rstd: TensorDesc, gamma: TensorDesc) -> None:
        require_floats(x=x, dy=dy)
        require_dtype([FLOAT32], rstd=rstd)
        _check_gamma(x, gamma)
        require_shape([x.origin_shape], dy=dy)
        require_shape([x.origin_shape[: -gamma.rank] + (1,) * gamma.rank], rstd=rstd)

    def compute(self, dy: Array, x: Array, rstd: Array, gamma: Array) -> Pair:
        h, g = x * rstd, weighted(dy, gamma)
        along_h = (g * h).sum(tuple(range(-gamma.ndim, 0)), keepdims=True) / gamma.size
        return (g - h * along_h) * rstd, (dy * h).sum(tuple(range(x.ndim - gamma.ndim)))

    def cuts(self, dy: TensorDesc, x: TensorDesc, rstd: TensorDesc, gamma: TensorDesc) -> list[Cut]:
        both = AxisType.ELEMENTWISE, AxisType.REDUCESUM
        return [
            Cut(both[0], dict.fromkeys(range(3), (axis,)), {0: (axis,), 1: ()}, both)
            for axis in range(x.rank - gamma.rank)
        ]


@dataclass(frozen=True)
class AddRmsNorm(TransformerOp):
    """Add two tensors, and normalise the sum by its root mean square.

    x1, x2 and gamma give y, rstd and x = T(x1 + x2). Unlike RmsNorm, it rounds y twice.

        rstd = 1 / sqrt(mean(s * s) + epsilon)        y = T(T(s * rstd) * gamma)

    s is x in fp16, and the unrounded sum in bf16. The device has no backward for it: the gradient
    of both x1 and x2 is that of RmsNormGrad on x, plus the one that arrives at x.

    T(v) rounds v to the dtype of the first float input.
    """

    epsilon: float = 1e-6

    fp32_outputs = (1,)
    transcendental = True

    def validate(self) -> None:
        as_tolerance("epsilon", self.epsilon)

    def check(self, x1: TensorDesc, x2: TensorDesc, gamma: TensorDesc) -> None:
        require_floats(x1=x1, x2=x2)
        require_shape([x1.origin_shape], x2=x2)
        _check_gamma(x1, gamma)

    def kernel(self, x1: Tensor, x2: Tensor, gamma: Tensor, *, numerics: Numerics) -> list[Tensor]:
        dtype = working_dtype(x1.desc, x2.desc, gamma.desc)
        step = partial(numerics.step, dtype=dtype)

        def formula(total: Array, gamma: Array) -> tuple[Array, ...]:
            x = step(total)
            s = x if dtype == FLOAT16 else total
            rstd = inverse_root(row_mean(s * s, gamma), self.epsilon)
            return weighted(step(s * rstd), gamma), rstd, x

        def backward(dy: tuple[Array, ...], y: tuple[Array, ...], _: Array, gamma: Array) -> Pair:
            dx, dgamma = _pull_back((dy[0], dy[1]), (y[0], y[1]), y[2], gamma)
            return dx + dy[2], dgamma

        first, second, weights = self.arrays((x1, x2, gamma), numerics)
        return list(map(as_tensor, with_backward(formula, backward, first + second, weights)))

    def cuts(self, x1: TensorDesc, x2: TensorDesc, gamma: TensorDesc) -> list[Cut]:
        return free_cuts(range(x1.rank - gamma.rank), (0, 1), (0, 1, 2))

    def online_cuts(self, x1: TensorDesc, x2: TensorDesc, gamma: TensorDesc) -> list[Cut]:
        axes = range(x1.rank - gamma.rank, x1.rank)
        return normalising_cuts([x1, x2, gamma], axes, [True, False, True])

    def statistics(self, *inputs: Tensor, numerics: Numerics) -> Statistics:
        s, _, gamma = self._sums(inputs, numerics)
        return _count_and_squares(s, gamma)

    merge = staticmethod(added)

    def finish(self, total: Statistics, *inputs: Tensor, numerics: Numerics) -> list[Tensor]:
        s, x, gamma = self._sums(inputs, numerics)
        rstd = inverse_root(total[1] / total[0], self.epsilon)
        y = weighted(numerics.step(s * rstd, dtype=working_dtype(*descs_of(inputs))), gamma)
        return list(map(as_tensor, (y, rstd, x)))

    def _sums(self, inputs: Tensors, numerics: Numerics) -> tuple[Array, Array, Array]:
        """s, x and gamma."""
        (first, second, gamma), dtype = (
            self.arrays(inputs, numerics),
            working_dtype(*descs_of(inputs)),
        )
        x = numerics.step(first + second, dtype=dtype)
        return x if dtype == FLOAT16 else first + second, x, gamma


def _count_and_squares(x: Array, gamma: Array) -> Statistics:
    return jnp.asarray(gamma.size, x.dtype), (x * x).sum(
        tuple(range(-gamma.ndim, 0)), keepdims=True
    )


def _check_gamma(x: TensorDesc, gamma: TensorDesc) -> None:
    require_dtype([*like(x.dtype), FLOAT32], gamma=gamma)
    require(
        gamma.rank and gamma.origin_shape == x.origin_shape[-gamma.rank :],
        f"gamma must have the shape of the last axes of {x.origin_shape}, not {gamma.origin_shape}",
    )


def _pull_back(cotangents: Pair, outputs: Pair, x: Array, gamma: Array) -> Pair:
    """RmsNormGrad, and the gradient through rstd, which a device's backward has no input for."""
    (dy, drstd), (_, rstd) = cotangents, outputs
    dx, dgamma = RmsNormGrad().compute(dy, x, rstd, gamma)
    return dx - drstd * (rstd * rstd / gamma.size) * (x * rstd), dgamma

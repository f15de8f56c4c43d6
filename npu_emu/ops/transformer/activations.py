"""FastGelu, the gated activations SwiGlu and GeGlu, and their gradients."""

import math
from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid

from npu_emu._base.arguments import require_choice, require_type
from npu_emu.errors import blame, require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.lanes import normal_axis, with_extents
from npu_emu.ops.core.op import Backward
from npu_emu.ops.transformer.base import (
    TransformerOp,
    working_dtype,
)
from npu_emu.ops.transformer.derivatives import linear_step, with_backward
from npu_emu.ops.transformer.operands import (
    normalise_flags,
    require_floats,
    require_shape,
)
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import FLOAT16

Pair = tuple[Array, Array]

_FAST_GELU_RATE = 1.702
_TANH_RATE, _TANH_CUBIC = math.sqrt(8 / math.pi), 0.044715
_FLAT_BEYOND = 100.0
"""Here every slope has long been 0 or 1, and no power of x overflows yet."""


def fast_gelu(x: Array) -> Array:
    return x * sigmoid(_FAST_GELU_RATE * x)


def tanh_gelu(x: Array) -> Array:
    return x * sigmoid(_TANH_RATE * (x + _TANH_CUBIC * x**3))


def _erf_gelu(x: Array) -> Array:
    return x * (lax.erfc(-x * math.sqrt(0.5)) / 2)


def _silu_slope(x: Array) -> Array:
    return sigmoid(x) * (1 + x * sigmoid(-x))


def _tanh_gelu_slope(x: Array) -> Array:
    x = jnp.clip(x, -_FLAT_BEYOND, _FLAT_BEYOND)
    z, z_slope = _TANH_RATE * (x + _TANH_CUBIC * x**3), _TANH_RATE * (1 + 3 * _TANH_CUBIC * x**2)
    return sigmoid(z) * (1 + x * z_slope * sigmoid(-z))


def _erf_gelu_slope(x: Array) -> Array:
    return lax.erfc(-x * math.sqrt(0.5)) / 2 + x * jnp.exp(-x * x / 2) / math.sqrt(2 * math.pi)


@dataclass(frozen=True)
class FastGelu(TransformerOp):
    """Approximate GELU for each element: y = T(x * sigmoid(1.702 * x)).

    T(v) rounds v to the dtype of the first float input.
    """

    transcendental = True

    def check(self, x: TensorDesc) -> None:
        require_floats(x=x)

    def compute(self, x: Array) -> Array:
        return with_backward(fast_gelu, lambda dy, _, x: [FastGeluGrad().compute(dy, x)], x)

    def backward(self, x: TensorDesc) -> list[Backward]:
        return [Backward(FastGeluGrad(), ("dy0", "x0"), (0,))]

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return free_cuts(range(x.rank))


@dataclass(frozen=True)
class FastGeluGrad(TransformerOp):
    """Compute the gradient of FastGelu.

    dy and x give z = T(dy * s * (1 + 1.702 * x * (1 - s))), with s = sigmoid(1.702 * x).

    T(v) rounds v to the dtype of the first float input.
    """

    transcendental = True

    def check(self, dy: TensorDesc, x: TensorDesc) -> None:
        require_floats(x=x, dy=dy)
        require_shape([x.origin_shape], dy=dy)

    def compute(self, dy: Array, x: Array) -> Array:
        return dy * _silu_slope(_FAST_GELU_RATE * x)

    def cuts(self, dy: TensorDesc, x: TensorDesc) -> list[Cut]:
        return free_cuts(range(x.rank), (0, 1))


@dataclass(frozen=True)
class _Gated(TransformerOp):
    """An operator on the two halves of x along `dim`."""

    dim: int = -1

    transcendental = True

    def validate(self) -> None:
        require_type("dim", self.dim, int, "the number of an axis")

    def check_halves(self, x: TensorDesc, **halves: TensorDesc) -> None:
        require_floats(x=x, **halves)
        with blame("dim"):
            axis = normal_axis(self.dim, x.rank)
        length = x.origin_shape[axis]
        require(length % 2 == 0, f"x must have an even length on axis {axis}, not {length}")
        require_shape([with_extents(x, {axis: length // 2}).origin_shape], **halves)

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        rank, outputs = inputs[0].rank, self.infer(*inputs).outputs
        others = (axis for axis in range(rank) if axis != self.dim % rank)
        return free_cuts(others, range(len(inputs)), range(len(outputs)))


@dataclass(frozen=True)
class SwiGlu(_Gated):
    """Multiply one half of a tensor by the SiLU of the other.

    With a and b the halves of x along `dim`, y = T(a * sigmoid(a) * b).

    T(v) rounds v to the dtype of the first float input.
    """

    def check(self, x: TensorDesc) -> None:
        self.check_halves(x)

    def compute(self, x: Array) -> Array:
        def formula(x: Array) -> Array:
            a, b = jnp.split(x, 2, self.dim)
            return a * sigmoid(a) * b

        return with_backward(formula, lambda dy, _, x: [SwiGluGrad(self.dim).compute(dy, x)], x)

    def backward(self, x: TensorDesc) -> list[Backward]:
        return [Backward(SwiGluGrad(self.dim), ("dy0", "x0"), (0,))]


@dataclass(frozen=True)
class SwiGluGrad(_Gated):
    """Compute the gradient of SwiGlu.

    y_grad and x give x_grad, which joins da and db along `dim`. With s = sigmoid(a):

    da = T(y_grad * b * s * (1 + a * (1 - s)))        db = T(y_grad * a * s)

    T(v) rounds v to the dtype of the first float input.
    """

    def check(self, y_grad: TensorDesc, x: TensorDesc) -> None:
        self.check_halves(x, y_grad=y_grad)

    def compute(self, y_grad: Array, x: Array) -> Array:
        a, b = jnp.split(x, 2, self.dim)
        return jnp.concatenate([y_grad * b * _silu_slope(a), y_grad * (a * sigmoid(a))], self.dim)


@dataclass(frozen=True)
class _GeluGated(_Gated):
    approximate: int = 1
    activate_left: bool = False

    def validate(self) -> None:
        super().validate()
        require_choice("approximate", self.approximate, (0, 1))
        normalise_flags(self, "activate_left")

    def split(self, x: Array) -> Pair:
        """The gate u, and the other half w."""
        left, right = jnp.split(x, 2, self.dim)
        return (left, right) if self.activate_left else (right, left)

    def join(self, u: Array, w: Array) -> Array:
        return jnp.concatenate([u, w] if self.activate_left else [w, u], self.dim)

    def slope(self, u: Array) -> Array:
        return _tanh_gelu_slope(u) if self.approximate else _erf_gelu_slope(u)


@dataclass(frozen=True)
class GeGluV2(_GeluGated):
    """Multiply one half of a tensor by the GELU of the other.

    x gives y and gelu = T(G(u)). In fp16 y = T(gelu * w), and otherwise y = T(G(u) * w).

    The gate u is the second half of x along `dim`, or the first with `activate_left`, and w is the
    other. G is GELU: in its tanh form if `approximate` is 1, and with erf if it is 0.

    T(v) rounds v to the dtype of the first float input.
    """

    def check(self, x: TensorDesc) -> None:
        self.check_halves(x)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> list[Tensor]:
        dtype = x.desc.dtype
        gradient = partial(self._backward_op().gradient, dtype=dtype, numerics=numerics)

        def formula(x: Array) -> Pair:
            u, w = self.split(x)
            wide = tanh_gelu(u) if self.approximate else _erf_gelu(u)
            gelu = numerics.step(wide, dtype)
            return (gelu if dtype == FLOAT16 else wide) * w, gelu

        def backward(dy: Pair, y: Pair, x: Array) -> list[Array]:
            # The device's backward has no input for a gradient that arrives at gelu.
            u, w = self.split(x)
            return [gradient(dy[0], x, y[1]) + self.join(dy[1] * self.slope(u), jnp.zeros_like(w))]

        return list(map(as_tensor, with_backward(formula, backward, numerics.widen(x.data))))

    def backward(self, x: TensorDesc) -> list[Backward]:
        return [Backward(self._backward_op(), ("dy0", "x0", "y1"), (0,))]

    def _backward_op(self) -> "GeGluGradV2":
        return GeGluGradV2(self.dim, self.approximate, self.activate_left)


@dataclass(frozen=True)
class GeGluGradV2(_GeluGated):
    """Compute the gradient of GeGluV2.

    dy, x and gelu give dx, which joins du = T(G'(u) * dy * w) and dw = T(dy * gelu) as x does.

    In fp16, dy * w is rounded first.

    T(v) rounds v to the dtype of the first float input.
    """

    def check(self, dy: TensorDesc, x: TensorDesc, gelu: TensorDesc) -> None:
        self.check_halves(x, dy=dy, gelu=gelu)

    def kernel(self, dy: Tensor, x: Tensor, gelu: Tensor, *, numerics: Numerics) -> Tensor:
        dtype = working_dtype(dy.desc, x.desc, gelu.desc)
        arrays = self.arrays((dy, x, gelu), numerics)
        return as_tensor(self.gradient(*arrays, dtype=dtype, numerics=numerics))

    def gradient(
        self, dy: Array, x: Array, gelu: Array, *, dtype: np.dtype, numerics: Numerics
    ) -> Array:
        u, w = self.split(x)
        at_gelu = linear_step(dy * w, dtype, numerics) if dtype == FLOAT16 else dy * w
        return self.join(at_gelu * self.slope(u), dy * gelu)

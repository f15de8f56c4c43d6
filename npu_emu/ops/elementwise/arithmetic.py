"""Elementwise arithmetic, comparisons, logic, and the activations that have no attributes."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from npu_emu.errors import NpuEmuError
from npu_emu.layout import Format, TensorDesc
from npu_emu.ops.core.broadcasting import Elementwise, ElementwiseWithForms, elementwise, promote
from npu_emu.ops.core.forms import by_steps
from npu_emu.ops.core.op import Backward
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.nn.relu_grad import ReluGrad
from npu_emu.ops.steps import activations, functions
from npu_emu.target.kernel_steps import FORMULA
from npu_emu.target.numerics import Numerics, exact
from npu_emu.target.numerics.dtypes import is_float


def _promoting(formula: Callable[..., Array]) -> Callable[..., Array]:
    """`formula` on operands that are first cast to one dtype."""
    return lambda *operands: formula(*promote(*operands))


def _divide(x: Array, y: Array) -> Array:
    x, y = promote(x, y)
    return exact.divide(x, y) if is_float(x.dtype) else lax.div(*jnp.broadcast_arrays(x, y))


def _fold(combine: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda *operands: functools.reduce(_promoting(combine), operands)


def _clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    """x keeps the whole gradient on a bound, where jnp.clip would halve it."""
    for bound, is_beyond in ((low, jnp.less), (high, jnp.greater)):
        if bound is not None:
            x, limit = promote(x, bound)
            x = jnp.where(is_beyond(x, limit), limit, x)
    return x


def _prelu(x: Array, slope: Array) -> Array:
    x, slope = promote(x, slope)
    return jnp.where(x > 0, x, slope * x)


def _select(condition: Array, x: Array, y: Array) -> Array:
    chosen, other = promote(x, y)
    return jnp.where(condition, chosen, other)


Add = elementwise("Add", _promoting(jnp.add), "Compute x1 + x2, with NumPy's broadcasting.")
Sub = elementwise("Sub", _promoting(jnp.subtract), "Compute x1 - x2, with NumPy's broadcasting.")
Mul = elementwise("Mul", _promoting(jnp.multiply), "Compute x1 * x2, with NumPy's broadcasting.")
RealDiv = elementwise(
    "RealDiv",
    _divide,
    "Compute x / y, with NumPy's broadcasting. A quotient of integers is truncated towards zero.",
    forms=functions.REAL_DIV,
)
Mod = elementwise("Mod", _promoting(jnp.fmod))
FloorMod = elementwise("FloorMod", _promoting(jnp.mod))
AddN = elementwise("AddN", _fold(jnp.add))
MeanN = elementwise("MeanN", lambda *terms: exact.divide(_fold(jnp.add)(*terms), len(terms)))
Maximum = elementwise("Maximum", _fold(jnp.maximum), exact=True)
Minimum = elementwise("Minimum", _fold(jnp.minimum), exact=True)
SelectV2 = elementwise("SelectV2", _select, exact=True)

Abs = elementwise("Abs", jnp.abs)
Neg = elementwise("Neg", jnp.negative)
Sign = elementwise("Sign", jnp.sign)
Ceil = elementwise("Ceil", jnp.ceil)
Floor = elementwise("Floor", jnp.floor)
Round = elementwise("Round", jnp.round)
Reciprocal = elementwise("Reciprocal", jnp.reciprocal)
Sqrt = elementwise("Sqrt", jnp.sqrt, transcendental=True, forms=functions.SQRT)
Exp = elementwise("Exp", jnp.exp, "Compute e^x for each element.", transcendental=True)
Expm1 = elementwise("Expm1", jnp.expm1, transcendental=True)
Log1p = elementwise("Log1p", jnp.log1p, transcendental=True)
Erf = elementwise("Erf", lax.erf, transcendental=True, forms=functions.ERF)

Sin = elementwise("Sin", jnp.sin, transcendental=True, forms=functions.SIN)
Cos = elementwise("Cos", jnp.cos, transcendental=True, forms=functions.COS)
Tan = elementwise("Tan", jnp.tan, transcendental=True)
Asin = elementwise("Asin", jnp.arcsin, transcendental=True)
Acos = elementwise("Acos", jnp.arccos, transcendental=True)
Atan = elementwise("Atan", jnp.arctan, transcendental=True)
Sinh = elementwise("Sinh", jnp.sinh, transcendental=True)
Cosh = elementwise("Cosh", jnp.cosh, transcendental=True)
Tanh = elementwise("Tanh", jnp.tanh, transcendental=True, forms=activations.TANH)
Asinh = elementwise("Asinh", jnp.arcsinh, transcendental=True)
Acosh = elementwise("Acosh", jnp.arccosh, transcendental=True)
Atanh = elementwise("Atanh", jnp.arctanh, transcendental=True)

PRelu = elementwise("PRelu", _prelu)
Softplus = elementwise("Softplus", jax.nn.softplus, transcendental=True, forms=activations.SOFTPLUS)
Softsign = elementwise("Softsign", jax.nn.soft_sign)
HardSwish = elementwise("HardSwish", jax.nn.hard_swish)
Mish = elementwise("Mish", jax.nn.mish, transcendental=True, forms=activations.MISH)

Equal = elementwise("Equal", _promoting(jnp.equal))
Less = elementwise("Less", _promoting(jnp.less))
LessEqual = elementwise("LessEqual", _promoting(jnp.less_equal))
Greater = elementwise("Greater", _promoting(jnp.greater))
GreaterEqual = elementwise("GreaterEqual", _promoting(jnp.greater_equal))
IsNan = elementwise("IsNan", jnp.isnan)
LogicalNot = elementwise("LogicalNot", jnp.logical_not)
LogicalAnd = elementwise("LogicalAnd", jnp.logical_and)
LogicalOr = elementwise("LogicalOr", jnp.logical_or)
LogicalXor = elementwise("LogicalXor", jnp.logical_xor)

Invert = elementwise("Invert", jnp.invert)
BitwiseAnd = elementwise("BitwiseAnd", _promoting(jnp.bitwise_and))
BitwiseOr = elementwise("BitwiseOr", _promoting(jnp.bitwise_or))
BitwiseXor = elementwise("BitwiseXor", _promoting(jnp.bitwise_xor))
LeftShift = elementwise("LeftShift", _promoting(jnp.left_shift))
RightShift = elementwise("RightShift", _promoting(jnp.right_shift))


class Relu(Elementwise):
    """Compute y = max(x, 0) for each element. The gradient at 0 is 0, as on the device."""

    exact = True

    def compute(self, x: Array) -> Array:
        # A select is quicker than jnp.maximum, whose gradient at 0 is 0.5.
        return jnp.where(x <= 0, 0, x)

    def backward(self, x: TensorDesc) -> list[Backward]:
        return [Backward(ReluGrad(), reads=("dy0", "x0"), gives=(0,))]


class ClipByValue(Elementwise):
    """x within its bounds. Where they cross, ONNX gives the upper one and a chip the lower."""

    exact = True
    compute = staticmethod(_clip)

    def _on_lanes(self, operands: Sequence[Any], inputs: Descs, numerics: Numerics) -> Array:
        x, low, high, *_ = *operands, None, None
        if numerics.forms.clip_upper_first:
            return _clip(_clip(x, high=high), low)
        return _clip(x, low, high)


class Sigmoid(ElementwiseWithForms):
    """1 / (1 + exp(-x))."""

    forms = activations.SIGMOID
    transcendental = True

    def compute(self, x: Array) -> Array:
        return jax.nn.sigmoid(x)

    def fp16_form(self, inputs: Descs, numerics: Numerics) -> str:
        return self.listed_form(numerics, "sigmoid_after_cube" if self.choice.joins_cube else None)


class Log(ElementwiseWithForms):
    """The natural logarithm."""

    forms, form_follows_shape = functions.LOG, True
    transcendental = True

    def compute(self, x: Array) -> Array:
        return jnp.log(x)

    def fp16_form(self, inputs: Descs, numerics: Numerics) -> str:
        is_nz = inputs[0] and inputs[0].format is Format.FRACTAL_NZ
        return self.listed_form(numerics) if is_nz else FORMULA


@dataclass(frozen=True)
class IsInf(Elementwise):
    """True where x is -inf, if `detect_negative`, and where it is +inf, if `detect_positive`."""

    detect_negative: bool = True
    detect_positive: bool = True

    def compute(self, x: Array) -> Array:
        return jnp.isinf(x) & jnp.where(x < 0, self.detect_negative, self.detect_positive)


@dataclass(frozen=True)
class Pow(ElementwiseWithForms):
    """x^y, in the dtype of x. A constant y may be given as the attribute `exponent` instead."""

    exponent: float | None = None

    forms = functions.POW
    transcendental = True

    def _on_lanes(self, operands: Sequence[Any], inputs: Descs, numerics: Numerics) -> Array:
        formula, steps = self.compute(*operands), self.steps(inputs, numerics)
        if steps is None:
            return formula

        def stepped(x: Array, y: Array | None = None) -> Array:
            exponent = self.exponent if y is None else y.astype(x.dtype)
            return steps(x, exponent, lambda base: self.compute(base, y))

        return by_steps(formula, stepped, *operands)

    def compute(self, x: Array, y: Array | None = None) -> Array:
        if y is None:
            if self.exponent is None:
                raise NpuEmuError("it needs a second input or the attribute exponent")
            if float(self.exponent).is_integer() and 0 <= self.exponent <= 4:
                return lax.integer_pow(x, int(self.exponent))
            y = jnp.asarray(self.exponent)
        if is_float(x.dtype):
            return _power(x, y.astype(x.dtype))
        if is_float(y.dtype):
            return jnp.power(x.astype(float), y.astype(float)).astype(x.dtype)
        # Only 1 and -1 have integer reciprocals.
        return jnp.where((y < 0) & (jnp.abs(x) != 1), 0, x ** jnp.abs(y).astype(x.dtype))


@jax.custom_jvp
def _power(x: Array, y: Array) -> Array:
    return jnp.where(y == 2, x * x, x**y)


@_power.defjvp
def _power_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (x, y), (dx, dy) = primals, tangents
    result = _power(x, y)
    # The slope in y is undefined unless x > 0; zero there keeps a squared term trainable.
    by_y = jnp.where(x > 0, result * jnp.log(jnp.where(x > 0, x, 1)), 0)
    return result, jnp.where(y == 0, 0, y * x ** (y - 1)) * dx + by_y * dy

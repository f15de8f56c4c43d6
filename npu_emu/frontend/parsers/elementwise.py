"""Elementwise nodes."""

from typing import Literal

import numpy as np

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.registry import before, parser, since
from npu_emu.ops import Op
from npu_emu.ops.elementwise import activations, arithmetic
from npu_emu.target.numerics.dtypes import is_float

_SAME_NAME = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh Equal
    Erf Exp Expm1 Floor Greater HardSwish Less Log Log1p Mish Mul Neg PRelu Reciprocal Relu Round
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh
"""
_WITHOUT_ATTRIBUTES: dict[str, type[Op]] = {
    **{name: getattr(arithmetic, name) for name in _SAME_NAME.split()},
    "And": arithmetic.LogicalAnd,
    "BitwiseNot": arithmetic.Invert,
    "Div": arithmetic.RealDiv,
    "GreaterOrEqual": arithmetic.GreaterEqual,
    "IsNaN": arithmetic.IsNan,
    "LessOrEqual": arithmetic.LessEqual,
    "Max": arithmetic.Maximum,
    "Mean": arithmetic.MeanN,
    "Min": arithmetic.Minimum,
    "Not": arithmetic.LogicalNot,
    "Or": arithmetic.LogicalOr,
    "Sum": arithmetic.AddN,
    "Where": arithmetic.SelectV2,
    "Xor": arithmetic.LogicalXor,
}
for _op_type, _op in _WITHOUT_ATTRIBUTES.items():
    parser(_op_type)(_op)
parser("Clip", opsets=since(11))(arithmetic.ClipByValue)


@parser("Clip", opsets=before(11))
def clip(node: Emitter, x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    with np.errstate(over="ignore"):
        bounds = [None if bound is None else node.constant(bound, x.dtype) for bound in (min, max)]
    return node.emit(arithmetic.ClipByValue(), x, *bounds)


@parser("Pow")
def power(node: Emitter, x: Value, y: Value) -> Value:
    exponent = node.known(y)
    if exponent is not None and exponent.size == 1 and y.rank <= x.rank and is_float(x.dtype):
        return node.emit(arithmetic.Pow(float(exponent.item())), x)
    return node.emit(arithmetic.Pow(), x, y)


@parser("Mod")
def mod(*, fmod: bool = False) -> Op:
    return arithmetic.Mod() if fmod else arithmetic.FloorMod()


@parser("BitShift")
def bit_shift(*, direction: Literal["LEFT", "RIGHT"]) -> Op:
    return arithmetic.LeftShift() if direction == "LEFT" else arithmetic.RightShift()


@parser("IsInf")
def is_inf(*, detect_negative: bool = True, detect_positive: bool = True) -> Op:
    return arithmetic.IsInf(detect_negative, detect_positive)


@parser("LeakyRelu")
def leaky_relu(*, alpha: float = 0.01) -> Op:
    return activations.LeakyRelu(alpha)


@parser("Elu")
def elu(*, alpha: float = 1.0) -> Op:
    return activations.Elu(alpha)


@parser("Selu")
def selu(*, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Op:
    return activations.Elu(alpha, scale=gamma)


@parser("Celu")
def celu(*, alpha: float = 1.0) -> Op:
    require(alpha, "alpha must not be 0")
    return activations.Elu(alpha, input_scale=1 / alpha)


@parser("ThresholdedRelu")
def thresholded_relu(*, alpha: float = 1.0) -> Op:
    return activations.ThresholdedRelu(alpha)


@parser("Shrink")
def shrink(*, bias: float = 0.0, lambd: float = 0.5) -> Op:
    return activations.Shrink(lambd, bias)


@parser("HardSigmoid")
def hard_sigmoid(*, alpha: float = 0.2, beta: float = 0.5) -> Op:
    return activations.HardSigmoid(alpha, beta)


@parser("Swish")
def swish(*, alpha: float = 1.0) -> Op:
    return activations.Swish(alpha)


@parser("Gelu")
def gelu(*, approximate: Literal["none", "tanh"] = "none") -> Op:
    return activations.Gelu(approximate == "tanh")

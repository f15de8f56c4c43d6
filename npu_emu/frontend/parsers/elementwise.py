"""Elementwise nodes, and casts."""

from typing import Literal

from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.table import parser
from npu_emu.frontend.tensors import onnx_dtype
from npu_emu.graph import Value
from npu_emu.numerics.dtypes import is_float
from npu_emu.ops import Cast, Op, elementwise

_WITHOUT_ATTRIBUTES: dict[str, type[Op]] = {
    "Add": elementwise.Add,
    "Div": elementwise.RealDiv,
    "Erf": elementwise.Erf,
    "Exp": elementwise.Exp,
    "Log": elementwise.Log,
    "Mul": elementwise.Mul,
    "Relu": elementwise.Relu,
    "Sigmoid": elementwise.Sigmoid,
    "Sqrt": elementwise.Sqrt,
    "Sub": elementwise.Sub,
    "Sum": elementwise.AddN,
    "Tanh": elementwise.Tanh,
}
for _op_type, _op in _WITHOUT_ATTRIBUTES.items():
    parser(_op_type)(_op)


@parser("Gelu")
def gelu(*, approximate: Literal["none", "tanh"] = "none") -> Op:
    return elementwise.Gelu(approximate == "tanh")


@parser("Pow")
def power(node: Emitter, x: Value, y: Value) -> Value:
    exponent = node.known(y)
    if exponent is not None and exponent.size == 1 and y.rank <= x.rank and is_float(x.dtype):
        return node.emit(elementwise.Pow(float(exponent.item())), x)
    return node.emit(elementwise.Pow(), x, y)


@parser("Cast")
def cast(node: Emitter, x: Value, *, to: int) -> Value:
    dtype = onnx_dtype(to)
    return x if dtype == x.dtype else node.emit(Cast(dtype), x)

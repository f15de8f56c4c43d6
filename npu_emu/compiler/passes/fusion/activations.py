"""Elementwise formulas that become one operator: Gelu, Mish, Square and Muls."""

import math
from functools import partial

from npu_emu.compiler.graph import Node
from npu_emu.compiler.graph.rewrite import Pattern
from npu_emu.compiler.passes.fusion.rules import Fuser, FusionRule, expect
from npu_emu.ops import Add, Mul, RealDiv
from npu_emu.ops.elementwise.activations import Gelu
from npu_emu.ops.elementwise.arithmetic import Erf, Mish, Pow, Reciprocal, Softplus, Tanh
from npu_emu.ops.elementwise.fused import Muls, Square
from npu_emu.target.numerics.dtypes import FLOAT32, is_float

_CONSTANT_TOLERANCE = 1e-5
_LEAST_DIVISOR = 1e-6


def exponent_of(power: Node, fuser: Fuser) -> float | None:
    assert isinstance(power.op, Pow)
    return fuser.scalar(power.reads[1]) if power.op.exponent is None else power.op.exponent


def _expect_constants(fuser: Fuser, **wanted: float) -> None:
    for name, number in wanted.items():
        found = fuser.scalar(fuser.match[name])
        is_close = found is not None and abs(found - number) <= _CONSTANT_TOLERANCE
        expect(
            is_close, f"it has {'a tensor' if found is None else found} in place of {number:.6g}"
        )
    keeps_shape = fuser.match.root.results[0].shape == fuser.match["x"].shape
    expect(keeps_shape, "its constants have a higher rank than its input")


def _erf_gelu(fuser: Fuser) -> Node:
    match = fuser.match
    expect(
        isinstance(match.nodes["scaled"].op, RealDiv), "it multiplies where ATC expects x / sqrt(2)"
    )
    _expect_constants(fuser, root=math.sqrt(2), one=1, half=0.5)
    # The device has only the tanh form.
    op = Gelu(approximate=not fuser.is_exact)
    return match.fuse(op, match["x"], name=fuser.named_after(match.root, "Gelu"))


def _tanh_gelu(fuser: Fuser) -> Node:
    match = fuser.match
    cube = match.nodes["cube"]
    expect(exponent_of(cube, fuser) == 3, "its Pow is not by the constant 3")
    _expect_constants(fuser, cubic=0.044715, slope=math.sqrt(2 / math.pi), one=1, half=0.5)
    return match.fuse(Gelu(approximate=True), match["x"], name=fuser.named_after(cube, "Gelu"))


def _mish(fuser: Fuser) -> Node:
    return fuser.match.fuse(Mish(), fuser.match["x"], main=fuser.match.root)


def _square(fuser: Fuser) -> Node | None:
    power, x = fuser.match.root, fuser.match["x"]
    if exponent_of(power, fuser) != 2 or power.results[0].desc != x.desc:
        return None
    return fuser.match.fuse(Square(), x, name=fuser.named_after(power, "Square"))


def _multiplication(fuser: Fuser) -> Node | None:
    x, divisor = fuser.match["x"], fuser.match["divisor"]
    number = fuser.scalar(divisor) if divisor.dtype == FLOAT32 and is_float(x.dtype) else None
    if number is None or not abs(number) > _LEAST_DIVISOR or fuser.is_exact:
        return None
    name = fuser.named_after(fuser.match.root, "Muls")
    return fuser.match.fuse(Muls(), x, fuser.weight(Reciprocal(), divisor), name=name)


_times = partial(Pattern, Mul, commutes=True)
_plus = partial(Pattern, Add, commutes=True)


def _halved_products(curve: Pattern) -> list[Pattern]:
    """(x * 0.5) * (curve + 1), and (x * (curve + 1)) * 0.5."""
    raised = _plus(curve, "one")
    return [_times(_times("x", "half"), raised), _times(_times("x", raised), "half")]


_ERF = Pattern(Erf, Pattern((RealDiv, Mul), "x", "root", name="scaled"))
_TANH = Pattern(Tanh, _times(_plus("x", _times(Pattern(Pow, "x", name="cube"), "cubic")), "slope"))

FORMULAS = [
    *(FusionRule("GeluONNXFusionPass", pattern, _erf_gelu) for pattern in _halved_products(_ERF)),
    *(FusionRule("GeluFusionPass", pattern, _tanh_gelu) for pattern in _halved_products(_TANH)),
    FusionRule("SoftplusTanhMulPass", _times("x", Pattern(Tanh, Pattern(Softplus, "x"))), _mish),
]
# These would spoil the patterns above and those of the layer norm, so they come last.
SINGLE_NODES = [
    FusionRule("Pow2SquareFusionPass", Pattern(Pow, "x"), _square),
    FusionRule("RealDiv2MulsFusionPass", Pattern(RealDiv, "x", "divisor"), _multiplication),
]

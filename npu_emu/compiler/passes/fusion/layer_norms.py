"""A layer norm that is written out in parts becomes one operator, with float32 inside."""

from functools import partial

from npu_emu.compiler.graph import Node, Value
from npu_emu.compiler.graph.rewrite import Pattern
from npu_emu.compiler.passes.fusion.activations import exponent_of
from npu_emu.compiler.passes.fusion.rules import Fuser, FusionRule, expect
from npu_emu.ops import Add, Cast, LayerNorm, Mul, RealDiv, ReduceMean, Sub
from npu_emu.ops.core.lanes import normal_axes
from npu_emu.ops.elementwise.arithmetic import Pow, Sqrt
from npu_emu.ops.elementwise.fused import Fill

_LARGEST_EPSILON = 0.1

_MEAN = Pattern(ReduceMean, "x", name="mean")
# The numerator and the square may read one Sub, or one each.
_CENTRED, _CENTRED_AGAIN = (Pattern(Sub, "x", _MEAN, name=name) for name in ("centred", "again"))
_SQUARES = [
    Pattern(Pow, _CENTRED_AGAIN, name="square"),
    Pattern(Pow, Pattern(Cast, _CENTRED_AGAIN), name="square"),
    Pattern(Mul, _CENTRED_AGAIN, _CENTRED_AGAIN, name="square"),
]


def _normalised(square: Pattern) -> Pattern:
    variance = Pattern(ReduceMean, square, name="variance")
    deviation = Pattern(Sqrt, Pattern(Add, variance, "epsilon", commutes=True))
    return Pattern(RealDiv, _CENTRED, deviation)


def _with_affine(normalised: Pattern) -> Pattern:
    return Pattern(Add, Pattern(Mul, normalised, "gamma", commutes=True), "beta", commutes=True)


def _layer_norm(has_two_subs: bool, fuser: Fuser) -> Node | None:
    match, x = fuser.match, fuser.match["x"]
    if (match.nodes["centred"] is not match.nodes["again"]) != has_two_subs:
        return None
    axes, square = _reduced_axes(match.nodes["mean"], x), match.nodes["square"]
    expect(axes == _reduced_axes(match.nodes["variance"], x), "its means are over different axes")
    expect(axes and axes == tuple(range(axes[0], x.rank)), "its means are not over the last axes")
    expect(not has_two_subs or len(axes) == 1, "with two Subs, only the last axis may be reduced")
    if isinstance(square.op, Pow):
        expect(exponent_of(square, fuser) == 2, "its Pow is not by the constant 2")
    else:
        expect(has_two_subs, "it squares one Sub's result by a Mul, where ATC expects Pow(d, 2)")
    epsilon = fuser.scalar(match["epsilon"])
    expect(epsilon is not None, "its epsilon is not a constant scalar")
    assert epsilon is not None
    expect(epsilon <= _LARGEST_EPSILON, f"its epsilon is above {_LARGEST_EPSILON}")
    expect(
        match.root.results[0].desc == x.desc, "its result differs from its input in shape or dtype"
    )

    shape = x.shape[axes[0] :]
    affine = [match.values[name] for name in ("gamma", "beta") if name in match.values]
    if not all(weight.is_weight and weight.shape == shape for weight in affine):
        return None
    op = LayerNorm(axes[0], axes[0], epsilon)
    weights = affine or [fuser.weight(Fill(shape, 1, x.dtype))]
    return match.fuse(op, x, *weights, name=fuser.named_after(match.root, "LayerNorm"))


def _reduced_axes(mean: Node, x: Value) -> tuple[int, ...]:
    assert isinstance(mean.op, ReduceMean)
    expect(mean.op.keep_dims, "a mean has keepdims 0")
    return normal_axes(mean.op.axes, x.rank)


RULES = [
    FusionRule(name, wrap(_normalised(square)), partial(_layer_norm, has_two_subs))
    for wrap in (_with_affine, lambda bare: bare)
    for name, has_two_subs in {
        "LayerNormONNXFusionPass": False,
        "LayerNormONNXMULFusionPass": True,
    }.items()
    for square in _SQUARES
]

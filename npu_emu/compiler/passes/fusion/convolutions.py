"""Folds what stands beside a convolution into its pads, its filter and its bias."""

from dataclasses import replace

from npu_emu.compiler.graph import Node, Value
from npu_emu.compiler.graph.rewrite import Pattern
from npu_emu.compiler.passes.fusion.rules import Fuser, FusionRule, expect
from npu_emu.ops import Add, Cast, Conv2D, Conv2DTranspose, Conv3D, Mul, Op, Reshape
from npu_emu.ops.elementwise.fused import Fill
from npu_emu.ops.nn.batch_norm import BNFold, BNInference
from npu_emu.ops.tensor.pad import PadV3
from npu_emu.target.numerics.dtypes import is_float

_LEAST_EPSILON, _DEFAULT_EPSILON = 1e-8, 1e-5
_MOST_PAD = 255


def _convolution(*ops: type[Op]) -> Pattern:
    return Pattern(ops, name="conv", where=lambda node: is_float(node.results[0].dtype))


def _operands(fuser: Fuser) -> tuple[Node, Value, Value, Value | None]:
    conv = fuser.match.nodes["conv"]
    x, filter, *bias = conv.reads
    expect(all(value.is_weight for value in (filter, *bias)), "its filter or bias is not constant")
    return conv, x, filter, bias[0] if bias else None


def _with_operands(fuser: Fuser, conv: Node, *sources: Value | None) -> Node:
    assert isinstance(conv.op, Op)
    return fuser.match.fuse(conv.op, *filter(None, sources), main=conv)


def _fold_batch_norm(fuser: Fuser) -> Node:
    conv, x, filter, bias = _operands(fuser)
    scale, shift = fuser.match["scale"], fuser.match["shift"]
    expect(scale.is_weight and shift.is_weight, "its statistics are not constant")
    is_transposed = isinstance(conv.op, Conv2DTranspose)
    expect(not is_transposed or getattr(conv.op, "groups") == 1, "it has several groups")  # noqa: B009
    fold = fuser.index.producer(scale)
    if (
        fold
        and isinstance(fold.op, BNFold)
        and fold.op.epsilon < _LEAST_EPSILON
        and not fuser.is_exact
    ):
        scale, shift = fuser.weights(BNFold(_DEFAULT_EPSILON), *fold.reads)
    shape = [1] * filter.rank
    shape[1 if is_transposed else 0] = scale.desc.size
    folded = fuser.weight(Mul(), _like(fuser, filter, scale), fuser.weight(Reshape(shape), scale))
    if bias:
        shift = fuser.weight(Add(), fuser.weight(Mul(), _like(fuser, bias, scale), scale), shift)
    return _with_operands(fuser, conv, x, _like(fuser, folded, x), _like(fuser, shift, x))


def _fold_addend(fuser: Fuser) -> Node | None:
    addend = fuser.match["constant"]
    if not addend.is_weight:
        return None
    conv, x, filter, bias = _operands(fuser)
    channels = filter.shape[0]
    is_scalar = addend.desc.size == 1 and addend.rank <= x.rank
    expect(
        is_scalar or addend.shape == (1, channels, 1, 1),
        f"it adds {list(addend.shape)}, and not a scalar or [1, {channels}, 1, 1]",
    )
    bias = bias or fuser.weight(Fill((channels,), 0, x.dtype))
    total = fuser.weight(Add(), bias, fuser.weight(Reshape((addend.desc.size,)), addend))
    return _with_operands(fuser, conv, x, filter, total)


def _fold_factor(fuser: Fuser) -> Node | None:
    factor = fuser.match["constant"]
    if not factor.is_weight:
        return None
    conv, x, filter, bias = _operands(fuser)
    expect(
        factor.shape in ((), (1,)), f"its factor has the shape {list(factor.shape)}, not [] or [1]"
    )
    scaled = (fuser.weight(Mul(), value, factor) for value in (filter, bias) if value)
    return _with_operands(fuser, conv, x, *scaled)


def _fold_pad(fuser: Fuser) -> Node:
    pad, conv = fuser.match.nodes["pad"], fuser.match.nodes["conv"]
    assert isinstance(pad.op, PadV3)
    assert isinstance(conv.op, Conv2D)
    x, *constant = pad.reads
    is_zero = pad.op.mode == "constant" and (not constant or fuser.scalar(constant[0]) == 0)
    expect(is_zero, "it does not pad with a constant 0")
    batch, channels, *sides = pad.op.paddings
    expect(not any((*batch, *channels)) and len(sides) == 2, "it does not pad just H and W")
    added = [*sides[0], *sides[1]]
    pads = [own + more for own, more in zip(conv.op.pads, added)]
    expect(min(added) >= 0 and max(pads) <= _MOST_PAD, f"a pad is not from 0 to {_MOST_PAD}")
    expect(max(pads[:2]) < conv.reads[1].shape[2], "a pad of H is not below the kernel's height")
    return fuser.match.fuse(replace(conv.op, pads=pads), x, *conv.reads[1:], main=conv)


def _like(fuser: Fuser, weight: Value, other: Value) -> Value:
    return weight if weight.dtype == other.dtype else fuser.weight(Cast(other.dtype), weight)


def _then_batch_norm(*ops: type[Op]) -> Pattern:
    return Pattern(BNInference, _convolution(*ops), "scale", "shift")


def _then_constant(op: type[Op]) -> Pattern:
    def is_2d(node: Node) -> bool:
        return node.results[0].rank == 4

    return Pattern(op, _convolution(Conv2D), "constant", commutes=True, where=is_2d)


RULES = [
    FusionRule(
        "PadConv2dFusionPass", Pattern(Conv2D, Pattern(PadV3, name="pad"), name="conv"), _fold_pad
    ),
    FusionRule("ConvBatchnormFusionPass", _then_batch_norm(Conv2D, Conv3D), _fold_batch_norm),
    FusionRule(
        "Conv2DTransposeBatchnormFusionPass", _then_batch_norm(Conv2DTranspose), _fold_batch_norm
    ),
    FusionRule("AConv2dMulFusion", _then_constant(Mul), _fold_factor),
    FusionRule("TBEConvAddFusion", _then_constant(Add), _fold_addend),
]

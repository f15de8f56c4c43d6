"""Normalisation nodes."""

import math
from typing import Literal

from npu_emu.compiler.graph import Value
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.onnx_io.tensors import onnx_dtype
from npu_emu.frontend.parsers.convert.casts import converted
from npu_emu.frontend.parsers.tensor.movement import reshaped
from npu_emu.frontend.registry import before, parser
from npu_emu.frontend.schema import Ints, Statistic
from npu_emu.ops import LayerNorm, Op
from npu_emu.ops.core.lanes import normal_axis
from npu_emu.ops.elementwise.arithmetic import Sub
from npu_emu.ops.nn.axis_norm import MVNV2, LpNormalize, NormStatistics
from npu_emu.ops.nn.batch_norm import BatchNorm, BNFold, BNInference
from npu_emu.ops.nn.group_norm import GroupNorm, InstanceNorm
from npu_emu.ops.nn.layer_norm import RMSNormalization
from npu_emu.ops.nn.lrn import LRN
from npu_emu.ops.tensor.reduction import ReduceMean
from npu_emu.target.numerics.dtypes import FLOAT32


def _stashed(node: Emitter, x: Value, stash_type: int) -> Value:
    """Cast x to ONNX's `stash_type`. float32 needs no cast, since kernels compute in it anyway."""
    dtype = onnx_dtype(stash_type)
    return x if dtype == FLOAT32 else converted(node, x, dtype)


@parser("BatchNormalization")
def batch_normalization(
    node: Emitter,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Statistic,
    variance: Statistic,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
    training_mode: bool = False,
) -> tuple[Value, ...]:
    """Without `spatial`, every element of a sample is a channel of its own."""
    rows = x if spatial and x.rank > 1 else reshaped(node, x, (x.shape[0], math.prod(x.shape[1:])))
    weights = [
        w if spatial else reshaped(node, w, [w.desc.size]) for w in (scale, bias, mean, variance)
    ]
    # Before opset 14, asking for the statistics is what selects training.
    if training_mode or (node.opset < 14 and any(y.name for y in node.context.node.outputs[1:])):
        y, *statistics = node.emit(BatchNorm(epsilon, momentum), rows, *weights)
    else:
        op = BNInference(constant=all(weight.is_weight for weight in weights))
        y, statistics = node.emit(op, rows, *node.emit(BNFold(epsilon), *weights)), []
    shaped = (reshaped(node, converted(node, s, mean.dtype), mean.shape) for s in statistics)
    return reshaped(node, y, x.shape), *shaped


@parser("LayerNormalization")
def layer_normalization(
    node: Emitter,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, ...]:
    statistics = ()
    if node.output_count > 1:
        op = NormStatistics(range(normal_axis(axis, x.rank), x.rank), epsilon)
        statistics = node.emit(op, converted(node, x, onnx_dtype(stash_type)))
    # ATC's parser broadcasts gamma to the shape of x, which rules FRACTAL_NZ out.
    norm = LayerNorm(axis, axis, epsilon).choosing(stays_plain=True)
    y, _, _ = node.emit(norm, _stashed(node, x, stash_type), scale, bias)
    return converted(node, y, x.dtype), *statistics


@parser("RMSNormalization")
def rms_normalization(
    node: Emitter,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    y = node.emit(RMSNormalization(axis, epsilon), _stashed(node, x, stash_type), scale)
    return converted(node, y, scale.dtype)


@parser("GroupNormalization")
def group_normalization(
    node: Emitter,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    y = node.emit(GroupNorm(num_groups, epsilon), _stashed(node, x, stash_type), scale, bias)
    return converted(node, y, x.dtype)


@parser("InstanceNormalization")
def instance_normalization(*, epsilon: float = 1e-5) -> Op:
    return InstanceNorm(epsilon)


@parser("MeanVarianceNormalization")
def mean_variance_normalization(x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Op:
    return MVNV2(axes or range(x.rank), epsilon)


@parser("MeanVarianceNormalization", opsets=before(9))
def experimental_mean_variance_normalization(
    node: Emitter, x: Value, *, across_channels: bool = False, normalize_variance: bool = True
) -> Value:
    """As in onnxruntime, the statistics are those of the whole batch."""
    axes = tuple(axis for axis in range(x.rank) if across_channels or axis != 1)
    if normalize_variance:
        return node.emit(mean_variance_normalization(x, axes=axes), x)
    return node.emit(Sub(), x, node.emit(ReduceMean(axes, True), x))


@parser("LpNormalization")
def lp_normalization(*, axis: int = -1, p: Literal[1, 2] = 2) -> Op:
    return LpNormalize((axis,), p)


@parser("LRN")
def lrn(*, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Op:
    return LRN(size, bias, alpha, beta)

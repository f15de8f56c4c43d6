"""Normalisation nodes."""

from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.table import parser
from npu_emu.graph import Value
from npu_emu.ops import LayerNorm, Op
from npu_emu.ops.normalisation import LRN, BNFold, BNInference


@parser("BatchNormalization")
def batch_normalization(
    node: Emitter,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
    training_mode: bool = False,
) -> Value:
    require(not training_mode, "training mode is not emulated; export the model for inference")
    return node.emit(BNInference(), x, *node.emit(BNFold(epsilon), scale, bias, mean, variance))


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
    y, mean, _ = node.emit(LayerNorm(axis, axis, epsilon), x, scale, bias)
    return y, mean


@parser("LRN")
def lrn(*, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Op:
    return LRN(size, bias, alpha, beta)

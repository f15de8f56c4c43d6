"""onnxruntime's layer norms. "Simplified" is its word for RMS normalisation."""

from functools import reduce
from typing import Literal

import numpy as np

from npu_emu.errors import require
from npu_emu.frontend.expansions.body import Body, Tensor
from npu_emu.frontend.expansions.quantised import dequantize
from npu_emu.frontend.expansions.table import expansion
from npu_emu.ops.core.lanes import normal_axis

_Lookup = tuple[Tensor | None, Tensor | None]
"""A table of embeddings, and the ids of the rows to take."""


@expansion("LayerNormalization", domain="")
def layer_norm(
    body: Body,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> tuple[Tensor, ...]:
    """The node as onnxruntime writes it below opset 17: y, the mean and 1 / deviation."""
    y = body.op("LayerNormalization", x, scale, bias, axis=axis, epsilon=epsilon)
    if not (body.wants(1) or body.wants(2)):
        return y, None, None
    wide = body.cast(x, np.float32)
    mean = _mean(body, wide, axis)
    return y, mean, _inverse_rms(body, body.op("Sub", wide, mean), axis, epsilon)


@expansion("SimplifiedLayerNormalization", domain="")
def rms_norm(
    body: Body,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> tuple[Tensor, ...]:
    """y, in the dtype of `scale`, and 1 / root mean square."""
    y = body.op("RMSNormalization", x, scale, axis=axis, epsilon=epsilon)
    return y, _inverse_rms(body, body.cast(x, np.float32), axis, epsilon) if body.wants(1) else None


@expansion("SkipLayerNormalization")
def skip_layer_norm(
    body: Body,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    """The norm of x + skip + bias, its two statistics, and that sum."""
    total = body.plus(body.plus(x, skip), bias)
    return *layer_norm(body, total, gamma, beta, epsilon=epsilon), total


@expansion("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    body: Body,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    """The same with RMS normalisation, whose mean counts as 0."""
    total = body.plus(body.plus(x, skip), bias)
    y = body.op("RMSNormalization", total, gamma, axis=-1, epsilon=epsilon)
    if not (body.wants(1) or body.wants(2)):
        return y, None, None, total
    inverse = _inverse_rms(body, body.cast(total, np.float32), -1, epsilon)
    return y, body.op("Expand", body.scalar(0, inverse), body.op("Shape", inverse)), inverse, total


@expansion("EmbedLayerNormalization")
def embed_layer_norm(
    body: Body,
    input_ids: Tensor,
    segment_ids: Tensor | None = None,
    word_embedding: Tensor | None = None,
    position_embedding: Tensor | None = None,
    segment_embedding: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> tuple[Tensor, ...]:
    """The norm of the summed embeddings, the number of ones in each row of `mask`, and the sum."""
    lookups = (
        (word_embedding, input_ids),
        (position_embedding, position_ids),
        (segment_embedding, segment_ids),
    )
    total = reduce(body.plus, _embeddings(body, *lookups))
    require(gamma is not None, "it lacks the input 'gamma'")
    y = body.op("LayerNormalization", total, gamma, beta, axis=-1, epsilon=epsilon)
    return y, _mask_index(body, input_ids, mask), total


@expansion("QEmbedLayerNormalization")
def quantised_embed_layer_norm(
    body: Body, input_ids: Tensor, *operands: Tensor, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    """The same on 8-bit tables, gamma and beta, whose scales and zero points follow the mask."""
    require(len(operands) == 17, f"it takes 18 inputs, not {len(operands) + 1}")
    segment_ids, words, positions, segments, gamma, beta, mask = operands[:7]
    factors = list(zip(operands[7:12], operands[12:]))
    rows = _embeddings(body, (words, input_ids), (positions, None), (segments, segment_ids))
    total = reduce(body.plus, (dequantize(body, x, *pair) for x, pair in zip(rows, factors)))
    affine = (dequantize(body, x, *pair) for x, pair in zip((gamma, beta), factors[3:]))
    y = body.op("LayerNormalization", total, *affine, axis=-1, epsilon=epsilon)
    return y, _mask_index(body, input_ids, mask)


def _embeddings(body: Body, words: _Lookup, positions: _Lookup, segments: _Lookup) -> list[Tensor]:
    """The rows of each table. Positions count from 0 by default, and segments may be absent."""
    require(
        words[0] is not None and positions[0] is not None,
        "it needs word_embedding and position_embedding",
    )
    require(
        (segments[0] is None) == (segments[1] is None),
        "it takes both segment_ids and segment_embedding, or neither",
    )
    body.require_shape("input_ids", words[1], None, None)
    if positions[1] is None:
        positions = positions[0], body.positions(body.size(words[1], 1))
    return [
        body.op("Gather", *pair) for pair in (words, positions, segments) if pair[0] is not None
    ]


def _mask_index(body: Body, input_ids: Tensor, mask: Tensor | None) -> Tensor | None:
    if not body.wants(1):
        return None
    if mask is None:
        return body.op("Expand", body.as_int32(0), body.vector(body.size(input_ids, 0)))
    ones = body.cast(body.op("Equal", mask, np.array(1, body.dtype(mask))), np.int32)
    return body.along("ReduceSum", ones, [1], keepdims=0)


def _mean(body: Body, x: Tensor, axis: int) -> Tensor:
    rank = body.rank(x)
    return body.along("ReduceMean", x, range(normal_axis(axis, rank), rank))


def _inverse_rms(body: Body, x: Tensor, axis: int, epsilon: float) -> Tensor:
    square = body.plus(_mean(body, body.op("Mul", x, x), axis), body.scalar(epsilon, x))
    return body.op("Reciprocal", body.op("Sqrt", square))

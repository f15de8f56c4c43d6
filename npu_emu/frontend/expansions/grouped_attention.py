"""onnxruntime's GroupQueryAttention, which also keeps the KV cache of a decoder."""

from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from npu_emu.errors import require
from npu_emu.frontend.expansions.attention import merge_heads, scaled_query, split_heads
from npu_emu.frontend.expansions.body import Body, Size, Tensor
from npu_emu.frontend.expansions.rotary import rotated, rotated_width
from npu_emu.frontend.expansions.table import expansion


@expansion("GroupQueryAttention")
def group_query_attention(
    body: Body,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    seqlens_k: Tensor | None = None,
    total_sequence_length: Tensor | None = None,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: Literal[1] = 1,
    do_rotary: bool = False,
    k_quant_type: Literal["NONE"] = "NONE",
    kv_cache_bit_width: Literal[0] = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,  # Of the norm weights, which are refused.
    qk_output: Literal[0] = 0,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    sliding_window_cache: Literal[0] = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: Literal["NONE"] = "NONE",
) -> tuple[Tensor, ...]:
    """Causal attention in which several heads share their keys and values.

    Sample b has `seqlens_k[b] + 1` tokens, the new ones included. A first prompt may have fewer
    than the query, and is then padded on the right. The new cache is as long as the past one or
    `total_sequence_length`, whichever is more, and has zeros after each sample's tokens.
    """
    require(
        seqlens_k is not None and total_sequence_length is not None,
        "it needs seqlens_k and total_sequence_length",
    )
    require((past_key is None) == (past_value is None), "it takes both pasts, or neither")
    q, k, v = _in_heads(body, query, key, value, num_heads, kv_num_heads)
    length = body.size(q, 2)
    tokens = body.reshape(body.cast(total_sequence_length, np.int64), 1)
    room = 0 if past_key is None else body.size(past_key, 2)
    total = _larger(body, tokens, body.vector(room))
    slots = body.positions(total)
    # Gathering from 0, 1, ... changes no number, and fails on a length that the cache cannot hold.
    last = body.op("Gather", slots, body.reshape(seqlens_k, body.size(q, 0), 1))
    offset = body.op("Sub", body.plus(last, body.as_int32(1)), body.as_int32(length))
    possible = body.positions(body.plus(body.vector(room), body.vector(1)))
    past_lengths = body.op("Gather", possible, _larger(body, offset, body.as_int32(0)))
    positions = body.plus(past_lengths, body.positions(length))
    if do_rotary:
        require(cos_cache is not None and sin_cache is not None, "do_rotary needs both caches")
        rows = positions if position_ids is None else _given_positions(body, position_ids, tokens)
        cos, sin = (body.op("Gather", cache, rows) for cache in (cos_cache, sin_cache))
        width = rotated_width(body, cos_cache)
        q, k = (rotated(body, x, cos, sin, width, rotary_interleaved, 1) for x in (q, k))
    k, v = (_cached(body, *pair, past_lengths, slots) for pair in ((past_key, k), (past_value, v)))

    # The queries of a group are stacked as rows, so that no key or value is copied.
    batch, head = body.size(q, 0), body.extent(q, 3)
    stacked = body.reshape(scaled_query(body, q, scale), batch, kv_num_heads, -1, head)
    scores = body.op("MatMul", stacked, body.transpose(k, 0, 1, 3, 2))
    scores = body.reshape(scores, batch, num_heads, length, -1)
    if softcap > 0:
        scores = body.times(body.op("Tanh", body.times(scores, 1 / softcap)), softcap)
    if attention_bias is not None:
        scores = body.plus(scores, _widened(body, attention_bias, total))
    is_hidden, sees_nothing = _hidden_slots(body, slots, positions, last, local_window_size)
    scores = body.op("Where", is_hidden, np.array(-np.inf, body.dtype(q)), scores)
    if head_sink is None and smooth_softmax == 1:
        head_sink = body.scalar(0, scores)
    weights = _softmax(body, scores, head_sink, (batch, num_heads, length))
    # Padding may hold anything, and its weight of 0 does not cancel an inf.
    is_padding = body.along("Unsqueeze", body.op("Greater", slots, last), [1, 3])
    seen = body.op("Where", is_padding, body.scalar(0, v), v)
    y = body.op("MatMul", body.reshape(weights, batch, kv_num_heads, -1, total), seen)
    y = body.reshape(y, batch, num_heads, length, head)
    if sees_nothing is not None:
        y = body.op("Where", sees_nothing, body.scalar(0, q), y)
    return merge_heads(body, y), k, v


def _in_heads(
    body: Body, query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, kv_heads: int
) -> list[Tensor]:
    """A query that comes alone holds the keys and the values too."""
    require(kv_heads > 0 and heads % kv_heads == 0, f"{heads} heads make no {kv_heads} groups")
    require((key is None) == (value is None), "it takes both key and value, or neither")
    counts = (heads, kv_heads, kv_heads)
    if key is None:
        packed = split_heads(body, query, sum(counts))
        return [body.slice(packed, 1, *span) for span in pairwise(accumulate(counts, initial=0))]
    body.require_shape("key", key, *body.shape(query)[:2], None)
    return [split_heads(body, x, count) for x, count in zip((query, key, value), counts)]


def _larger(body: Body, a: Tensor, b: Tensor) -> Tensor:
    """Max and Min take no integers at opset 11."""
    return body.op("Where", body.op("Less", a, b), b, a)


def _smaller(body: Body, a: Tensor, b: Tensor) -> Tensor:
    return body.op("Where", body.op("Less", a, b), a, b)


def _given_positions(body: Body, position_ids: Tensor, tokens: Size) -> Tensor:
    """A first prompt, which holds all the tokens, counts on from the very first of the ids."""
    ids, length = body.cast(position_ids, np.int32), body.size(position_ids, 1)
    counted = body.plus(body.slice(body.reshape(ids, -1), 0, 0, 1), body.positions(length))
    return body.op("Where", body.op("Equal", tokens, body.vector(length)), counted, ids)


def _cached(
    body: Body, past: Tensor | None, new: Tensor, past_lengths: Tensor, slots: Tensor
) -> Tensor:
    """For each sample, its own part of `past`, then `new`, then zeros to fill the slots."""
    joined = new if past is None else body.op("Concat", past, new, axis=2)
    (batch, room), heads, head = (body.size(joined, a) for a in (0, 2)), *body.shape(new)[1::2]
    rows = body.reshape(body.transpose(joined, 0, 2, 1, 3), -1, heads, head)
    unused = body.op("Sub", body.as_int32(0 if past is None else body.size(past, 2)), past_lengths)
    is_past = body.op("Less", slots, past_lengths)
    sources = body.op("Where", is_past, slots, body.plus(slots, unused))
    is_filled = body.op("Less", sources, body.as_int32(room))
    starts = body.reshape(body.op("Mul", body.positions(batch), body.as_int32(room)), -1, 1)
    indices = body.plus(body.op("Where", is_filled, sources, body.as_int32(0)), starts)
    taken = body.transpose(body.op("Gather", rows, indices), 0, 2, 1, 3)
    return body.op("Where", body.along("Unsqueeze", is_filled, [1, 3]), taken, body.scalar(0, new))


def _widened(body: Body, bias: Tensor, slots: Size) -> Tensor:
    """A bias covers the tokens, and the cache may have room for more."""
    body.require_shape("attention_bias", bias, None, None, None, None)
    spare = body.op("Sub", slots, body.vector(body.size(bias, 3)))
    return body.op("Pad", bias, body.vector(*[0] * 7, spare))


def _hidden_slots(
    body: Body, slots: Tensor, positions: Tensor, last: Tensor, window: int
) -> tuple[Tensor, Tensor | None]:
    """(batch, 1, queries, slots), and the queries of padding whose window holds no token.

    A window counts the query's own token. No row is hidden whole, which Softmax would make NaN.
    """
    own, last = (body.along("Unsqueeze", x, [1, 3]) for x in (positions, last))
    is_later = body.op("Greater", slots, _smaller(body, own, last))
    if window < 0:
        return is_later, None
    require(window, "local_window_size must be positive, or -1")
    oldest = body.op("Sub", own, body.as_int32(window - 1))
    is_too_old = body.op("Less", slots, _smaller(body, oldest, last))
    return body.op("Or", is_later, is_too_old), body.op("Greater", oldest, last)


def _softmax(body: Body, scores: Tensor, sink: Tensor | None, rows: tuple[Size, ...]) -> Tensor:
    """A sink is one more score for each head, whose share of the weight is dropped."""
    if sink is None:
        return body.op("Softmax", scores, axis=-1)
    column = body.op("Expand", body.reshape(sink, -1, 1, 1), body.vector(*rows, 1))
    return body.slice(body.op("Softmax", body.op("Concat", column, scores, axis=3), axis=-1), 3, 1)

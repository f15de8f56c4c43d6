"""onnxruntime's Attention and MultiHeadAttention.

Between the projections, a tensor is (batch, heads, length, head). Keys count those of the past.
"""

from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from npu_emu.errors import require
from npu_emu.frontend.expansions.body import Body, Size, Tensor
from npu_emu.frontend.expansions.quantised import scaled_product
from npu_emu.frontend.expansions.table import expansion
from npu_emu.frontend.schema import Ints

MASK_FILTER_VALUE = -10000.0


@expansion("Attention")
def attention(
    body: Body,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = MASK_FILTER_VALUE,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: Literal[0] = 0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Tensor, ...]:
    """Self-attention with its input projection. `past` stacks the keys and the values."""
    projected = body.plus(body.op("MatMul", x, weights), bias)
    sizes = qkv_hidden_sizes or (body.extent(weights, 1) // 3,) * 3
    q, k, v, present = _heads_with_past(body, projected, sizes, num_heads, past)
    mask = _mask(body, q, k, mask_index, mask_filter_value, unidirectional)
    return _attend(body, q, k, v, scale, attention_bias, mask), present


@expansion("QAttention")
def quantised_attention(
    body: Body,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    input_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    input_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = MASK_FILTER_VALUE,
    past_present_share_buffer: Literal[0] = 0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Tensor, ...]:
    """Attention whose input projection is in 8 bits."""
    projected = scaled_product(
        body, x, weights, input_scale, weight_scale, input_zero_point, weight_zero_point, bias
    )
    sizes = (body.extent(weights, 1) // 3,) * 3
    q, k, v, present = _heads_with_past(body, projected, sizes, num_heads, past)
    mask = _mask(body, q, k, mask_index, mask_filter_value, unidirectional)
    return _attend(body, q, k, v, scale, None, mask), present


@expansion("MultiHeadAttention")
def multi_head_attention(
    body: Body,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = MASK_FILTER_VALUE,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Tensor, ...]:
    """Attention on projected inputs. A key and a value with four axes are already in heads."""
    require(key is not None and value is not None, "packed keys and values are not supported")
    require((past_key is None) == (past_value is None), "it takes both pasts, or neither")
    is_in_heads = body.rank(key) == 4
    if bias is not None:
        hidden = body.extent(query, -1)
        query = body.plus(query, body.slice(bias, 0, 0, hidden))
        if not is_in_heads:
            key = body.plus(key, body.slice(bias, 0, hidden, 2 * hidden))
            value = body.plus(value, body.slice(bias, 0, 2 * hidden))
    q = split_heads(body, query, num_heads)
    k, v = (x if is_in_heads else split_heads(body, x, num_heads) for x in (key, value))
    if past_key is not None:
        require(not is_in_heads, "a past cannot go with a key that has four axes")
        k, v = body.op("Concat", past_key, k, axis=2), body.op("Concat", past_value, v, axis=2)
    past_length = 0 if past_key is None else body.size(past_key, 2)
    mask = _mask(body, q, k, key_padding_mask, mask_filter_value, unidirectional, past_length)
    return _attend(body, q, k, v, scale, attention_bias, mask), k, v


def split_heads(body: Body, x: Tensor, heads: int) -> Tensor:
    """(batch, length, hidden) as (batch, heads, length, head)."""
    body.require_shape("a query, key or value", x, None, None, None)
    hidden = body.shape(x)[2]
    require(heads > 0 and not (hidden or 0) % heads, f"{heads} heads do not divide {hidden}")
    head = -1 if hidden is None else hidden // heads
    return body.transpose(body.reshape(x, 0, 0, heads, head), 0, 2, 1, 3)


def merge_heads(body: Body, x: Tensor) -> Tensor:
    _, heads, _, head = body.shape(x)
    return body.reshape(body.transpose(x, 0, 2, 1, 3), 0, 0, heads * head if heads and head else -1)


def scaled_query(body: Body, q: Tensor, scale: float) -> Tensor:
    """A scale of 0 is 1 / sqrt(head). It comes before the product, which may overflow fp16."""
    return body.times(q, scale or body.extent(q, 3) ** -0.5)


def _heads_with_past(
    body: Body, projected: Tensor, sizes: Ints, heads: int, past: Tensor | None
) -> tuple[Tensor, ...]:
    """The queries, the keys and the values, and the last two stacked if the node gives them."""
    require(len(sizes) == 3, f"qkv_hidden_sizes takes 3 values, not {sizes}")
    body.require_shape("the projected input", projected, None, None, sum(sizes))
    spans = pairwise(accumulate(sizes, initial=0))
    q, k, v = (split_heads(body, body.slice(projected, 2, *span), heads) for span in spans)
    if past is not None:
        body.require_shape("past", past, 2, body.shape(k)[0], heads, None, sizes[1] // heads)
        earlier = (body.along("Squeeze", body.slice(past, 0, at, at + 1), [0]) for at in (0, 1))
        k, v = (body.op("Concat", *pair, axis=2) for pair in zip(earlier, (k, v)))
    if not body.wants(1):
        return q, k, v, None
    return q, k, v, body.op("Concat", *(body.along("Unsqueeze", x, [0]) for x in (k, v)), axis=0)


def _attend(
    body: Body,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    bias: Tensor | None,
    mask: Tensor | None,
) -> Tensor:
    scores = body.op("MatMul", scaled_query(body, q, scale), body.transpose(k, 0, 1, 3, 2))
    weights = body.op("Softmax", body.plus(body.plus(scores, bias), mask), axis=-1)
    return merge_heads(body, body.op("MatMul", weights, v))


def _mask(
    body: Body,
    q: Tensor,
    k: Tensor,
    mask: Tensor | None,
    filter_value: float,
    is_causal: bool,
    past_length: Size | None = None,
) -> Tensor | None:
    """What is added to the scores. By default the queries stand for the last keys."""
    if mask is None and not is_causal:
        return None
    term, keys = body.scalar(0, q), body.positions(body.size(k, 2))
    if mask is not None:
        term = body.op("Where", _is_kept(body, mask, q, k), term, body.scalar(filter_value, q))
    if not is_causal:
        return term
    rows, key_count = body.positions(body.size(q, 2)), body.as_int32(body.size(k, 2))
    row_count = body.as_int32(body.size(q, 2))
    if past_length is None:
        queries = body.plus(rows, body.op("Sub", key_count, row_count))
    else:  # Where the new keys outnumber the queries, the last query still sees them all.
        is_last = body.op("Equal", body.plus(rows, body.as_int32(1)), row_count)
        queries = body.op("Where", is_last, key_count, body.plus(rows, body.as_int32(past_length)))
    # onnxruntime fills in the lowest float. That fits no fp16, and differs from -inf only in a row
    # whose other keys are all masked with it too.
    fill = body.scalar(float(np.finfo(np.float32).min), q)
    if mask is None or body.scalar(filter_value, q) != fill:
        fill = np.array(-np.inf, fill.dtype)
    return body.op("Where", body.op("Greater", keys, body.reshape(queries, -1, 1)), fill, term)


def _is_kept(body: Body, mask: Tensor, q: Tensor, k: Tensor) -> Tensor:
    """Bools that broadcast against the scores.

    The mask is (batch, keys) or (batch, queries, keys). With one axis, it holds where each
    sample's keys end, and after those perhaps where they start.
    """
    (batch, _, queries, _), keys, shape = body.shape(q), body.shape(k)[2], body.shape(mask)
    require(body.dtype(mask).kind == "i", f"its mask must be integers, not {body.dtype(mask)}")
    mask = body.cast(mask, np.int32)
    if len(shape) != 1:
        body.require_shape("its mask", mask, batch, *[queries] * (len(shape) > 2), keys)
        is_kept = body.op("Greater", mask, body.as_int32(0))
        return body.along("Unsqueeze", is_kept, [1] if len(shape) == 3 else [1, 2])
    require(
        not (batch and shape[0]) or shape[0] in (batch, 2 * batch),
        f"a mask of {shape[0]} lengths for a batch of {batch} is not supported",
    )
    count, positions = body.size(q, 0), body.positions(body.size(k, 2))
    ends = body.slice(mask, 0, 0, count)
    # The zeros are the starts of a mask that has none, which a free batch size cannot tell.
    rest = body.op("Concat", body.slice(mask, 0, count), body.op("Sub", ends, ends), axis=0)
    starts, ends = (body.reshape(x, -1, 1, 1, 1) for x in (body.slice(rest, 0, 0, count), ends))
    has_started = body.op("Not", body.op("Less", positions, starts))
    return body.op("And", has_started, body.op("Less", positions, ends))

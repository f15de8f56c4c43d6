"""The fused attention nodes, with the defaults of ATC's parsers."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from npu_emu._base.arguments import require_choice
from npu_emu.compiler.graph import Value
from npu_emu.errors import require, warn
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.registry import parser
from npu_emu.layout import Tensor
from npu_emu.layout.blocking import ceil_div
from npu_emu.layout.tensor import abstract_tensor, as_tensor
from npu_emu.ops import FlashAttentionScore, IncreFlashAttention, PromptFlashAttention
from npu_emu.ops.attention.base import Attention
from npu_emu.ops.core.operands import without_absent_tail
from npu_emu.target.atc.limits.attention import (
    FLASH_LAYOUTS,
    FLASH_OPSETS,
    INFERENCE_OPSETS,
    PROMPT_INPUT_COUNTS,
)


@parser("NPUFlashAttention", opsets=FLASH_OPSETS)
@parser("NPUFlashAttention", domain="npu", opsets=[1])
def flash_attention(
    node: Emitter,
    query: Value,
    key: Value,
    value: Value,
    pse: Value | None = None,
    padding_mask: Value | None = None,
    atten_mask: Value | None = None,
    prefix: Value | None = None,
    actual_seq_qlen: Value | None = None,
    actual_seq_kvlen: Value | None = None,
    *,
    head_num: int,
    input_layout: str,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 0,
    next_tockens: int = 0,
    inner_precise: int = 1,
    sparse_mode: int = 0,
) -> Value:
    require_choice("input_layout", input_layout, FLASH_LAYOUTS)
    how = f"has keep_prob={keep_prob:g}, but ATC drops nothing and still scales"
    if 0 < keep_prob < 1 and not node.context.differs_in_atc(how):
        keep_prob = 1.0  # That gives the mean over all of dropout's draws.
    op = FlashAttentionScore(
        head_num,
        input_layout,
        scale,
        keep_prob,
        inner_precise=inner_precise,
        sparse_mode=sparse_mode,
    )
    if _present(atten_mask) or pre_tockens or next_tockens:
        op = replace(op, pre_tockens=pre_tockens, next_tockens=next_tockens)
    drop_mask = None
    if keep_prob != 1:
        bits = math.prod(op.sizes(query.desc, key.desc, value.desc).scores)
        drop_mask = node.constant(np.full(ceil_div(bits, 8), 255, np.uint8))
    optional = pse, drop_mask, padding_mask, atten_mask, prefix, actual_seq_qlen, actual_seq_kvlen
    return _emit(node, op, query, key, value, *map(_present, optional))[-1]


@parser("NPUPromptFlashAttention", opsets=INFERENCE_OPSETS)
@parser("NPUPromptFlashAttention", domain="npu", opsets=[1])
def prompt_flash_attention(
    node: Emitter,
    query: Value,
    key: Value,
    value: Value,
    *optional: Value | None,
    num_heads: int,
    input_layout: str,
    scale_value: float = 1.0,
    pre_tokens: int = 0,
    next_tokens: int = 0,
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 1,
) -> Value:
    count = 3 + len(optional)
    require(count in PROMPT_INPUT_COUNTS, f"it takes 3, 5, 7, 9 or 12 inputs, not {count}")
    optional = tuple(map(_present, optional))
    op = PromptFlashAttention(
        num_heads,
        scale_value,
        input_layout=input_layout,
        num_key_value_heads=num_key_value_heads,
        sparse_mode=sparse_mode,
        inner_precise=inner_precise,
    )
    if any(optional[1:2]) or pre_tokens or next_tokens:
        op = replace(op, pre_tokens=pre_tokens, next_tokens=next_tokens)
    return _emit(node, op, query, key, value, *optional)


@parser("NPUIncreFlashAttention", opsets=INFERENCE_OPSETS)
@parser("NPUIncreFlashAttention", domain="npu", opsets=[1])
def incre_flash_attention(
    node: Emitter,
    query: Value,
    *others: Value | None,
    num_heads: int,
    input_layout: str,
    scale_value: float = 1.0,
    num_key_value_heads: int = 0,
    block_size: int = 0,
) -> Value:
    """`others` are n keys, n values, pse, mask and lengths. If n is 1, the last are optional."""
    count = max((len(others) - 3) // 2, 1)
    require(
        len(others) <= 2 * count + 3,
        f"it takes query, n keys, n values, pse, mask and lengths, not {len(others) + 1} inputs",
    )
    grouped = 0 if num_key_value_heads == num_heads else num_key_value_heads
    grouped = node.context.attribute("num_key_value_heads", grouped, 0)
    require(
        not node.context.attribute("block_size", block_size, 0),
        "block_size asks for a paged cache, but the node has no input for a block table",
    )
    op = IncreFlashAttention(num_heads, scale_value, input_layout, grouped)
    op = replace(op, list_lengths=(1, count, count)) if count > 1 else op
    return _emit(node, op, query, *others[: 2 * count], *map(_present, others[2 * count :]))


def _present(value: Value | None) -> Value | None:
    """Exporters write an empty Constant for an input that is absent."""
    return value if value and value.desc.size else None


def _label(node: Emitter) -> str:
    return f"node {node.name!r}"


def _emit(node: Emitter, op: Attention, *operands: Value | None) -> Any:
    """Emit `op`, once what is known of its operands has been checked."""

    def as_known(value: Value) -> Tensor:
        contents = node.known(value)
        return abstract_tensor(value.desc) if contents is None else as_tensor(contents)

    operands = without_absent_tail(operands)
    op.check_values(tuple(as_known(x) if x else None for x in operands), _label(node))
    mask, settings = dict(zip(op.row_names(), operands)).get("atten_mask"), op.settings
    if mask and node.known(mask) is None and settings.sparse_mode == settings.before == 0:
        warn(
            f"{_label(node)}: {op.names.before} is 0, so the device may skip the keys before "
            "each query, whatever atten_mask allows. The mask alone is applied here",
        )
    return node.emit(op, *operands)

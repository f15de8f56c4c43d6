"""Example operands for the attention operators, and data that they accept."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.random import Generator

from npu_emu import ops
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import to_numpy
from npu_emu.ops.attention.base import Attention
from npu_emu.ops.attention.inference_base import InferenceAttention
from npu_emu.ops.attention.score_base import REPEATS, ScoreAttention
from npu_emu.ops.attention.shapes import Shape, Sizes, shape_in
from npu_emu.ops.core.calling import in_order
from npu_emu.ops.core.operands import descs_of
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32, as_dtype

_BATCH, _QUERIES, _KEYS, _DEPTH = 2, 19, 37, 24
_TRAINING = {"head_num": 4, "input_layout": "BNSD", "scale_value": 0.25}
_INFERENCE = {"num_heads": 4, "scale_value": 0.25}

ATTENTION_ATTRIBUTES: dict[type[ops.Op], Mapping[str, Any]] = {
    ops.FlashAttentionScore: _TRAINING,
    ops.FlashAttentionScoreGrad: _TRAINING,
    ops.IncreFlashAttention: _INFERENCE,
    ops.PromptFlashAttention: _INFERENCE,
}

Arrays = dict[str, np.ndarray]


def attention_operands(op: Attention, dtype: Any) -> list[Any]:
    """Ragged TensorDescs for all that its attributes ask for, with None for the other inputs."""
    settings, names, dtype = op.settings, op.names, as_dtype(dtype)
    if isinstance(op, InferenceAttention) and dtype == FLOAT32:
        dtype = FLOAT16  # No chip has a float32 kernel.
    layout, heads = settings.layout, settings.heads
    key_heads = settings.key_heads or (heads // 2 if heads % 2 == 0 else heads)
    queries = 1 if isinstance(op, ops.IncreFlashAttention) else _QUERIES
    keys = queries if settings.has_slopes else _KEYS
    query = TensorDesc(shape_in(layout, _BATCH, heads, queries, _DEPTH), dtype)
    key = TensorDesc(shape_in(layout, _BATCH, key_heads, keys, _DEPTH), dtype)
    lengths, descs = TensorDesc((_BATCH,), "int64"), {"query": query, "key": key, "value": key}

    if settings.is_packed:
        descs |= {names.query_lengths: lengths, names.key_lengths: lengths}
    if names.before:
        leading = (_BATCH, 1) if settings.sparse_mode == 5 else ()
        shape = settings.compressed_mask or (*leading, queries, keys)
        descs["atten_mask"] = TensorDesc(shape, "bool")
    if settings.sparse_mode in (5, 6):
        descs["prefix"] = lengths
    if settings.has_slopes:
        descs[names.bias] = TensorDesc((heads,), "float32")
    if isinstance(op, ScoreAttention) and op.keep_prob < 1:
        descs["drop_mask"] = TensorDesc((_BATCH * heads * queries * keys // 8 + 1,), "uint8")
    if isinstance(op, ops.FlashAttentionScoreGrad):
        shape = shape_in("TND" if settings.is_packed else "BNSD", _BATCH, heads, queries, REPEATS)
        descs |= dict.fromkeys(("softmax_max", "softmax_sum"), TensorDesc(shape, "float32"))
        descs |= {"dy": query, "attention_in": query}
    if isinstance(op, ops.IncreFlashAttention):
        descs[names.key_lengths] = lengths
        if op.block_size:
            shape = shape_in("BSH", 3 * _BATCH + 1, key_heads, op.block_size, _DEPTH)
            descs |= dict.fromkeys(("key", "value"), TensorDesc(shape, dtype))
            descs["block_table"] = TensorDesc((_BATCH, 3), "int32")
    return in_order(op.input_names, (), descs)


def attention_contents(
    op: Attention, inputs: Sequence[Tensor | None], free: Collection[int], rng: Generator
) -> dict[int, np.ndarray]:
    """Origin arrays for the inputs at the positions `free`, which fit those of the others."""
    names = op.row_names()
    arrays = {name: to_numpy(x) for name, x in zip(names, inputs) if x}
    open_names = {names[at] for at in free}

    def settle(proposals: Mapping[str, Any]) -> None:
        for name in proposals.keys() & open_names:
            like = arrays[name]
            arrays[name] = np.asarray(proposals[name]).astype(like.dtype).reshape(like.shape)

    sizes = op.sizes(*descs_of(inputs))
    settle(_packed_ends(op, arrays) if op.settings.is_packed else _lengths(op, arrays, sizes, rng))
    settle(_noise(op, arrays, sizes.keys, rng))
    if "atten_mask" in arrays:
        settle({"atten_mask": _mask(op, arrays, rng)})
    if isinstance(op, ops.FlashAttentionScoreGrad):
        settle(_forward_results(op, arrays))
    return {at: arrays[names[at]] for at in free}


def _packed_ends(op: Attention, arrays: Arrays) -> Arrays:
    """The sequences grow in length, so that none is like another."""
    shares = np.arange(1, arrays[op.names.query_lengths].size + 1).cumsum()
    pairs = (op.names.query_lengths, "query"), (op.names.key_lengths, "key")
    return {name: shares * len(arrays[of]) // shares[-1] for name, of in pairs}


def _lengths(op: Attention, arrays: Arrays, sizes: Sizes, rng: Generator) -> Arrays:
    keys = sizes.keys
    if "key_1" in arrays:
        axis = op.settings.layout.index("S")
        keys = min(x.shape[axis] for name, x in arrays.items() if name.startswith("key"))
    elif "block_table" in arrays:
        widths = (arrays[name].shape[-1] for name in ("atten_mask", "pse_shift") if name in arrays)
        keys = min([keys, *widths])
    padding = keys // 8 if "kv_padding_size" in arrays else 0
    most = {op.names.query_lengths: sizes.queries, op.names.key_lengths: keys - padding}
    found = {
        name: rng.integers((length + 1) // 2, length + 1, arrays[name].shape)
        for name, length in most.items()
        if name in arrays
    }
    return found | {"kv_padding_size": np.array(padding)}


def _noise(op: Attention, arrays: Arrays, keys: int, rng: Generator) -> Arrays:
    """The inputs that need only lie in a range."""
    found: Arrays = {}
    for name, x in arrays.items():
        if x.dtype == np.int8:
            found[name] = rng.integers(-128, 128, x.shape)
        elif name == "antiquant_scale":
            found[name] = rng.uniform(0.5, 1.5, x.shape) / 64
        elif name == "prefix":
            found[name] = rng.integers(0, keys + 1, x.shape)
        elif name == "block_table":
            found[name] = np.resize(rng.permutation(len(arrays["key"])), x.shape)
        elif name == "drop_mask" and isinstance(op, ScoreAttention):
            found[name] = np.packbits(rng.random(8 * x.size) < op.keep_prob)
        elif name == op.names.bias and op.settings.has_slopes:
            found[name] = rng.uniform(0.05, 0.5, x.shape)
        elif name.endswith("start_idx"):
            found[name] = np.zeros(x.shape)
    return found


def _mask(op: Attention, arrays: Arrays, rng: Generator) -> np.ndarray:
    """The mode's own pattern, or a random one that leaves each row a key inside the band."""
    settings, shape = op.settings, arrays["atten_mask"].shape
    if settings.compressed_mask:
        return _compressed_mask(shape)
    i, j = np.ogrid[: shape[-2], : shape[-1]]
    if settings.sparse_mode == 5:
        is_later = (j > i + shape[-1] - shape[-2]) & (j >= arrays["prefix"].reshape(-1, 1, 1, 1))
        return np.broadcast_to(is_later, shape)
    band = settings.visited
    is_first = j == np.maximum(i + band.low, 0)
    return (j - i < band.low) | (j - i > band.high) | ((rng.random(shape) < 0.3) & ~is_first)


def _compressed_mask(shape: Shape) -> np.ndarray:
    i, j = np.ogrid[: shape[0], : shape[1]]
    return np.where(i < shape[1], j > i, j >= shape[1] // 2)


def _forward_results(op: ops.FlashAttentionScoreGrad, arrays: Arrays) -> Arrays:
    forward = ops.FlashAttentionScore(**{f.name: getattr(op, f.name) for f in fields(op)})
    shared: dict[str, Any] = {name: x for name, x in arrays.items() if name in forward.input_names}
    largest, total, _, output = forward(**shared, real_shift=arrays.get("pse_shift"))
    results = {"softmax_max": largest, "softmax_sum": total, "attention_in": output}
    return {name: to_numpy(y) for name, y in results.items()}

"""Attributes, ragged operands and valid contents for the transformer operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from npu_emu import ops
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import to_numpy
from npu_emu.ops.transformer.products import PACKED, ScaledProduct, bias_dtype, matrix_shape
from npu_emu.target.numerics import fixpipe
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32, FLOAT64, as_dtype, is_float

_BATCH, _HEADS, _ROWS, _WIDTH, _DEPTH, _COLUMNS, _GROUPS = 2, 3, 11, 38, 70, 21, 4
_TOKENS = _BATCH, _ROWS, _WIDTH
_SCORES = _BATCH, _HEADS, _ROWS, _WIDTH

TRANSFORMER_ATTRIBUTES: dict[type[ops.Op], Mapping[str, Any]] = {
    ops.GroupedMatmul: {"split_item": 3, "group_type": 0},
    ops.MoeGatingTopKSoftmax: {"k": 3},
    ops.QuantBatchMatmulV3: {"dtype": 1},
}


def transformer_operands(op: ops.Op, dtype: Any) -> list[Any]:
    """TensorDescs, and None for absent inputs; empty for an operator of another family.

    Where the device has no float32 kernel, fp16 stands in for it.
    """
    dtype = as_dtype(dtype)
    if dtype == FLOAT32 and isinstance(op, ops.DynamicQuant | ops.WeightQuantBatchMatmulV2):
        dtype = FLOAT16

    def floats(*shapes: Sequence[int]) -> list[TensorDesc]:
        return [TensorDesc(shape, dtype) for shape in shapes]

    def doubled(dim: int) -> list[int]:
        return [n * 2 if dim in (at, at - len(_TOKENS)) else n for at, n in enumerate(_TOKENS)]

    table, mask = (1, 1, _ROWS, _WIDTH), TensorDesc((_BATCH, 1, _ROWS, _WIDTH), bool)
    match op:
        case ops.RmsNorm() | ops.DynamicQuant():
            return floats(_TOKENS, [_WIDTH])
        case ops.RmsNormGrad():
            rstd = TensorDesc((_BATCH, _ROWS, 1), FLOAT64 if dtype == FLOAT64 else FLOAT32)
            return [*floats(_TOKENS, _TOKENS), rstd, *floats([_WIDTH])]
        case ops.AddRmsNorm():
            return floats(_TOKENS, _TOKENS, [_WIDTH])
        case ops.FastGelu():
            return floats(_TOKENS)
        case ops.FastGeluGrad():
            return floats(_TOKENS, _TOKENS)
        case ops.SwiGlu(dim=dim) | ops.GeGluV2(dim=dim):
            return floats(doubled(dim))
        case ops.SwiGluGrad(dim=dim):
            return floats(_TOKENS, doubled(dim))
        case ops.GeGluGradV2(dim=dim):
            return floats(_TOKENS, doubled(dim), _TOKENS)
        case ops.RotaryPositionEmbedding() | ops.RotaryMul():
            return floats(_SCORES, table, table)
        case ops.RotaryPositionEmbeddingGrad():
            return floats(_SCORES, table, table, _SCORES)
        case ops.ScaledMaskedSoftmax() | ops.ScaledMaskedSoftmaxV2():
            return [*floats(_SCORES), mask]
        case ops.ScaledMaskedSoftmaxGradV2():
            return [*floats(_SCORES, _SCORES), mask]
        case ops.MoeGatingTopKSoftmax(k=k):
            return [*floats((_ROWS, k + 16)), TensorDesc([_ROWS], bool)]
        case ScaledProduct():
            return _product_operands(op, dtype)
    return []


def _product_operands(op: ScaledProduct, dtype: np.dtype) -> list[Any]:
    def left(transposed: bool, dtype: Any) -> TensorDesc:
        return TensorDesc((_DEPTH, _ROWS) if transposed else (_ROWS, _DEPTH), dtype)

    def right(transposed: bool, dtype: Any, *stack: int) -> TensorDesc:
        return TensorDesc(
            (*stack, *((_COLUMNS, _DEPTH) if transposed else (_DEPTH, _COLUMNS))), dtype
        )

    by_column, bias = TensorDesc([_COLUMNS], FLOAT32), TensorDesc([_COLUMNS], bias_dtype(dtype))
    if isinstance(op, ops.QuantBatchMatmulV3):
        factors = left(op.transpose_x1, "int8"), right(op.transpose_x2, "int8")
        offset = by_column if op.dtype == 2 else None
        return [*factors, by_column, offset, by_column.with_dtype(np.dtype("int32"))]
    if isinstance(op, ops.WeightQuantBatchMatmulV2):
        size = op.antiquant_group_size
        scale = TensorDesc((-(-_DEPTH // size), _COLUMNS) if size else [_COLUMNS], dtype)
        factors = left(op.transpose_x, dtype), right(op.transpose_weight, "int8")
        return [*factors, scale, scale, by_column if op.dtype == 2 else None, None, bias]
    assert isinstance(op, ops.GroupedMatmul)
    x, weight = left(op.transpose_x, dtype), right(op.transpose_weight, dtype)
    group_list = TensorDesc([_GROUPS], "int64")
    if op.group_type == 0:
        biases = TensorDesc((_GROUPS, _COLUMNS), bias.dtype)
        return [x, right(op.transpose_weight, dtype, _GROUPS), biases, *[None] * 4, group_list]
    return [x, weight, *[None] * 5, group_list] if op.group_type == 2 else [x, weight, bias]


def transformer_contents(op: ops.Op, inputs: Sequence[Tensor], rng: Generator) -> dict[int, Any]:
    """Origin arrays, by input position, that are consistent with the other `inputs`."""
    match op:
        case ops.RmsNormGrad():
            return {2: to_numpy(ops.RmsNorm()(inputs[1], inputs[3])[1])}
        case ops.GeGluGradV2():
            forward = ops.GeGluV2(op.dim, op.approximate, op.activate_left)
            return {2: to_numpy(forward(inputs[1])[1])}
        case ops.RotaryPositionEmbedding() | ops.RotaryMul() | ops.RotaryPositionEmbeddingGrad():
            # The two elements of a pair get different angles, so that a mix-up of them shows.
            angles = rng.uniform(-np.pi, np.pi, inputs[1].desc.origin_shape)
            return {1: np.cos(angles), 2: np.sin(angles)}
        case ops.ScaledMaskedSoftmax() | ops.ScaledMaskedSoftmaxV2() if any(inputs[1:]):
            return {1: _mask(inputs[1].desc, rng)}
        case ops.ScaledMaskedSoftmaxGradV2():
            # The mask may be the caller's, so y is made for the one that is there.
            return {1: to_numpy(ops.ScaledMaskedSoftmaxV2(op.scale)(inputs[1], inputs[2]))}
        case ops.DynamicQuant() if any(inputs[2:]):
            rows = int(np.prod(inputs[0].desc.origin_shape[:-1]))
            return {2: _ends(inputs[2].desc.size, rows, rng)}
        case ScaledProduct():
            return _product_contents(op, inputs, rng)
    return {}


def _mask(desc: TensorDesc, rng: Generator) -> np.ndarray:
    """A third of it is true, and so is all of the last of several rows."""
    mask = rng.random(desc.origin_shape) < 1 / 3
    if mask.shape[-2] > 1:
        mask[..., -1, :] = True
    return mask


def _ends(groups: int, length: int, rng: Generator) -> np.ndarray:
    """Ends of groups that cover `length`. Among three or more, the second is empty."""
    ends = np.append(np.sort(rng.integers(1, max(length, 2), groups - 1)), length).clip(0, length)
    if groups > 2:
        ends[1] = ends[0]
    return ends


def _product_contents(
    op: ScaledProduct, inputs: Sequence[Tensor], rng: Generator
) -> dict[int, Any]:
    """Integers over their whole range, and scales that bring the results to a usual size."""
    x = inputs[0].desc
    rows, depth = matrix_shape(x, getattr(op, "transpose_x", getattr(op, "transpose_x1", False)))
    root = np.sqrt(max(depth, 1))
    sizes = {"scale": 1 / (200 * root), "antiquant_scale": 1 / 64, "quant_scale": 24 / root}

    def contents(role: str, desc: TensorDesc) -> Any:
        shape = desc.origin_shape
        if role == "group_list" and isinstance(op, ops.GroupedMatmul):
            ends = _ends(desc.size, rows if op.group_type == 0 else depth, rng)
            return np.diff(ends, prepend=0) if op.group_list_type else ends
        if role.endswith("scale"):
            scales = sizes.get(role, 1) * rng.uniform(0.5, 1.5, shape)
            if desc.dtype not in PACKED:
                return scales
            return fixpipe.pack_scale(jnp.asarray(scales, FLOAT32), jnp.zeros(shape, FLOAT32))
        if role.endswith("offset"):
            return rng.integers(-8, 9, shape)
        info = jnp.iinfo(np.int16 if role == "bias" else desc.dtype)
        return rng.integers(int(info.min), int(info.max) + 1, shape)

    return {
        at: contents(role, tensor.desc)
        for at, (role, tensor) in enumerate(zip(op.roles(len(inputs)), inputs))
        if tensor and (role.endswith(("scale", "offset")) or not is_float(tensor.desc.dtype))
    }

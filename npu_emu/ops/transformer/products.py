"""The steps that the quantised and the grouped matrix products share."""

from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import Array, lax

from npu_emu.errors import NoKernel, require
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.operands import Descs, Signature
from npu_emu.ops.transformer.base import TransformerOp
from npu_emu.ops.transformer.operands import FLOATS, like, require_dtype
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics, exact, fixpipe
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, is_float, is_integer

INT4, INT8, INT32 = map(np.dtype, (ml_dtypes.int4, np.int8, np.int32))
PACKED = np.dtype(np.uint64), np.dtype(np.int64)
"""The dtypes of a scale that is packed for FixPipe."""

DTYPE_CODES = {1: FLOAT16, 2: INT8, 3: INT32, 27: BFLOAT16, 29: INT4}
"""The graph engine's numbers for dtypes."""

_EXACT_TERMS = 1024
"""float32 sums this many products of int8 values exactly."""

_MATRIX_AXES: dict[tuple[int, ...], str] = {(-2,): "M", (-1,): "N"}
_FOLLOW_X = ("x", "weight", "antiquant_scale", "antiquant_offset")


class ScaledProduct(TransformerOp):
    """The base of products with scales. A precision mode sets a float x's dtype, not theirs."""

    unit = "cube"

    def roles(self, count: int) -> Sequence[str]:
        """The name of each of `count` inputs."""
        return self.input_names[:count]

    def lacking(self, signature: Signature) -> str | None:
        """What of this call, beside its dtypes, the 310P's kernel cannot do."""
        return None

    def axis_name(self, cut: Cut) -> str | None:
        """ND has no letters, so the cuts of rows and columns count their axes from the end."""
        return _MATRIX_AXES.get(cut.outputs.get(0, ()))

    def signature(
        self,
        inputs: Descs,
        numerics: Numerics,
        *,
        previous: np.dtype | None = None,
        keep: bool = False,
        alias: str = "",
    ) -> Signature:
        signature, chip = self.infer(*inputs), numerics.chip
        if numerics.is_reference:
            return signature
        numerics.require_dtypes(self.op_type, (desc.dtype for desc in inputs if desc))
        x, roles = signature.inputs[0], self.roles(len(signature.inputs))
        if x and is_float(x.dtype):
            dtype = numerics.choose_dtype(
                x.dtype,
                op_types=(self.op_type, alias),
                cube=True,
                kernels=self.dtypes(chip),
                previous=previous,
                keep=keep,
            )
            chosen = dict.fromkeys(_FOLLOW_X, dtype) | {"bias": bias_dtype(dtype)}
            signature = self.infer(*(_with_float(d, chosen.get(r)) for r, d in zip(roles, inputs)))
        operands = [*zip(roles, signature.inputs), *(("y", y) for y in signature.outputs)]
        narrow = [f"{d.dtype} {r}" for r, d in operands if d and d.dtype in (BFLOAT16, INT4)]
        missing = next(iter(narrow), self.lacking(signature))
        if missing and numerics.forms.basic_transformer_kernels:
            raise NoKernel(f"{chip.name} has no {self.op_type} with {missing}")
        return signature


def _with_float(desc: TensorDesc | None, dtype: np.dtype | None) -> TensorDesc | None:
    return desc.with_dtype(dtype) if desc and dtype is not None and desc.dtype in FLOATS else desc


def bias_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of the bias of a float product whose x has `dtype`."""
    return FLOAT32 if dtype == BFLOAT16 else dtype


def matrix_shape(desc: TensorDesc, transposed: bool) -> tuple[int, int]:
    """The rows and columns of a factor as it is multiplied."""
    rows, columns = desc.origin_shape[-2:]
    return (columns, rows) if transposed else (rows, columns)


def multiply(a: Array, b: Array) -> Array:
    """a @ b, summed in int32 for integers, and for widened floats in their dtype."""
    a, b = (lax.broadcast_to_rank(x, max(a.ndim, b.ndim)) for x in (a, b))
    if is_float(a.dtype):
        return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)
    # A CPU multiplies floats several times faster than integers.
    a, b = a.astype(FLOAT32), b.astype(FLOAT32)
    runs = (slice(at, at + _EXACT_TERMS) for at in range(0, max(a.shape[-1], 1), _EXACT_TERMS))
    return reduce(jnp.add, (multiply(a[..., run], b[..., run, :]).astype(INT32) for run in runs))


def saturated(whole: Array, dtype: np.dtype) -> Array:
    """Whole numbers, held as floats, in a narrow integer dtype. NaN gives 0."""
    info = jnp.iinfo(dtype)
    return jnp.clip(jnp.nan_to_num(whole), int(info.min), int(info.max)).astype(dtype)


def dequantised_weight(
    weight: Array,
    scale: Array,
    offset: Array | None,
    group_size: int,
    dtype: np.dtype,
    numerics: Numerics,
) -> Array:
    """T(T(weight + offset) * scale) for a weight (..., K, N); bf16 has only the outer rounding.

    Scale and offset have the weight's rank, and one row or a row for each `group_size` of K.
    """

    def by_row(values: Array) -> Array:
        if values.shape[-2] == 1:
            return values
        return jnp.repeat(values, group_size, -2)[..., : weight.shape[-2], :]

    shifted = weight.astype(scale.dtype)
    if offset is not None:
        shifted = shifted + by_row(offset)
        shifted = shifted if dtype == BFLOAT16 else numerics.step(shifted, dtype)
    return numerics.step(shifted * by_row(scale), dtype)


def check_rescaling(
    dtype: np.dtype,
    scale: TensorDesc | None,
    offset: TensorDesc | None,
    bias: TensorDesc | None,
    **token_scale: TensorDesc | None,
) -> None:
    """The dtypes of the operands of `rescaled`, for a result of `dtype`."""
    [(token_name, by_token)] = token_scale.items()
    is_packed = scale is not None and scale.dtype in PACKED
    require(not offset or dtype == INT8, f"offset is for an int8 result, not for {dtype}")
    require(not (offset and is_packed), "offset cannot go with a packed scale, which holds its own")
    require(not by_token or is_float(dtype), f"{token_name} is for a float result, not for {dtype}")
    takes_packed = dtype != BFLOAT16 and not by_token
    require_dtype([FLOAT32, BFLOAT16, *(PACKED if takes_packed else ())], scale=scale)
    require_dtype([FLOAT32], offset=offset, **token_scale)
    require_dtype([INT32, *((*like(dtype), FLOAT32) if is_float(dtype) else ())], bias=bias)


def rescaled(
    sums: Array,
    scale: Array | None,
    offset: Array | None,
    bias: Array | None,
    token_scale: Array | None,
    dtype: np.dtype,
) -> Array:
    """What int32 `sums` (..., M, N) give for a result of `dtype`. A float one is still wide.

    `token_scale` is (M,), and the other operands broadcast against the sums.
    """

    def spread(values: Array) -> Array:
        return lax.broadcast_to_rank(values, sums.ndim)

    if bias is not None and is_integer(bias.dtype):
        sums, bias = sums + spread(bias), None
    if scale is None or dtype == INT32:
        return sums
    if is_integer(scale.dtype):
        scale, offset = fixpipe.unpack_scale(scale)
    elif dtype in (INT8, FLOAT16) and token_scale is None and scale.dtype != FLOAT64:
        scale = fixpipe.held_scale(scale)
    y = exact.multiply(sums.astype(scale.dtype), spread(scale))
    if dtype == INT8:
        shift = 0 if offset is None else spread(fixpipe.held_offset(offset))
        return saturated(jnp.rint(y) + shift, INT8)
    if token_scale is not None:
        y = exact.multiply(y, spread(token_scale[:, None]))
    return y if bias is None else y.astype(bias.dtype) + spread(bias)

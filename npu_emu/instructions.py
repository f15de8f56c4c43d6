"""The raw arithmetic of the vector unit, as a hand-written kernel gets it.

These functions take and give plain arrays, and all but `pack_scale` work under `jax.jit`. The
steps of Huawei's kernels use the same estimates and sums.
"""

from functools import partial
from typing import Any, Literal, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike, DTypeLike

from npu_emu._base.arguments import as_flag, wrong_argument
from npu_emu._base.jax_internals import eval_context, is_traced, tuned_jit
from npu_emu.errors import NpuEmuError, require, require_known
from npu_emu.target.numerics import casts, exact, fixpipe
from npu_emu.target.numerics.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    as_dtype,
    held_as,
    is_integer,
    scope_for,
)
from npu_emu.target.numerics.rounding import round_to

__all__ = ["cast", "pack_scale", "reciprocal", "reduce_sum", "rsqrt"]

SumOrder = Literal["tree", "repeats", "halves", "lanes"]

_REPEAT_BYTES, _LANES = 256, 64
_VECTOR_FLOATS = FLOAT16, FLOAT32
_CAST_FLOATS = FLOAT16, BFLOAT16, FLOAT32, FLOAT64


def reduce_sum(x: ArrayLike, order: SumOrder = "tree", *, saturate: bool = False) -> Array:
    """Sum the last axis of fp16 or float32 values, with each partial sum rounded to their dtype.

    A tree adds neighbours: (x0 + x1) + (x2 + x3), and so on. One repeat is 256 bytes.

    Args:
        order: "tree" is a tree in each repeat and a tree of the results, as in a masked
            `ReduceSum`, and in any on the 310P and 310B. "repeats" adds those results one after
            another, as the 910B's `ReduceSum` of a count does. "halves" is RmsNorm's: what lies
            past the largest power of 2 is added onto the start, then the upper half onto the
            lower until 64 remain, then a tree. "lanes" is AddRmsNorm's, which scales each square
            by 1/n first: element i joins the running sum i mod 64, and a tree follows.
        saturate: whether an fp16 sum that overflows gives 65504, and not inf.

    Examples:
        In fp16, 2048 + 1 rounds back to 2048, so the tree loses one of the three ones.

        >>> import numpy as np
        >>> from npu_emu import instructions
        >>> float(instructions.reduce_sum(np.float16([2048, 1, 1, 1])))
        2050.0
    """
    x = _array("x", x, _VECTOR_FLOATS)
    require(x.ndim, "x must have an axis to sum")
    require_known("order", [order], get_args(SumOrder))
    return _reduce_sum(x, order, as_flag("saturate", saturate))


def reciprocal(x: ArrayLike, *, saturate: bool = False) -> Array:
    """Estimate 1 / x for each fp16 or float32 value, to 9 significant bits, from a table.

    The result is up to 2.9e-3 off. `saturate` is as for `reduce_sum`.

    Examples:
        >>> import numpy as np
        >>> from npu_emu import instructions
        >>> instructions.reciprocal(np.float32([1])).tolist()
        [0.998046875]
    """
    return _estimate(_array("x", x, _VECTOR_FLOATS), False, as_flag("saturate", saturate))


def rsqrt(x: ArrayLike, *, saturate: bool = False) -> Array:
    """Estimate 1 / sqrt(x) for each fp16 or float32 value, to 9 significant bits, from a table.

    The result is up to 3.3e-3 off. `saturate` is as for `reduce_sum`.

    Examples:
        >>> import numpy as np
        >>> from npu_emu import instructions
        >>> instructions.rsqrt(np.float32([1])).tolist()
        [0.998046875]
    """
    return _estimate(_array("x", x, _VECTOR_FLOATS), True, as_flag("saturate", saturate))


def cast(x: ArrayLike, dtype: DTypeLike, mode: str = "rint", *, saturate: bool = False) -> Array:
    """Convert floats to a float or integer `dtype`. Integers are clamped, and NaN gives 0 there.

    Args:
        x: an array of floats, of any shape.
        dtype: a dtype or its name.
        mode: "rint" or "none" for the nearest value with ties to even, "round" for ties away
            from zero, "floor", "ceil", "trunc", or "odd" for the neighbour whose last bit is set.
            Ascend C's names, such as "CAST_ROUND", work too.
        saturate: whether overflow in fp16 and bf16 gives the largest value, and NaN gives 0.

    Examples:
        >>> import numpy as np
        >>> from npu_emu import instructions
        >>> instructions.cast(np.float32([0.5, 2.5, 300]), "int8", mode="round").tolist()
        [1, 3, 127]
    """
    x, dtype = _array("x", x, _CAST_FLOATS), as_dtype(dtype)
    name: Any = str(mode).lower().removeprefix("cast_")
    require_known("mode", [name], ["none", *get_args(casts.CastMode)])
    if dtype not in _CAST_FLOATS and not is_integer(dtype):
        raise wrong_argument("dtype", "an integer type, or a float of 16 bits or more", str(dtype))
    with scope_for(x, (dtype,)):
        return _cast(x, dtype, "rint" if name == "none" else name, as_flag("saturate", saturate))


def pack_scale(
    scale: ArrayLike, offset: ArrayLike | None = None, *, round_mode: int = 0
) -> np.ndarray:
    """Pack float32 scales and offsets into the uint64 words of FixPipe, as TransQuantParamV2 does.

    A scale keeps 10 bits of its mantissa: truncated, or rounded if `round_mode` is 1. An offset is
    rounded, and clamped to [-256, 255]. The result is a NumPy array, since JAX may lack 64 bits.

    Examples:
        The low half of a word holds the bits of the scale.

        >>> import numpy as np
        >>> from npu_emu import instructions
        >>> hex(int(instructions.pack_scale(np.float32([1]))[0]) % 2**32)
        '0x3f800000'
    """
    if round_mode not in (0, 1):
        raise wrong_argument("round_mode", "0 or 1", round_mode)
    scale = _array("scale", scale, [FLOAT32])
    offset = _array("offset", np.float32(0) if offset is None else offset, [FLOAT32])
    require(
        scale.shape == offset.shape or 1 in (scale.size, offset.size),
        f"scale {scale.shape} and offset {offset.shape} must have one shape, or one value",
    )
    require(not is_traced([scale, offset]), "pack_scale needs values, so call it outside jax.jit")
    with eval_context():
        kept = lax.reduce_precision(scale, 8, 10) if round_mode else scale
        return fixpipe.pack_scale(kept, offset)


def _array(name: str, x: Any, dtypes: Any) -> Any:
    """Python's numbers are taken as float32."""
    if not isinstance(x, np.ndarray | np.generic | Array):
        try:
            x = np.asarray(x, FLOAT32)
        except (TypeError, ValueError):
            raise wrong_argument(name, "an array", x) from None
    if x.dtype not in dtypes:
        raise NpuEmuError(f"{name} must be {' or '.join(map(str, dtypes))}, not {x.dtype}")
    return x


@partial(tuned_jit, static_argnums=(1, 2))
def _reduce_sum(x: Array, order: SumOrder, saturate: bool) -> Array:
    def add(a: Array, b: Array) -> Array:
        return round_to(a.astype(FLOAT32) + b.astype(FLOAT32), x.dtype, saturate)

    def in_rows(values: Array, width: int) -> Array:
        """(rows, width, ...) from (length, ...), with zeros after the last value."""
        rows = max(-(-len(values) // width), 1)
        tail = [(0, rows * width - len(values))] + [(0, 0)] * (values.ndim - 1)
        return jnp.pad(values, tail).reshape(rows, width, *values.shape[1:])

    def in_turn(values: Array) -> Array:
        return lax.scan(lambda total, row: (add(total, row), None), values[0], values[1:])[0]

    def tree(values: Array) -> Array:
        while len(values) > 1:
            pairs = in_rows(values, 2)
            values = add(pairs[:, 0], pairs[:, 1])
        return in_rows(values, 1)[0, 0]

    # Under a caller's jit, XLA would fuse a product that makes x with the first additions.
    values = jnp.moveaxis(exact.multiply(x, 1), -1, 0)
    if order == "repeats":
        return in_turn(tree(in_rows(values, _REPEAT_BYTES // x.dtype.itemsize).swapaxes(0, 1)))
    if order == "lanes":
        values = in_turn(in_rows(values, _LANES))
    if order == "halves" and len(values):
        values = in_turn(in_rows(values, 1 << (len(values).bit_length() - 1)))
        while len(values) > _LANES:
            values = add(*jnp.split(values, 2))
    return tree(values)


@partial(tuned_jit, static_argnums=(1, 2))
def _estimate(x: Array, of_root: bool, saturate: bool) -> Array:
    """With |x| = m * 2^e and m in [0.5, 1), the leading bits of m choose an entry of a table."""
    wide = x.astype(FLOAT32)
    bits = lax.bitcast_convert_type(jnp.abs(wide), np.int32)
    exponent, leading = (bits >> 23) - 126, (bits >> 15) & 0xFF
    if of_root:
        centres = (np.arange(128, 256) + 0.5) / 256
        table = np.rint(256 / np.sqrt(np.concatenate([centres, centres / 2])))
        index, power = (exponent & 1) * 128 + (leading >> 1), -((exponent + 1) >> 1)
    else:
        table = np.rint(256 / ((np.arange(256, 512) + 0.5) / 512))
        index, power = leading, -exponent
    factor = lax.bitcast_convert_type(jnp.maximum(power + 127, 0) << 23, FLOAT32)
    estimate = jnp.copysign(jnp.asarray(table / 256, FLOAT32)[index] * factor, wide)
    true = lax.rsqrt(wide) if of_root else 1 / wide
    is_ordinary = jnp.isfinite(wide) & jnp.isfinite(true)
    return round_to(jnp.where(is_ordinary, estimate, true), x.dtype, saturate)


@partial(tuned_jit, static_argnums=(1, 2, 3))
def _cast(x: Array, dtype: np.dtype, mode: casts.CastMode, saturate: bool) -> Array:
    if not is_integer(dtype):
        return casts.round_by_mode(x, dtype, mode, saturate)
    info = jnp.iinfo(held_as(dtype))
    whole = casts.round_to_whole(x if x.dtype == FLOAT64 else x.astype(FLOAT32), mode)
    clamped = jnp.clip(whole, float(info.min), float(info.max))
    return jnp.where(jnp.isnan(whole), 0, clamped).astype(info.dtype)

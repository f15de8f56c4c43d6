"""`instructions`, for the NumPy arrays of a kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npu_emu import instructions
from npu_emu._base.host import on_host
from npu_emu._base.host.halves import astype
from npu_emu._base.jax_internals import eval_context
from npu_emu.aicore.core import Core
from npu_emu.target.numerics.dtypes import FLOAT32, FLOAT64, is_float

_LEAST_LENGTH = 256


def widened(x: np.ndarray) -> np.ndarray:
    return astype(x, FLOAT32) if is_float(x.dtype) else x


def cast(core: Core, x: np.ndarray, dtype: np.dtype, mode: str) -> np.ndarray:
    """Between any two dtypes. To the same one, it rounds to whole numbers."""
    if not (is_float(x.dtype) or is_float(dtype)):
        return np.clip(x, *_range_of(dtype, x.dtype)).astype(dtype)
    if x.dtype == dtype:
        whole = cast(core, x, np.dtype(np.int32), mode).astype(dtype)
        return np.where(np.abs(x) < 1 << 23, np.copysign(whole, x), x)
    if is_float(dtype) and mode in ("none", "rint"):  # NumPy rounds to nearest even too.
        return widened(x).astype(dtype)
    exact = x if is_float(x.dtype) else x.astype(FLOAT64)
    return _evaluated(core, instructions.cast, exact, dtype, mode)


def reciprocal(core: Core, x: np.ndarray) -> np.ndarray:
    return _evaluated(core, instructions.reciprocal, x)


def rsqrt(core: Core, x: np.ndarray) -> np.ndarray:
    return _evaluated(core, instructions.rsqrt, x)


def tree_sums(core: Core, rows: np.ndarray) -> np.ndarray:
    """One for each row. Zeros after a row do not change its tree."""
    width = 1 << max(rows.shape[1] - 1, 1).bit_length()
    if width != rows.shape[1]:
        rows = np.concatenate([rows, np.zeros((len(rows), width - rows.shape[1]), rows.dtype)], 1)
    return _evaluated(core, instructions.reduce_sum, rows)


def _evaluated(
    core: Core, function: Callable[..., Any], x: np.ndarray, *options: Any
) -> np.ndarray:
    """Each length would compile anew, so `x` is padded to a power of two."""
    length = max(1 << (len(x) - 1).bit_length(), _LEAST_LENGTH // x[0].size)
    padded = np.zeros((length, *x.shape[1:]), x.dtype)
    padded[: len(x)] = x
    if core.shared.is_in_callback:  # XLA waits for this kernel, and may run nothing else.
        return np.asarray(on_host(_applied, (function, options), [padded]))[: len(x)]
    with eval_context():
        return np.asarray(function(padded, *options))[: len(x)]


def _applied(call: tuple[Callable[..., Any], tuple[Any, ...]], x: Any) -> Any:
    return call[0](x, *call[1])


def _range_of(*dtypes: np.dtype) -> tuple[int, int]:
    return max(np.iinfo(t).min for t in dtypes), min(np.iinfo(t).max for t in dtypes)

"""How far apart two elements are, and the sizes that such a gap is set against."""

import ml_dtypes
import numpy as np

from npu_emu.target.numerics.dtypes import is_float

_SPREAD = 2.5
"""Normal values have a root mean square of 1.9 times their geometric mean."""


def as_wide(array: object) -> np.ndarray:
    array = np.asarray(array)
    return array.astype(np.float64) if is_float(array.dtype) else array


def epsilon(dtype: np.dtype) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def same(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Where they are equal, or both NaN."""
    return (actual == expected) | (np.isnan(actual) & np.isnan(expected))


@np.errstate(all="ignore")
def gap(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """|actual - expected|. It is 0 for the same inf or NaN, and inf for any other of those."""
    a, b = as_wide(actual), as_wide(expected)
    if a.dtype != np.float64:
        # Large integers differ by more than float64 shows.
        apart = np.abs(a.astype(np.complex128) - b.astype(np.complex128))
        return np.where(same(a, b), 0, np.maximum(apart, np.finfo(float).tiny))
    return np.where(same(a, b), 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def magnitude(values: np.ndarray) -> np.ndarray:
    """|values| in float64, with 0 for inf and NaN."""
    return np.nan_to_num(np.abs(values.astype(np.float64)), posinf=0)


def spacing(values: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """One step of `dtype`, or of their own, at each of `values`."""
    dtype = values.dtype if dtype is None else dtype
    info = ml_dtypes.finfo(dtype)
    size = np.clip(np.nan_to_num(np.abs(as_wide(values))), float(info.tiny), float(info.max))
    # A CPU flushes float32 subnormals in some loops and not in others.
    floor = float(info.tiny) if dtype.itemsize >= 4 else 0.0
    return np.maximum(2.0 ** (np.floor(np.log2(size)) - info.nmant), floor)


def typical(values: np.ndarray) -> float:
    """The root mean square of the finite values that are not zero; 0 if there are none."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(sizes.max() * np.sqrt(np.mean((sizes / sizes.max()) ** 2))) if sizes.size else 0.0


def usual(values: np.ndarray) -> float:
    """`typical`, but a few values that are far larger than the rest do not raise it."""
    return float(row_sizes(values.reshape(1, -1))[1].item())


@np.errstate(all="ignore")
def row_sizes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`typical` and `usual` along the last axis, which is kept."""
    sizes, axis = magnitude(values), -1 if values.ndim else None
    counts = np.maximum((sizes > 0).sum(axis, keepdims=True), 1)
    peak = np.maximum(sizes.max(axis, keepdims=True, initial=0), np.finfo(float).tiny)
    rms = peak * np.sqrt(np.square(sizes / peak).sum(axis, keepdims=True) / counts)
    logarithms = np.log(np.where(sizes > 0, sizes, 1)).sum(axis, keepdims=True)
    return rms, np.minimum(rms, _SPREAD * np.exp(logarithms / counts))

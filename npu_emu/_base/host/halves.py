"""Widens fp16 by a table. NumPy's own cast branches on each element, which is slow."""

from functools import cache

import numpy as np

_CHUNK = 1 << 15  # `take` widens its indices, and those of one chunk stay in the cache.


def astype(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`x.astype(dtype, copy=False)`."""
    if x.size < _CHUNK or x.dtype != np.float16 or dtype != np.float32:
        return x.astype(dtype, copy=False)
    wide, table = np.empty_like(x, dtype), _every_half()
    with np.nditer(
        [x.view(np.uint16), wide],
        flags=["external_loop", "buffered"],
        op_flags=[["readonly"], ["writeonly"]],
        buffersize=_CHUNK,
    ) as chunks:
        for bits, values in chunks:
            table.take(bits, out=values, mode="wrap")  # The default mode would copy `out`.
    return wide


@cache
def _every_half() -> np.ndarray:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)

"""Nodes whose result follows from shapes and static operands. They are worked out on the host."""

import math

import numpy as np

from npu_emu._base import limits
from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.onnx_io.tensors import onnx_dtype
from npu_emu.frontend.registry import parser
from npu_emu.layout import TensorDesc
from npu_emu.layout.blocking import ceil_div
from npu_emu.target.numerics.dtypes import is_float


@parser("Range")
def range_(
    node: Emitter, start: np.ndarray, limit: np.ndarray, delta: np.ndarray, *, stash_type: int = 1
) -> Value:
    """start + i * delta, below `limit`."""
    first, end, step = (x.item() for x in (start, limit, delta))
    require(step, "delta must not be 0")
    count = (
        math.ceil((end - first) / step) if is_float(start.dtype) else ceil_div(end - first, step)
    )
    limits.check_fits_memory(f"a range of {count:,} values", 8 * count)
    is_half = is_float(start.dtype) and start.itemsize == 2
    dtype = onnx_dtype(stash_type) if is_half else start.dtype
    steps = np.arange(max(count, 0)).astype(dtype)
    return node.constant(start.astype(dtype).item() + steps * np.array(step, dtype), start.dtype)


@parser("EyeLike")
def eye_like(node: Emitter, x: TensorDesc, *, dtype: int | None = None, k: int = 0) -> Value:
    require(x.rank == 2, f"it takes a matrix, not shape {x.origin_shape}")
    rows, columns = x.origin_shape
    return node.constant(np.eye(rows, columns, k, bool), onnx_dtype(dtype) if dtype else x.dtype)


@parser("MelWeightMatrix")
def mel_weight_matrix(
    node: Emitter,
    num_mel_bins: int,
    dft_length: int,
    sample_rate: int,
    lower_edge_hertz: float,
    upper_edge_hertz: float,
    *,
    output_datatype: int = 1,
) -> Value:
    """(dft_length // 2 + 1, num_mel_bins): triangles whose corners are evenly spaced in mels."""
    require(
        0 <= lower_edge_hertz < upper_edge_hertz <= sample_rate / 2,
        f"the band must lie between 0 and half the sample rate, {sample_rate / 2} Hz",
    )
    limits.check_fits_memory("its result", 8 * num_mel_bins * dft_length)
    # Mels are a multiple of log(700 + hertz), plus a constant.
    corners = np.geomspace(700 + lower_edge_hertz, 700 + upper_edge_hertz, num_mel_bins + 3)
    corners = (dft_length + 1) * (corners[:-1] - 700) // sample_rate
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(dft_length // 2 + 1)[:, None]
    width = np.where(bins < peak, peak - low, high - peak).clip(1)
    return node.constant((1 - abs(bins - peak) / width).clip(0), onnx_dtype(output_datatype))

"""Image files as the bytes that AIPP reads. They are resized, and never normalised."""

from pathlib import Path

import numpy as np

from npu_emu.checks.data.images import Preprocess, read_resized
from npu_emu.frontend.image_input import ImageInput


def read_image_bytes(path: Path, declared: ImageInput, preprocess: Preprocess) -> np.ndarray:
    """Give one image in the input's format, as often as it takes to fill the batch.

    Red comes first, and YUV is BT.601 in the full range with U first, as a JPEG decoder gives it.
    """
    batch, rows, width, *_ = declared.dims
    is_nv12 = declared.format == "YUV420SP_U8"
    height = 2 * rows // 3 if is_nv12 and isinstance(rows, int) else rows
    image = read_resized(path, "RGB", (height, width), preprocess)
    pixels = np.asarray(image)
    if is_nv12:
        pixels = _nv12(np.asarray(image.convert("YCbCr")))
    elif declared.format == "YUV400_U8":
        pixels = np.asarray(image.convert("L"))
    elif declared.format == "XRGB8888_U8":
        pixels = np.insert(pixels, 0 if declared.block["ax_swap_switch"] else 3, 255, axis=2)
    return np.stack([pixels] * (batch if isinstance(batch, int) else 1))


def _nv12(yuv: np.ndarray) -> np.ndarray:
    """Each U and V is the mean of two by two pixels. An odd last column is left out."""
    height, width = len(yuv), yuv.shape[1] // 2 * 2
    chroma = np.pad(yuv[:, :width, 1:], [(0, height % 2), (0, 0), (0, 0)], mode="edge")
    means = chroma.reshape(len(chroma) // 2, 2, width // 2, 2, 2).mean(axis=(1, 3))
    rows = np.rint(means).astype(np.uint8).reshape(len(means), width)
    return np.concatenate([yuv[:, :width, 0], rows])

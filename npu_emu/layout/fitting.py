"""The description of a device array that comes without one."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from npu_emu.errors import NpuEmuError
from npu_emu.layout.desc import TensorDesc
from npu_emu.layout.formats import Format
from npu_emu.layout.tensor import usual_origin


def fit_layout(
    data: np.ndarray,
    format: Format,
    origin_shape: Sequence[int],
    origin_format: Format | None = None,
    groups: int = 1,
) -> TensorDesc:
    """The layout in `format` that gives a tensor of `origin_shape` the shape of `data`.

    C0 is the last extent. Of a low-rank tensor's axes, the first are tried as N and C.
    """
    shape, c0 = tuple(origin_shape), data.shape[-1] if data.ndim and format.is_blocked else None
    origin = origin_format or usual_origin(format, len(shape))
    if origin is Format.ND and format.is_blocked:
        origin = usual_origin(format, len(shape))
    letters = origin.letters
    for reshape_type in (letters.replace("H", ""), letters, ""):
        with suppress(NpuEmuError):
            desc = TensorDesc(shape, data.dtype, origin, format, c0, groups, reshape_type)
            if desc.shape == data.shape:
                return desc
    plain = TensorDesc(shape, data.dtype)
    # A graph engine labels plain tensors of any rank as NCHW, and may add axes of extent 1.
    if not format.is_blocked and _squeezed(data.shape) == _squeezed(shape):
        return plain
    if format in (Format.ND, origin) and data.size == plain.size:
        return plain
    raise NpuEmuError(
        f"{format}{list(data.shape)} does not hold a tensor {list(shape)} in {origin}"
    )


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [extent for extent in shape if extent != 1]

"""ONNX's tensors and element types, in NumPy."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npu_emu._base import limits
from npu_emu.errors import NpuEmuError, require
from npu_emu.target.numerics.dtypes import as_dtype

_XLA_ALIGNMENT = 64
_FEWEST_WEIGHTS = 256  # A shorter tensor may be a shape, or axes.

Dims = tuple[int | str | None, ...]
"""A declared shape: each extent is fixed, named or unknown."""


@dataclass(frozen=True)
class Declared:
    """What the file says of a tensor. None stands for what it leaves out.

    An input that `has_default`, an initializer of its name, may be left out of a call.
    """

    name: str
    dtype: np.dtype | None
    shape: Dims | None
    has_default: bool = field(default=False, kw_only=True)

    def __str__(self) -> str:
        dims = ["..."] if self.shape is None else ["?" if d is None else d for d in self.shape]
        return f"{self.dtype or ''}[{', '.join(map(str, dims))}]"


def onnx_dtype(code: int) -> np.dtype:
    """The dtype of an ONNX element type number."""
    try:
        element = ir.DataType(code)
        require(element is not ir.DataType.STRING, "strings are not emulated, only numbers")
        return as_dtype(element.numpy())
    except (ValueError, TypeError):
        raise NpuEmuError(f"{code} is not an ONNX element type") from None


def declaration(value: ir.Value) -> Declared:
    """Exporters also write a free extent as a negative number."""
    is_numeric = value.dtype not in (None, ir.DataType.UNDEFINED, ir.DataType.STRING)
    dtype = onnx_dtype(value.dtype) if value.dtype and is_numeric else None
    if value.shape is None:
        return Declared(value.name or "", dtype, None)
    dims = ((d if d >= 0 else None) if isinstance(d, int) else d.value or None for d in value.shape)
    return Declared(value.name or "", dtype, tuple(dims))


def contents(tensor: ir.TensorProtocol, file: Path | None, shapes_only: bool = False) -> np.ndarray:
    """The array of a tensor that is stored in `file`. It does not depend on any file afterwards.

    With `shapes_only`, ones stand in for the weights in a side file.
    """
    dtype, shape = onnx_dtype(tensor.dtype), tensor.shape.numpy()
    require(min(shape, default=0) >= 0, f"it has the shape {shape}")
    place = "its data"
    if isinstance(tensor, ir.ExternalTensor):
        if shapes_only and tensor.size > _FEWEST_WEIGHTS:
            return np.broadcast_to(np.ones((), dtype), shape)
        place = f"the side file {str(tensor.location)!r}"
        if file is None:
            raise NpuEmuError(
                f"its data is in {place}; load the model from its path, not from a proto"
            )
        require("\0" not in str(tensor.location), f"{place} has no valid name")
        tensor = _located(tensor, file)
    limits.check_fits_memory("it", tensor.nbytes)
    try:
        array = np.asarray(tensor.numpy())
        if isinstance(tensor, ir.ExternalTensor) and tensor.dtype.bitwidth >= 8:
            # onnx-ir has checked the path and mapped it, but even a private map follows its file.
            array = _read_aligned(tensor)
        return array.view(dtype).reshape(shape)
    except OSError as error:
        raise NpuEmuError(f"cannot read {place} beside the model: {error.strerror}") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise NpuEmuError(f"{place} does not give {dtype}{list(shape)}: {error}") from None


def _read_aligned(tensor: ir.ExternalTensor) -> np.ndarray:
    """The tensor's bytes, at an address that XLA takes without a copy."""
    room = np.empty(tensor.nbytes + _XLA_ALIGNMENT, np.uint8)
    data = room[-room.ctypes.data % _XLA_ALIGNMENT :][: tensor.nbytes]
    with Path(tensor.path).open("rb") as side_file:
        side_file.seek(tensor.offset or 0)
        return data[: side_file.readinto(data.data)]


def _located(tensor: ir.ExternalTensor, file: Path) -> ir.ExternalTensor:
    """Give the tensor its `base_dir`, outside which onnx-ir reads nothing.

    That is the folder of `file`. But in Hugging Face's cache, a model and its side files are all
    links into one other folder, which then counts instead.
    """
    location = Path(tensor.location)
    real_file, real_side = (Path(os.path.realpath(p)) for p in (file, file.parent / location))
    is_below = not location.anchor and ".." not in location.parts
    if is_below and real_side.parent == real_file.parent:
        folder, location = real_side.parent, Path(real_side.name)
    else:
        folder = file.parent
    return ir.ExternalTensor(
        location,
        tensor.offset,
        tensor.length,
        tensor.dtype,
        shape=tensor.shape,
        name=tensor.name or "",
        base_dir=folder,
    )

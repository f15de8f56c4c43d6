"""A tensor's file in one layout, as a file in another."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from npu_emu._base import limits
from npu_emu._base.arguments import as_integer, as_integers, as_path, require_type
from npu_emu._base.storage import PathLike, write_file
from npu_emu.checks.data.arrays import (
    ARRAY_SUFFIXES,
    RAW_SUFFIXES,
    array_names,
    for_npy,
    read_array,
    read_raw,
    to_bytes,
)
from npu_emu.checks.data.dumps import DumpedTensor, read_dump
from npu_emu.errors import NpuEmuError, blame, require, require_known, unknown
from npu_emu.layout import Format, Tensor, TensorDesc
from npu_emu.layout.fitting import fit_layout
from npu_emu.layout.formats import as_format
from npu_emu.layout.tensor import usual_origin
from npu_emu.target.numerics.dtypes import BFLOAT16, as_dtype, is_float


def read_tensor(
    path: PathLike,
    format: Format | str | None = None,
    origin_shape: Sequence[int] | None = None,
    *,
    origin_format: Format | str | None = None,
    dtype: DTypeLike | None = None,
    c0: int | None = None,
    groups: int = 1,
    name: str | None = None,
) -> Tensor:
    """Read a Tensor from a dump, a .npy, .npz or .pb file, or raw .bin data.

    The arguments after `path` say what the file does not.

    Args:
        path: the file.
        format: the format in which the file holds the data.
        origin_shape: the shape that the model knows.
        origin_format: ND, or the names of the origin axes, such as NCHW.
        dtype: a dtype or its name.
        c0: the lanes in a block, as for `TensorDesc`.
        groups: the groups of a filter in FRACTAL_Z or FRACTAL_Z_3D.
        name: an array of a .npz file, or a dump's tensor as "output:0" (the default) or "input:1".

    Examples:
        Three channels take the first lanes of one block of 16.

        >>> import numpy as np, npu_emu as npu
        >>> np.arange(16, dtype=np.float16).tofile("y.bin")
        >>> y = npu.read_tensor("y.bin", "NC1HWC0", (1, 3, 1, 1), dtype="float16")
        >>> npu.layout.unpack(y).ravel().tolist()
        [0.0, 1.0, 2.0]
    """
    path, given = as_path("path", path), as_format(format or Format.ND)
    origin_shape = None if origin_shape is None else as_integers("origin_shape", origin_shape)
    groups = as_integer("groups", groups, 1)
    require_type("name", name, str | None, 'a name, as in "output:0"')
    origin = None if origin_format is None else as_format(origin_format)
    if path.suffix.lower() in RAW_SUFFIXES:
        if origin_shape is None or dtype is None:
            raise NpuEmuError(f"{path} is raw data; give its --origin_shape and --dtype")
        require(name is None, f"{path} is raw data, whose one tensor has no name")
        _require_little_endian(dtype)
        origin = origin or (given if given.letters else usual_origin(given, len(origin_shape)))
        desc = TensorDesc(origin_shape, dtype, origin, given, c0, groups)
        return Tensor(read_raw(path, _with_c0(desc, c0)), desc)  # type: ignore[arg-type]
    if path.suffix.lower() in ARRAY_SUFFIXES:
        require_known(f"array in {path}", filter(None, [name]), array_names(path))
        data = read_array(path, name or "")
    else:
        dumped = _pick(path, name or "output:0")
        with blame(str(path)):
            data, given = dumped.device_array(), as_format(format or dumped.format)
            origin_shape = dumped.origin_shape if origin_shape is None else origin_shape
            origin, groups = origin or dumped.origin_format, max(groups, dumped.groups)
    data = _as_stored(data, dtype)
    if origin_shape is None:
        require(
            not given.is_blocked,
            f"{path} is {given}{list(data.shape)}, whose padding hides the shape that the model "
            "knows; give it as --origin_shape",
        )
        origin_shape, origin = data.shape, given if len(given.letters) == data.ndim else origin
        given = Format.ND if origin is None else origin
    with blame(str(path)):
        desc = fit_layout(data, given, origin_shape, origin, groups)
    return Tensor(data.reshape(desc.shape), _with_c0(desc, c0))  # type: ignore[arg-type]


def converted(
    tensor: Tensor, format: Format | str | None, dtype: Any, c0: int | None, groups: int
) -> Tensor:
    """By default in the origin format. Floats round to nearest even, and overflow to inf."""
    source = tensor.desc
    _require_little_endian(dtype or source.dtype)
    target, origin = as_format(format or source.origin_format), source.origin_format
    if origin is Format.ND:
        origin = usual_origin(target, source.rank)
    desc = source.replace(
        dtype=dtype or source.dtype, origin_format=origin, format=target, c0=c0, groups=groups
    )
    limits.check_fits_memory(_with_c0(desc, c0), desc.nbytes)
    values = source.blocking.unpack(np.asarray(tensor.data))
    with np.errstate(all="ignore"):
        cast = values.astype(desc.dtype)
    require(
        is_float(desc.dtype) or np.array_equal(cast.astype(values.dtype), values),
        f"its values do not fit {desc.dtype}",
    )
    return Tensor(desc.blocking.pack(cast), desc)


def write_tensor(path: PathLike, tensor: Tensor) -> None:
    """Write a Tensor's device array, as .npy or as raw data."""
    data, suffix = np.asarray(tensor.data), Path(path).suffix.lower()
    require(suffix in (".npy", *RAW_SUFFIXES), f"name the file to write .npy or .bin, not {path}")
    write_file(path, _npy_bytes(data) if suffix == ".npy" else to_bytes(data))


def _with_c0(desc: TensorDesc, c0: int | None) -> TensorDesc:
    require(c0 in (None, desc.c0), f"{desc} has no C0 of {c0}")
    return desc


def _npy_bytes(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, for_npy(array))
    return buffer.getvalue()


def _require_little_endian(dtype: Any) -> None:
    """`as_dtype` drops the byte order, and raw data does not record it."""
    spelling = dtype.str if isinstance(dtype, np.dtype) else str(dtype)
    require(not spelling.startswith(">"), f"device data is little-endian, unlike the dtype {dtype}")


def _as_stored(data: np.ndarray, dtype: Any) -> np.ndarray:
    """Scripts that lack bfloat16 save its bits as 16-bit integers, or its values as float32."""
    if dtype is None or (dtype := as_dtype(dtype)) == data.dtype:
        return data
    if dtype == BFLOAT16 and data.dtype in (np.uint16, np.int16):
        return data.view(BFLOAT16)
    require(
        np.array_equal(data.astype(dtype).astype(data.dtype), data, equal_nan=True),
        f"the file holds {data.dtype}, not {dtype}; --to_dtype converts it",
    )
    return data.astype(dtype)


def _pick(path: Path, name: str) -> DumpedTensor:
    dump = read_dump(path)
    sides = {"input": dump.inputs, "output": dump.outputs}
    tensors = {f"{side}:{at}": x for side, xs in sides.items() for at, x in enumerate(xs)}
    if name not in tensors:
        raise unknown(f"tensor in {path}", name, tensors)
    return tensors[name]

"""Arrays in .npy, .npz, .pb and raw .bin files. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from npu_emu._base import limits
from npu_emu._base.storage import PathLike, accessing, file_stems, staged_folder
from npu_emu.errors import NpuEmuError, blame, require
from npu_emu.frontend.onnx_io.side_files import protect_side_files
from npu_emu.frontend.onnx_io.tensors import contents
from npu_emu.layout import TensorDesc
from npu_emu.target.numerics.dtypes import BFLOAT16, as_dtype, bit_width, is_float

ARRAY_SUFFIXES = (".npy", ".npz", ".pb")
RAW_SUFFIXES = (".bin", ".raw", ".dat")

_DAMAGE = (ValueError, EOFError, OverflowError, TokenError, zipfile.BadZipFile, zlib.error)


def array_names(path: PathLike) -> list[str]:
    """The one array of a .npy file has the name ""."""
    with _opened(Path(path)) as arrays:
        return list(arrays)


def read_array(path: PathLike, name: str = "") -> np.ndarray:
    """The array called `name` in a file, or its only one. No other is read."""
    with _opened(Path(path)) as arrays:
        names = list(arrays)
        if name not in names:
            require(len(names) == 1, f"{path} holds {', '.join(names) or 'nothing'}, not one array")
            [name] = names
        with blame(f"{name!r} in {path}" if name else str(path)):
            return _member(arrays, name)


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, Any]]:
    with accessing("read", path):
        if path.suffix.lower() == ".pb":
            yield _read_tensor_proto(path)
            return
        try:
            # Mapping checks the header against the file's size before anything is allocated.
            loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        except _DAMAGE:
            raise NpuEmuError(
                f"{path} is not a whole .npy or .npz file of numbers: it is truncated, holds "
                "Python objects, or is in another format; write it again with numpy.save"
            ) from None
        if isinstance(loaded, np.ndarray):
            yield {"": loaded}
            return
        with loaded:
            sizes = (member.file_size for member in loaded.zip.infolist())
            limits.check_fits_memory(path, max(sizes, default=0))
            yield loaded


def _member(arrays: Mapping[str, Any], name: str) -> np.ndarray:
    """In memory, in the machine's byte order and row-major."""
    try:
        array = np.asarray(arrays[name])
    except (*_DAMAGE, RuntimeError):  # The last is zipfile's, for a password or a rare compression.
        raise NpuEmuError(
            "it is damaged, encrypted, or holds Python objects; write it again with numpy.savez"
        ) from None
    except MemoryError:
        raise NpuEmuError("it does not fit in memory, or its header is damaged") from None
    # numpy.save has no name for bfloat16, and stores it as two opaque bytes.
    array = array.view(BFLOAT16) if array.dtype == np.dtype("V2") else array
    return np.array(array, as_dtype(array.dtype), order="C")


def _read_tensor_proto(path: Path) -> dict[str, np.ndarray]:
    try:
        proto = onnx.TensorProto.FromString(path.read_bytes())
    except DecodeError:
        proto = onnx.TensorProto()
    require(proto.data_type, f"{path} is not a whole ONNX TensorProto")
    protect_side_files([proto], path)
    with blame(str(path)):
        return {proto.name: contents(ir.serde.deserialize_tensor(proto), path)}


def read_raw(path: PathLike, desc: TensorDesc) -> np.ndarray:
    """The device array of `desc`, from a file that holds its bytes and nothing else."""
    with accessing("read", path):
        size = Path(path).stat().st_size
        require(size == desc.nbytes, f"{path} has {size} bytes, but {desc} takes {desc.nbytes}")
        limits.check_fits_memory(path, size)
        return from_bytes(Path(path).read_bytes(), desc.dtype, desc.shape)


def from_bytes(data: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """Little-endian and row-major. Elements narrower than a byte are packed, the lowest first."""
    count, bits = math.prod(shape), bit_width(dtype)
    if bits >= 8:
        return np.frombuffer(data, dtype, count).reshape(shape)
    parts = np.frombuffer(data, np.uint8)[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return (parts & (1 << bits) - 1).ravel()[:count].view(dtype).reshape(shape)


def to_bytes(array: np.ndarray) -> bytes:
    """The inverse of `from_bytes`."""
    array, bits = np.ascontiguousarray(array), bit_width(array.dtype)
    if bits >= 8:
        return array.tobytes()
    digits = np.unpackbits(array.view(np.uint8).reshape(-1, 1), 1, bits, bitorder="little")
    return np.packbits(digits, bitorder="little").tobytes()


def for_npy(array: np.ndarray) -> np.ndarray:
    """The same values in a dtype that a .npy file can name."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if is_float(array.dtype) else np.int8)


def write_npy(path: Path, array: Any) -> None:
    """It writes in place, so `path` lies in a staged folder."""
    with path.open("wb") as file:
        # Given a real file, NumPy writes through C, and misses a disk that fills at the end.
        writer: Any = SimpleNamespace(write=file.write)
        np.save(writer, for_npy(np.asarray(array)))


def write_arrays(folder: PathLike, arrays: Mapping[str, np.ndarray]) -> dict[str, Path]:
    """One .npy file for each array; gives their paths."""
    files = {name: f"{stem}.npy" for name, stem in file_stems(arrays).items()}
    with staged_folder(folder) as scratch:
        for name, array in arrays.items():
            write_npy(scratch / files[name], array)
    return {name: Path(folder, file) for name, file in files.items()}


def write_archive(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """A .npz file. Unlike numpy.savez, it takes any name, such as "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, for_npy(np.asarray(array)))

"""The files in which an Ascend device dumps an operator's tensors.

A file is a little-endian uint64 L, L bytes of a protobuf header, and then the payloads of its
inputs and outputs, in that order.
"""

import csv
import math
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from npu_emu._base.storage import PathLike, accessing, read_text
from npu_emu.checks.data.arrays import from_bytes
from npu_emu.errors import NpuEmuError, blame, require
from npu_emu.layout import Format, TensorDesc, decode_format
from npu_emu.layout.blocking import ceil_div
from npu_emu.layout.fitting import fit_layout
from npu_emu.target.numerics.dtypes import as_dtype, bit_width

_MESSAGES = {
    "Shape": {1: "dim uint64*"},
    "Original": {1: "name string", 2: "output_index uint32", 4: "format int32"},
    "Input": {
        1: "data_type int32",
        2: "format int32",
        3: "shape Shape",
        5: "size uint64",
        6: "original_shape Shape",
        7: "sub_format int32",
    },
    "Output": {
        1: "data_type int32",
        2: "format int32",
        3: "shape Shape",
        4: "original_op Original",
        6: "size uint64",
        7: "original_shape Shape",
        8: "sub_format int32",
    },
    "Header": {1: "version string", 3: "output Output*", 4: "input Input*", 6: "op_name string"},
}
_DTYPES = {
    **dict(
        enumerate(["fp32", "fp16", "int8", "uint8", "int16", "uint16", "int32", "int64"], start=1)
    ),
    9: "uint32",
    10: "uint64",
    11: "bool",
    12: "fp64",
    27: "bf16",
    28: "int4",
}
_LONGEST_HEADER = 1 << 26
_MAPPING = "mapping.csv"


@dataclass(frozen=True)
class DumpedTensor:
    """One input or output: its header `entry`, and where its payload lies."""

    path: Path
    offset: int
    entry: Any

    @property
    def original(self) -> tuple[str, int]:
        """The node and the output that it stands for in the model, if the file says."""
        return self.entry.original_op.name, self.entry.original_op.output_index

    @property
    def format(self) -> Format:
        return decode_format(self.entry.format)[0]

    @property
    def groups(self) -> int:
        return max(self.entry.sub_format, decode_format(self.entry.format)[1], 1)

    @property
    def origin_shape(self) -> tuple[int, ...] | None:
        return tuple(self.entry.original_shape.dim) or None

    @property
    def origin_format(self) -> Format | None:
        known = hasattr(self.entry, "original_op") and self.entry.HasField("original_op")
        return decode_format(self.entry.original_op.format)[0] if known else None

    @property
    def dtype(self) -> np.dtype:
        code = self.entry.data_type
        require(code in _DTYPES, f"data type {code} is not one that can be read")
        return as_dtype(_DTYPES[code])

    def device_array(self) -> np.ndarray:
        dtype, shape = self.dtype, tuple(self.entry.shape.dim)
        size = ceil_div(math.prod(shape) * bit_width(dtype), 8)
        require(
            size <= self.entry.size,
            f"{dtype}{list(shape)} needs more than its {self.entry.size} bytes",
        )
        require(max(shape, default=0) < 1 << 48, f"{list(shape)} is not a shape")
        with accessing("read", self.path), self.path.open("rb") as file:
            file.seek(self.offset)
            return from_bytes(file.read(size), dtype, shape)

    def origin_array(self, like: TensorDesc) -> np.ndarray:
        """Unpacked, for a tensor that is known to have the origin shape of `like`."""
        data, shape = self.device_array(), self.origin_shape
        if shape is None or math.prod(shape) != like.size:
            shape = like.origin_shape
        hint = like.origin_format if like.origin_format is not Format.ND else None
        desc = fit_layout(data, self.format, shape, self.origin_format or hint, groups=self.groups)
        return desc.blocking.unpack(data.reshape(desc.shape)).reshape(like.origin_shape)


@dataclass(frozen=True)
class Dump:
    path: Path
    op_name: str
    inputs: tuple[DumpedTensor, ...]
    outputs: tuple[DumpedTensor, ...]


def read_dump(path: PathLike) -> Dump:
    """Read the header, and check that the file holds all that it lists."""
    path = Path(path)
    with (
        accessing("read", path),
        blame(f"{path} is not a whole dump file"),
        path.open("rb") as file,
    ):
        size, length = path.stat().st_size, int.from_bytes(file.read(8), "little")
        require(
            0 < length <= min(size - 8, _LONGEST_HEADER),
            f"it has {size:,} bytes, and starts as if its header had {length:,}",
        )
        try:
            header = _header_class().FromString(file.read(length))
        except DecodeError:
            raise NpuEmuError("its header cannot be decoded") from None
        require(header.version or header.input or header.output, "its header lists nothing")
        offset, tensors = 8 + length, []
        for entry in (*header.input, *header.output):
            tensors.append(DumpedTensor(path, offset, entry))
            offset += entry.size
        require(offset <= size, f"its header lists {offset:,} bytes, but it has {size:,}")
    inputs = len(header.input)
    return Dump(path, header.op_name, tuple(tensors[:inputs]), tuple(tensors[inputs:]))


@dataclass(frozen=True, order=True)
class DumpFile:
    """What a file's path says. Files sort in the order in which their ops ran."""

    step: str
    timestamp: int
    task: int
    path: Path
    op_type: str
    op_name: str


def find_dumps(folder: PathLike) -> list[DumpFile]:
    """The files below `folder`, the earliest first."""
    require(Path(folder).is_dir(), f"the dump folder {folder} does not exist")
    with accessing("read", folder):
        paths = [p for p in Path(folder).rglob("[!.]*") if p.is_file()]
    full_names = {
        mapping.parent / row[0].strip(): row[1].strip()
        for mapping in paths
        if mapping.name == _MAPPING
        for row in csv.reader(read_text(mapping).splitlines())
        if len(row) > 1
    }
    dumps = (path for path in paths if path.name != _MAPPING)
    return sorted(_dump_file(path, full_names.get(path, path.name)) for path in dumps)


def _dump_file(path: Path, full_name: str) -> DumpFile:
    """The name is <op type>.<op name>.<task>.<stream>.<timestamp>; old ones lack the stream."""
    op_type, _, rest = full_name.partition(".")
    op_name, *fields = rest.split(".")
    numbers = [int(field) for field in fields[:3] if field.isdecimal()] or [0]
    step = re.sub(r"\d+", lambda number: number[0].zfill(20), str(path.parent))
    return DumpFile(step, numbers[-1], numbers[0], path, op_type, op_name)


@cache
def _header_class() -> Any:
    """Only the fields that are read are declared; protobuf skips the rest."""
    field_type: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="dump.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, text in fields.items():
            name, kind = text.removesuffix("*").split()
            label = field_type.LABEL_REPEATED if text.endswith("*") else field_type.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                field.type_name = kind
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Header"))

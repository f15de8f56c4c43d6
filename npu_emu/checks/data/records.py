"""AMCT's record file: the scales and offsets of each quantised layer, as protobuf text."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from npu_emu._base.storage import PathLike, read_text
from npu_emu.errors import NpuEmuError, blame, require

_TYPES = ("dst_type", "act_type", "wts_type")
_SINGLE = {"scale_d": "float", "offset_d": "int32", "skip_fusion": "bool"}
_SINGLE |= dict.fromkeys((*_TYPES, "fakequant_precision_mode"), "string")
_REPEATED = {"scale_w": "float", "offset_w": "int32", "shift_bit": "uint32"}
_NOT_MODELLED = {"tensor_balance_factor": "float", "scale_h": "float", "scale_r": "float"}
_NOT_MODELLED |= {"offset_h": "int32", "offset_r": "int32"}
_COMMENT_TEXT_OR_KEY = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\bkey\b""")


@dataclass(frozen=True)
class Record:
    """One layer's data is (q - offset_d) * scale_d, and its weights are w_q * scale_w.

    Attributes:
        scale_w: one scale, or one for each output channel.
        skip_fusion: whether a BatchNorm after the layer stays apart from it.
        place: the file and the line that it was read from, if it was.
    """

    scale_d: float
    offset_d: int
    scale_w: tuple[float, ...]
    skip_fusion: bool = False
    place: str = ""


def read_records(path: PathLike) -> dict[str, Record]:
    """The records by the names of their nodes."""
    text = read_text(path)
    try:
        entries = text_format.Parse(text, _file_class()()).record
    except text_format.ParseError as error:
        cause = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))
        line = error.GetLine() or text.count("\n") + 1
        raise NpuEmuError(f"{path}, line {line}: {cause[:200]}") from None
    require(entries, f"{path} holds no record")
    records: dict[str, Record] = {}
    lines = _lines_of_keys(text)
    for number, entry in enumerate(entries, 1):
        require(entry.HasField("key"), f"{path}: record {number} has no key")
        place = f"{path}, line {next(lines)}"
        with blame(f"{place}: layer {entry.key!r}"):
            require(entry.key not in records, "it has two records")
            records[entry.key] = _checked(entry.value, place)
    return records


def format_records(records: Mapping[str, Record]) -> str:
    file = _file_class()()
    for name, record in records.items():
        value = file.record.add(key=name).value
        value.scale_d, value.offset_d = record.scale_d, record.offset_d
        value.scale_w.extend(record.scale_w)
        value.offset_w.extend([0] * len(record.scale_w))
        if record.skip_fusion:
            value.skip_fusion = True
    return text_format.MessageToString(file)


def _checked(value: Any, place: str) -> Record:
    for name in "scale_d", "offset_d":
        require(value.HasField(name), f"it lacks {name}")
    for name, scales in ("scale_d", [value.scale_d]), ("scale_w", value.scale_w):
        for scale in scales:
            is_normal = np.finfo(np.float32).tiny <= scale < np.inf
            require(is_normal, f"{name} is {scale:g}, but must be positive and finite")
    require(-128 <= value.offset_d <= 127, f"offset_d is {value.offset_d}, which is not an int8")
    require(not any(value.offset_w), "offset_w must be 0")
    require(
        len(value.offset_w) in (0, len(value.scale_w)),
        f"it has {len(value.scale_w)} of scale_w, but {len(value.offset_w)} of offset_w",
    )
    for name in _TYPES:
        given = getattr(value, name)
        require(given in ("", "INT8"), f"{name} {given!r} is not modelled, only INT8")
    for name in _NOT_MODELLED:
        require(not getattr(value, name), f"{name} is not modelled")
    return Record(value.scale_d, value.offset_d, tuple(value.scale_w), value.skip_fusion, place)


def _lines_of_keys(text: str) -> Iterator[int]:
    for number, line in enumerate(text.split("\n"), 1):
        yield from (number for word in _COMMENT_TEXT_OR_KEY.findall(line) if word == "key")


@cache
def _file_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="record.proto")
    repeated = {"record", *_REPEATED, *_NOT_MODELLED}
    messages = {
        "value": _SINGLE | _REPEATED | _NOT_MODELLED,
        "record": {"key": "string", "value": "message"},
        "file": {"record": "message"},
    }
    for message, fields in messages.items():
        described = file.message_type.add(name=message)
        for number, (name, kind) in enumerate(fields.items(), 1):
            field = described.field.add(name=name, number=number)
            field.type = getattr(field, f"TYPE_{kind.upper()}")
            field.label = field.LABEL_REPEATED if name in repeated else field.LABEL_OPTIONAL
            if kind == "message":
                field.type_name = f".{name}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("file"))

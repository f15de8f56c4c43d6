"""Reads the file of --insert_op_conf, which is protobuf text. Its fields are those of CANN 9."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from npu_emu._base.storage import PathLike, read_text
from npu_emu.errors import NpuEmuError, require, unknown
from npu_emu.target.atc.colour import NARROW_RANGE


class Field(NamedTuple):
    """`kind` is a protobuf type or the name of an enum, and `limits` include both ends."""

    kind: str
    default: Any = 0
    limits: tuple[int, int] | None = None


MODELLED_FORMATS = ("YUV420SP_U8", "XRGB8888_U8", "RGB888_U8", "YUV400_U8")
_OTHER_FORMATS = """
    NC1HWC0DI_FP16 NC1HWC0DI_S8 ARGB8888_U8 YUYV_U8 YUV422SP_U8 AYUV444_U8 RAW10 RAW12 RAW16 RAW24
    RGB16 RGB20 RGB24 RGB8_IR RGB16_IR RGB24_IR
"""
_ENUMS = {
    "Mode": ("undefined", "static", "dynamic"),
    "InputFormat": ("UNDEFINED", *MODELLED_FORMATS, *_OTHER_FORMATS.split()),
}
MATRIX_FIELDS = tuple(f"matrix_r{row}c{column}" for row in range(3) for column in range(3))
RESERVED_FIELDS = {
    "cpadding_value": Field("float"),
    "single_line_mode": Field("bool"),
    "support_rotation": Field("bool"),
    "raw_rgbir_to_f16_n": Field("int32"),
    "input_edge_idx": Field("uint32"),
}
_SWITCHES = ("crop", "padding", "resize", "rbuv_swap_switch", "ax_swap_switch", "csc_switch")
_BYTE, _FLOAT16 = (0, 255), (-65504, 65504)
FIELDS = {
    "aipp_mode": Field("Mode", "undefined"),
    "input_format": Field("InputFormat", "UNDEFINED"),
    "related_input_rank": Field("uint32"),
    "related_input_name": Field("string", ""),
    "max_src_image_size": Field("uint32"),
    "padding_value": Field("float", 0, _FLOAT16),
    **dict.fromkeys(_SWITCHES, Field("bool", False)),
    **dict.fromkeys(MATRIX_FIELDS, Field("int32", 0, (-32768, 32767))),
    **{f"src_image_size_{axis}": Field("int32", 0, (0, 4096)) for axis in "wh"},
    **{f"load_start_pos_{axis}": Field("int32", 0, (0, 4095)) for axis in "wh"},
    **{f"crop_size_{axis}": Field("int32", 0, (0, 4096)) for axis in "wh"},
    **{f"resize_output_{axis}": Field("int32") for axis in "wh"},
    **{f"{s}_padding_size": Field("int32", 0, (0, 32)) for s in ("left", "right", "top", "bottom")},
    **{f"input_bias_{at}": Field("int32", bias, _BYTE) for at, bias in enumerate(NARROW_RANGE)},
    **{f"output_bias_{at}": Field("int32", bias, _BYTE) for at, bias in enumerate(NARROW_RANGE)},
    **{f"mean_chn_{at}": Field("int32", 0, _BYTE) for at in range(4)},
    **{f"min_chn_{at}": Field("float", 0, _BYTE) for at in range(4)},
    **{f"var_reci_chn_{at}": Field("float", 1, _FLOAT16) for at in range(4)},
    **RESERVED_FIELDS,
}


@dataclass(frozen=True, eq=False)
class AippBlock:
    """One `aipp_op { ... }`. `given` has the fields that it sets, and `lines` where it does so."""

    path: str
    given: Mapping[str, Any]
    lines: Mapping[str, int]

    def __getitem__(self, name: str) -> Any:
        return self.given.get(name, FIELDS[name].default)

    def per_channel(self, prefix: str) -> tuple[Any, ...]:
        return tuple(self[f"{prefix}_{channel}"] for channel in range(3))

    def place(self, name: str = "aipp_op") -> str:
        """Name the file and the line of a field, or of the block if that lacks the field."""
        return f"{self.path}, line {self.lines.get(name, self.lines['aipp_op'])}"

    def require(self, condition: object, name: str, message: str) -> None:
        require(condition, f"{self.place(name)}: {message}")


def read_aipp_file(path: PathLike) -> list[AippBlock]:
    text, content = read_text(path), _message_class()()
    try:
        text_format.Parse(text, content)
    except text_format.ParseError as error:
        line = f", line {error.GetLine()}" if error.GetLine() else ""
        raise NpuEmuError(f"{path}{line}: {_cause(error, text)}") from None
    require(content.aipp_op, f"{path} holds no aipp_op {{ ... }} block")
    return [
        AippBlock(str(path), _given_fields(block), lines)
        for block, lines in zip(content.aipp_op, _field_lines(text, len(content.aipp_op)))
    ]


def _given_fields(block: Any) -> dict[str, Any]:
    return {
        field.name: field.enum_type.values_by_number[value].name if field.enum_type else value
        for field, value in block.ListFields()
    }


def _field_lines(text: str, count: int) -> list[dict[str, int]]:
    """Find the line of each word in each of `count` blocks, which the parser does not keep."""
    blocks: list[dict[str, int]] = []
    for number, line in enumerate(text.split("\n"), start=1):
        for word in re.findall(r"""#.*|"[^"]*"|'[^']*'|\w+""", line):
            if word == "aipp_op":
                blocks.append({})
            if blocks:
                blocks[-1].setdefault(word, number)
    # Protobuf also takes a list of blocks under one name.
    return blocks if len(blocks) == count else [{"aipp_op": blocks[0]["aipp_op"]}] * count


def _cause(error: text_format.ParseError, text: str) -> str:
    cause = re.sub(r"^\d+(:\d+)? : ", "", str(error))
    line = text.split("\n")[(error.GetLine() or 1) - 1].partition("#")[0].strip()
    if odd := re.search(r"[^\x00-\x7f\s]", line):
        return f"{line!r} holds {odd[0]!r}; outside comments, the file takes only ASCII"
    if found := re.search(r'"AippFile" has no field named "(.*)"', cause):
        return f"{found[1]!r} stands outside any aipp_op {{ ... }} block"
    if found := re.search(r'has no field named "(.*)"', cause):
        return str(unknown("field", found[1], FIELDS))
    if found := re.search(r'should not have multiple "(.*)" fields', cause):
        return f"{found[1]} is given twice"
    if found := re.search(r'Enum type "(\w+)" has no value named (.*)\.', cause):
        choices = MODELLED_FORMATS if found[1] == "InputFormat" else _ENUMS["Mode"][1:]
        return str(unknown("value", found[2], choices))
    if "Couldn't parse integer" in cause and "mean_chn" in line:
        return f"{cause}; mean_chn takes whole numbers, so put a fraction in min_chn"
    return cause


@cache
def _message_class() -> Any:
    """The syntax is proto2, which knows whether a field is set, and refuses it a second time."""
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="aipp.proto", syntax="proto2")
    for name, values in _ENUMS.items():
        enum = file.enum_type.add(name=name)
        for number, value in enumerate(values):
            enum.value.add(name=value, number=number)
    block = file.message_type.add(name="aipp_op")
    for number, (name, field) in enumerate(FIELDS.items(), start=1):
        added = block.field.add(name=name, number=number, label=kinds.LABEL_OPTIONAL)
        if field.kind in _ENUMS:
            added.type, added.type_name = kinds.TYPE_ENUM, f".{field.kind}"
        else:
            added.type = kinds.Type.Value(f"TYPE_{field.kind.upper()}")
    file.message_type.add(name="AippFile").field.add(
        name="aipp_op",
        number=1,
        label=kinds.LABEL_REPEATED,
        type=kinds.TYPE_MESSAGE,
        type_name=".aipp_op",
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("AippFile"))

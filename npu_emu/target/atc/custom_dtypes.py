"""Reads the file of --customize_dtypes, as CANN 9 does."""

import re
from dataclasses import dataclass

from npu_emu._base.storage import PathLike, read_text
from npu_emu.errors import NpuEmuError, blame, require, unknown

_DTYPES = """
    float16 bfloat16 float32 float64 int4 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool
"""
_SPELLINGS = {name: name for name in _DTYPES.split()} | {
    "float": "float32",
    "double": "float64",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
}
_LINE = re.compile(
    r"(?:OpType\s*::\s*(?P<type>[^:]+):|(?P<name>[^:]+)::)\s*"
    r"(?:InputDtype\s*:(?P<inputs>[^:]*?))?(?:,?\s*OutputDtype\s*:(?P<outputs>[^:]*))?"
)
_FORM = (
    "a line looks like NAME::InputDtype:float16,float16,OutputDtype:float32 "
    "or OpType::TYPE:InputDtype:float16,OutputDtype:float16"
)


@dataclass(frozen=True)
class CustomDtypes:
    """One line, which is for a node's name or else for a device op type. None sets nothing."""

    place: str
    key: str
    by_type: bool
    inputs: tuple[str | None, ...]
    outputs: tuple[str | None, ...]


def read_custom_dtypes(path: PathLike) -> tuple[CustomDtypes, ...]:
    """Give the lines in the order in which they count: names before types, and then as written."""
    rules = []
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), start=1):
        if line and not line.startswith("#"):
            place = f"{path}, line {number}"
            with blame(place):
                rules.append(_rule(place, line))
    return tuple(sorted(rules, key=lambda rule: rule.by_type))


def _rule(place: str, line: str) -> CustomDtypes:
    found = _LINE.fullmatch(line)
    if found is None:
        raise NpuEmuError(f"{_FORM}, not {line!r}")
    require(found["inputs"] or found["outputs"], f"it sets no dtype; {_FORM}")
    key = (found["type"] or found["name"]).strip()
    inputs, outputs = _dtypes(found["inputs"]), _dtypes(found["outputs"])
    return CustomDtypes(place, key, bool(found["type"]), inputs, outputs)


def _dtypes(text: str | None) -> tuple[str | None, ...]:
    dtypes = []
    for word in map(str.strip, text.split(",") if text else ()):
        spelling = word.lower().removeprefix("dt_")
        if word and spelling not in _SPELLINGS:
            raise unknown("dtype", word, _DTYPES.split())
        dtypes.append(_SPELLINGS.get(spelling))
    return tuple(dtypes)

"""Text files, and the versioned JSON that users keep."""

import dataclasses
import json
import math
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np

from npu_emu._base.arguments import as_path
from npu_emu._base.storage.guard import accessing
from npu_emu._base.storage.names import PathLike
from npu_emu._base.storage.writing import write_file
from npu_emu.errors import NpuEmuError, require


def read_text(path: PathLike) -> str:
    try:
        with accessing("read", path):
            return as_path("path", path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise NpuEmuError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_json(path: PathLike, *, lasting: bool = True) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, value in pairs:
            require(key not in content, f"{path} gives {key!r} twice in one object; merge the two")
            content[key] = value
        return content

    try:
        with accessing("read", path, lasting=lasting):
            return json.loads(as_path("path", path).read_bytes(), object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise NpuEmuError(f"{path} is not valid JSON: {error}") from None


def document(kind: str, version: int, content: Mapping[str, Any]) -> dict[str, Any]:
    """`content` as plain JSON data, under the name and the version of its format."""
    return {"format": f"npu_emu.{kind}", "version": version, **plain_data(content)}


def write_json(path: PathLike, content: Any) -> None:
    write_file(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_document(path: PathLike, kind: str, newest: int) -> dict[str, Any]:
    """A file that `document` made, of any version up to `newest`."""
    content = read_json(path, lasting=False)  # A program may load a plan, and save it again.
    require(
        isinstance(content, dict) and content.get("format") == f"npu_emu.{kind}",
        f'{path} is not a {kind} file, which has "format": "npu_emu.{kind}"',
    )
    version = content.get("version")
    require(type(version) is int and version > 0, f'{path} needs a whole number as its "version"')
    require(version <= newest, f"{path} has version {version}; upgrade npu_emu to read it")
    return content


def plain_data(value: Any) -> Any:
    """For strict JSON, which has no "nan", "inf" or "-inf" but as strings."""
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, np.ndarray | np.generic):
        return plain_data(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain_data(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        shown = (field.name for field in dataclasses.fields(value) if field.repr)
        return {name: plain_data(getattr(value, name)) for name in shown}
    return list(map(plain_data, value)) if isinstance(value, list | tuple | range) else str(value)

"""Files that are written whole or not at all, and the versioned JSON that users keep."""

import dataclasses
import json
import math
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from npu_emu.errors import NpuEmuError, require

PathLike = str | os.PathLike[str]

_LONGEST_STEM = 160


@contextmanager
def accessing(verb: str, path: PathLike) -> Iterator[None]:
    """Turn the system's refusal to `verb` ("read" or "write") a file into a message."""
    try:
        yield
    except OSError as error:
        raise NpuEmuError(f"cannot {verb} {path}: {error.strerror or error}") from None


@contextmanager
def staged_folder(folder: PathLike) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` once all of them are written."""
    folder = Path(folder).absolute()
    with accessing("write", folder):
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=existing) as scratch:
            yield Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            for path in sorted(Path(scratch).rglob("*")):
                target = folder / path.relative_to(scratch)
                target.mkdir(exist_ok=True) if path.is_dir() else path.replace(target)


def write_file(path: PathLike, content: str | bytes) -> None:
    path, data = Path(path), content.encode() if isinstance(content, str) else content
    with accessing("write", path):
        if path.exists() and not path.is_file():  # A pipe or a device is written, not replaced.
            path.write_bytes(data)
            return
    path = path.resolve()
    with staged_folder(path.parent) as scratch:
        (scratch / path.name).write_bytes(data)


def read_text(path: PathLike) -> str:
    try:
        with accessing("read", path):
            return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise NpuEmuError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_json(path: PathLike) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, value in pairs:
            require(key not in content, f"{path} gives {key!r} twice in one object; merge the two")
            content[key] = value
        return content

    try:
        with accessing("read", path):
            return json.loads(Path(path).read_bytes(), object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise NpuEmuError(f"{path} is not valid JSON: {error}") from None


def document(kind: str, version: int, content: Mapping[str, Any]) -> dict[str, Any]:
    """`content` as plain JSON data, under the name and the version of its format."""
    return {"format": f"npu_emu.{kind}", "version": version, **plain_data(content)}


def write_json(path: PathLike, content: Any) -> None:
    write_file(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_document(path: PathLike, kind: str, newest: int) -> dict[str, Any]:
    """A file that `document` made, of any version up to `newest`."""
    content = read_json(path)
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


def file_stems(names: Iterable[str], unsafe: str = r"[^\w.-]|^[.-]") -> dict[str, str]:
    """For each of a user's names, a file name of its own that cannot leave its folder."""
    stems: dict[str, str] = {}
    taken: set[str] = set()
    for name in dict.fromkeys(names):
        stem = base = re.sub(unsafe, "_", name).encode()[-_LONGEST_STEM:].decode(errors="ignore")
        number = 1
        while not stem or stem.casefold() in taken:
            number += 1
            stem = f"{base}-{number}"
        taken.add(stem.casefold())
        stems[name] = stem
    return stems

"""Digests that are equal in two processes only if tracing gives both the same result."""

import dataclasses
import hashlib
import sys
import time
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from npu_emu._jax import compiler_identity

_PACKAGE = Path(__file__).parents[1]
_IMPORTED_AT = time.time()
_TRUSTED = {"npu_emu", "jax"}
_SPELT_BY_REPR = (type(None), bool, int, float, complex, str, bytes, slice, type(...))


class Foreign(Exception):
    """The result depends on code that the digest does not cover, such as a user's operator."""


def digest(*arguments: Any) -> str | None:
    """Cover `arguments`, this package's source, and JAX with its settings; or give None."""
    try:
        parts = _source_digest(), compiler_identity(), _spelled(arguments)
    except Foreign:
        return None
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _source_digest() -> str:
    if (found := _read_source()) is None:
        raise Foreign
    return found


@cache
def _read_source() -> str | None:
    """None unless the files hold the code that runs: an upgrade may have come since the import."""
    files = sorted(_PACKAGE.rglob("*.py"))
    if not files or any(path.stat().st_mtime > _IMPORTED_AT for path in files):
        return None
    found = hashlib.sha256(repr((sys.version, np.__version__, ml_dtypes.__version__)).encode())
    for path in files:
        found.update(path.read_bytes())
    return found.hexdigest()


def _spelled(arguments: tuple[Any, ...]) -> Any:
    """Nested lists of plain values, whose repr has no address and no order of chance in it."""
    ignored_in = cache(_ignored_attributes)  # Only for this call: a class may be patched later.

    def spell(value: Any) -> Any:
        cls: type = type(value)
        if cls in _SPELT_BY_REPR or isinstance(value, np.dtype):
            return value
        if cls is tuple:
            return tuple(map(spell, value))
        if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
            return [value.dtype, value.shape, value.tobytes()]
        if cls is frozenset:
            return sorted(repr(spell(item)) for item in value)
        ignored = ignored_in(cls)
        if isinstance(value, Enum):
            return [cls, value.name]
        if isinstance(value, tuple):
            return [cls, *map(spell, value)]
        state = vars(value)
        return [cls, *((name, spell(state[name])) for name in sorted(state.keys() - ignored))]

    return spell(arguments)


def _ignored_attributes(cls: type) -> set[str]:
    """Those that equality leaves out. It raises `Foreign` for a class that is not ours."""
    if not _is_ours(cls):
        raise Foreign
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    cached = {name for name in dir(cls) if isinstance(getattr(cls, name, None), cached_property)}
    return cached | {field.name for field in fields if not field.compare}


def _is_ours(cls: type) -> bool:
    """Whether this package defines it under its name, and nobody has replaced a method of it."""
    if not cls.__module__.startswith("npu_emu."):
        return False
    if getattr(sys.modules[cls.__module__], cls.__qualname__, None) is not cls:
        return False
    bases = (base for base in cls.__mro__ if base.__module__.startswith("npu_emu."))
    methods = (x for base in bases for name, x in vars(base).items() if not name.startswith("_"))
    return all(_package_of(x) in _TRUSTED for x in methods if callable(x))


def _package_of(function: Any) -> str:
    return getattr(function, "__module__", "").partition(".")[0]

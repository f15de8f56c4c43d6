"""Checks of the API's arguments. Each error names the argument."""

import math
import operator
import os
import reprlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from npu_emu.errors import NpuEmuError, require


def wrong_argument(name: str, wanted: str, value: object) -> NpuEmuError:
    return NpuEmuError(f"{name} takes {wanted}, not {reprlib.repr(value)}")


def require_type(name: str, value: object, kind: Any, wanted: str) -> None:
    """`kind` is a class or a union, and `wanted` says the same in words."""
    if not isinstance(value, kind):
        raise wrong_argument(name, wanted, value)


def require_choice(name: str, value: object, choices: Collection[Any]) -> None:
    """`choices` holds either names or whole numbers."""
    if isinstance(value, int | str) and value in choices:
        return
    if all(isinstance(choice, str) for choice in choices):
        raise wrong_argument(name, f"one of {', '.join(choices)}", value)
    raise wrong_argument(name, " or ".join(map(str, choices)), value)


def as_flag(name: str, value: Any) -> bool:
    """A bool, a number or None. Python would read a string such as "off" as true."""
    if value is not None and not _is_number(value):
        raise wrong_argument(name, "True or False", value)
    return bool(value)


def as_integer(name: str, value: Any, least: int = 1) -> int:
    wanted = f"a whole number from {least} up"
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong_argument(name, wanted, value) from None
    if number < least or isinstance(value, bool):
        raise wrong_argument(name, wanted, value)
    return number


def as_integers(name: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise wrong_argument(name, "a sequence of whole numbers, as in [4]", values) from None


def as_tolerance(name: str, value: Any) -> float:
    if isinstance(value, bool) or not (_is_number(value) and 0 <= value < math.inf):
        raise wrong_argument(name, "a number from 0 up", value)
    return float(value)


def as_names(name: str, given: Any) -> tuple[str, ...]:
    """A string is one name, and None is none."""
    require(
        not isinstance(given, os.PathLike),
        f"{name} takes names, not a path; pass the lines of the file, as from "
        "path.read_text().splitlines()",
    )
    if given is None:
        return ()
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(entry, str) for entry in names):
        raise wrong_argument(name, "a name or a list of names", given)
    return names


def as_path(name: str, value: Any) -> Path:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise wrong_argument(name, "a path", value)
    return Path(text)


def _is_number(value: Any) -> bool:
    """Whether it is one real number: Python's, NumPy's or JAX's."""
    if isinstance(value, int | float):
        return True
    return getattr(value, "shape", None) == () and np.asarray(value).dtype.kind in "biuf"

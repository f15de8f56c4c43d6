"""The errors and warnings that bad input causes."""

import difflib
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_muted = ContextVar("muted", default=False)


class NpuEmuError(Exception):
    """This error reports bad input. Its message names the cause and, if there is one, the cure."""


class AtcRefusal(NpuEmuError):
    """ATC would refuse this too, so `check_conversion` reports it as a finding."""

    node = ""


class NoKernel(AtcRefusal):
    """A chip cannot run an operator in the dtype that is asked for."""


class NpuEmuWarning(UserWarning):
    """This warning says that ATC or a device would behave differently. The emulation goes on."""


def warn(message: str) -> None:
    """Only for what cannot hide a wrong result. Anything else is done right, or refused."""
    if not _muted.get():
        warnings.warn(message, NpuEmuWarning, stacklevel=2)


@contextmanager
def muted() -> Iterator[None]:
    """Drop this thread's warnings. The filters of `warnings` belong to the whole process."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


def require(condition: object, message: str) -> None:
    if not condition:
        raise NpuEmuError(message)


def atc_requires(condition: object, message: str) -> None:
    if not condition:
        raise AtcRefusal(message)


def unknown(kind: str, name: object, choices: Iterable[str]) -> NpuEmuError:
    """An error for a name that is not among `choices`, with the likeliest ones."""
    choices = list(choices)
    close = difflib.get_close_matches(str(name), choices, n=3)
    if len(choices) <= 24:
        hint = f"; choose from {', '.join(choices) or '(none)'}"
    else:
        hint = f"; did you mean {' or '.join(close)}?" if close else ""
    return NpuEmuError(f"unknown {kind} {name!r}{hint}")


def nearest_hint(name: object, choices: Iterable[str]) -> str:
    """The end of a message that names the choice most like `name`; empty if none is like it."""
    close = difflib.get_close_matches(str(name), list(choices), n=1, cutoff=0.4)
    return f"; the nearest is {close[0]}" if close else ""


def require_known(kind: str, names: Iterable[object], choices: Collection[str]) -> None:
    """Raise `unknown` for the first of `names` that is not among `choices`."""
    for name in names:
        if name not in choices:
            raise unknown(kind, name, choices)


@contextmanager
def blame(subject: str) -> Iterator[None]:
    """Put `subject`, such as a node or a file, before the message of an error raised inside."""
    try:
        yield
    except NpuEmuError as error:
        error.args = (f"{subject}: {error}",)
        raise

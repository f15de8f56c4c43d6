"""What is wrong with a kernel, and where."""

from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Literal, NamedTuple

FindingKind = Literal[
    "race", "uninitialised", "bounds", "alignment", "capacity", "hang", "misuse", "unsupported"
]


class SourceLine(NamedTuple):
    file: str
    line: int

    def seen_from(self, here: "SourceLine") -> str:
        """Its number, and its file if that is another."""
        return f"{self.line}" + f" of {PurePath(self.file).name}" * (self.file != here.file)


@dataclass(frozen=True)
class KernelFinding:
    """A fault at `line` of `file`, which has come up `count` times.

    `other` is where the other side of a race is, or where unwritten memory was first read.
    """

    kind: FindingKind
    file: str
    line: int
    message: str
    other: SourceLine | None = None
    count: int = 1

    def __str__(self) -> str:
        again = f" ({self.count:,} times)" * (self.count > 1)
        return f"{self.file}:{self.line}: {self.kind}: {self.message}{again}."


class Findings:
    """Those of one kind on the same lines fold into the first. Each of the `calls` counts once."""

    def __init__(self) -> None:
        self._first: dict[tuple[object, ...], KernelFinding] = {}
        self._counts: dict[tuple[object, ...], int] = {}
        self._last_calls: dict[tuple[object, ...], int] = {}
        self.calls = 0

    def add(
        self, kind: FindingKind, where: SourceLine, message: str, other: SourceLine | None = None
    ) -> None:
        key = kind, frozenset((where, other))
        if key not in self._first:
            self._first[key] = KernelFinding(kind, *where, message, other)
        if self._last_calls.get(key) != self.calls:
            self._counts[key] = self._counts.get(key, 0) + 1
        self._last_calls[key] = self.calls

    def folded(self) -> list[KernelFinding]:
        return [replace(first, count=self._counts[key]) for key, first in self._first.items()]


class Halt(BaseException):
    """Ends a run that cannot go on. No `except Exception` in a user's kernel stops it."""

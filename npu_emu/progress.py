"""Progress that shows on a terminal, and stays out of pipes and notebooks."""

import sys
from collections.abc import Iterable
from typing import TypeVar

import rich.progress
from rich.console import Console

T = TypeVar("T")


def track(steps: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    if not sys.stderr.isatty():
        return steps
    return rich.progress.track(steps, description, total, console=_CONSOLE, transient=True)


_CONSOLE = Console(stderr=True)

"""Progress that shows on a terminal, and stays out of pipes and notebooks."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

T = TypeVar("T")

_CONSOLE = Console(stderr=True)


@contextmanager
def counter(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each step."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=_CONSOLE, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=total)
        yield lambda: progress.advance(task)


def track(steps: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    with counter(description, len(steps) if isinstance(steps, Sized) else total) as advance:
        for step in steps:
            yield step
            advance()

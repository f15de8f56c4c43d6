"""Files that are written whole or not at all, whatever signal arrives."""

import filecmp
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from npu_emu._base.arguments import as_path
from npu_emu._base.storage.guard import accessing, protect, require_replaceable, stamp
from npu_emu._base.storage.names import PathLike

_TERMINATIONS = [n for n in signal.Signals if n.name in ("SIGTERM", "SIGHUP", "SIGQUIT")]


@contextmanager
def scratch_folder(prefix: str = "npu-emu-", parent: Path | None = None) -> Iterator[Path]:
    """A temporary folder that a signal does not leave behind."""
    with (
        _unwinding_before_termination(),
        tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as name,
    ):
        yield Path(name)


@contextmanager
def staged_folder(folder: PathLike, named: Collection[str] = ()) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` once all of them are written.

    Only those that are `named` may replace a file that is not ours.
    """
    folder = as_path("folder", folder)
    with accessing("write", folder), _staged(folder, named) as scratch:
        yield scratch


def write_file(path: PathLike, content: str | bytes) -> None:
    """Replace a file whole. A pipe, a device or a stream of this process is written to instead."""
    path = as_path("path", path)
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with accessing("write", path):
        if (descriptor := _own_descriptor(path)) is not None:
            for text in filter(None, (sys.stdout, sys.stderr)):
                text.flush()
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        elif path.exists() and not path.is_file():
            path.write_bytes(data)
        else:
            target = Path(os.path.realpath(path))
            with _staged(target.parent, [target.name]) as scratch:
                (scratch / target.name).write_bytes(data)


def _own_descriptor(path: Path) -> int | None:
    """The open stream that `path` names, as /dev/stdout does. It may be a log with other text."""
    if numbered := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", str(path)):
        return int(numbered[1])
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def _staged(folder: Path, named: Collection[str]) -> Iterator[Path]:
    folder = Path(os.path.realpath(folder))
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    with scratch_folder(".partial-", existing) as scratch:
        yield scratch
        names = [path.name for path in scratch.iterdir()]
        for name in names:
            _prepare(scratch / name, folder / name, name in named)
        try:
            _move_files(scratch, folder)
        except (KeyboardInterrupt, SystemExit):
            _move_files(scratch, folder)  # Old files among the new would pass for one set.
            raise
        for name in names:
            protect(folder / name, lasting=False)  # From the run's other outputs.


def _prepare(new: Path, target: Path, named: bool) -> None:
    loses_nothing = named or (target.is_file() and filecmp.cmp(new, target, shallow=False))
    require_replaceable(target, named=loses_nothing)
    if not named:
        stamp(new)
    if target.is_file():
        shutil.copymode(target, new)


def _move_files(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in sorted(source.iterdir()):
        path.replace(folder / path.name)


@contextmanager
def _unwinding_before_termination() -> Iterator[None]:
    """A signal that would end the process at once does so after the body has cleaned up.

    Python's handlers wait for XLA to return, so they are in place no longer than that.
    """
    received: list[int] = []

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    fatal = [n for n in _TERMINATIONS if in_main_thread and signal.getsignal(n) is signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, unwind)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])

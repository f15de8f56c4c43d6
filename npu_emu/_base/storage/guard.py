"""Which files may be replaced: none that is read, and only those that are named or are ours."""

import os
import stat
import time
import zlib
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from npu_emu._base.arguments import as_path
from npu_emu._base.storage.names import PathLike
from npu_emu.errors import NpuEmuError, require

# A stamp is one of a million steps of 100 ns, which is as fine as NTFS and SMB keep time.
_STAMP_STEP, _STAMP_SPAN = 100, 100_000_000


@dataclass
class _Files:
    """The paths that one run uses, by their `_identity`."""

    protected: dict[Hashable, PathLike] = field(default_factory=dict)
    reserved: dict[Hashable, PathLike] = field(default_factory=dict)


# A report is saved after the call that made it has returned, so the process is its run.
_PROCESS = _Files()
_run = ContextVar("run", default=_PROCESS)


@contextmanager
def guarded() -> Iterator[None]:
    """One run of a command or a function. It may replace what only earlier runs have read."""
    token = _run.set(_Files() if _run.get() is _PROCESS else _run.get())
    try:
        yield
    finally:
        _run.reset(token)


@contextmanager
def accessing(
    verb: Literal["read", "write"], path: PathLike, *, lasting: bool = True
) -> Iterator[None]:
    """Protect a file that is read, and turn the system's refusal into a message."""
    try:
        if verb == "read":
            protect(path, lasting=lasting)
        yield
    except OSError as error:
        raise NpuEmuError(f"cannot {verb} {path}: {error.strerror or error}") from None
    except UnicodeEncodeError as error:
        raise NpuEmuError(
            f"cannot {verb} {path}: file names here are {error.encoding}, which cannot spell "
            f"{error.object!r}; set PYTHONUTF8=1"
        ) from None


def protect(path: PathLike, *, lasting: bool = True) -> None:
    """Keep this run from replacing `path`; if `lasting`, also what is saved outside any run."""
    if identity := _identity(as_path("path", path)):
        run = _run.get()
        if lasting:
            _PROCESS.protected[identity] = path
        if run is not _PROCESS:
            run.protected[identity] = path
        if identity in run.reserved:
            raise _in_use(run.reserved[identity], path)


def reserve(path: PathLike, *, named: bool = True) -> None:
    """Announce an output, so that it is refused before the work and not after it."""
    path, run = as_path("path", path), _run.get()
    require_replaceable(path, named=named)
    if run is not _PROCESS:
        is_stream = os.path.exists(path) and not _identity(path)  # noqa: PTH110  (It never raises.)
        key = _identity(path) or os.path.realpath(path)
        require(is_stream or key not in run.reserved, f"{path} is named for two of the outputs")
        run.reserved[key] = path


def require_replaceable(path: Path, *, named: bool) -> None:
    """A file is `named` if the user gave its own path, and not only that of its folder."""
    if (other := _run.get().protected.get(_identity(path))) is not None:
        raise _in_use(path, other)
    require(not os.path.isdir(path), f"cannot write {path}: it is a folder")  # noqa: PTH112
    require(
        named or is_ours(path) or not os.path.lexists(path),
        f"cannot write {path}: the file that is there is not one that npu-emu wrote, or has been "
        "changed since; move it away, or choose another output",
    )


def stamp(path: Path) -> None:
    """Sign a file in the last digits of its modification time.

    Any edit undoes that, and it adds nothing to the files and folders that other tools read.
    """
    signed = _signed(path, time.time_ns() - _STAMP_SPAN)
    with suppress(PermissionError):  # A shared drive may give all files to one other user.
        os.utime(path, ns=(signed, signed))


def is_ours(path: Path) -> bool:
    """Whether the file is still as `stamp` left it."""
    with suppress(OSError, ValueError):
        modified = path.lstat().st_mtime_ns
        return modified == _signed(path, modified)
    return False


def _signed(path: Path, nanoseconds: int) -> int:
    start = nanoseconds - nanoseconds % _STAMP_SPAN
    digest = zlib.crc32(os.fsencode(f"{path.name}/{path.lstat().st_size}/{start}"))
    return start + digest * _STAMP_STEP % _STAMP_SPAN


def _identity(path: Path) -> Hashable:
    """The same for every link to an ordinary file; None for anything else."""
    with suppress(OSError, ValueError):
        status = Path(os.path.realpath(path)).stat()
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino, status.st_mtime_ns  # Inodes are used again.
    return None


def _in_use(output: PathLike, other: PathLike) -> NpuEmuError:
    return NpuEmuError(
        f"writing {output} would replace the original {other}, which is in use; choose another name"
    )

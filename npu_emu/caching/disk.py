"""Files beside JAX's persistent compilation cache, which are used exactly when that is."""

import io
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

from npu_emu._jax import REDUCERS, local_cache_folder
from npu_emu.caching.keys import digest
from npu_emu.errors import NpuEmuError
from npu_emu.storage import write_file

_WRITES_BETWEEN_COUNTS = 64


class DiskCache:
    """About `limit` results at most, in the folder `name`. A fault of the disk is only a miss.

    They are pickles, and are trusted as far as the machine code in JAX's own entries is.
    """

    def __init__(self, name: str, limit: int) -> None:
        self._name, self._limit, self._writes = name, limit, 0

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Decorate a pure function that never gives None."""

        @wraps(function)
        def remembered(*arguments: Any) -> Any:
            path = self.path_for(*arguments)
            if (result := self.read(path)) is None:
                self.write(path, result := function(*arguments))
            return result

        return remembered

    def path_for(self, *arguments: Any) -> Path | None:
        """Name the file for `arguments` under JAX's present settings, if they may have one."""
        folder = local_cache_folder()
        key = folder and digest(*arguments)
        return folder / "npu_emu" / self._name / key if folder and key else None

    def read(self, path: Path | None) -> Any:
        with suppress(Exception):  # zlib's checksum finds damage; XLA may refuse what is whole.
            return path and pickle.loads(zlib.decompress(path.read_bytes()))
        return None

    def write(self, path: Path | None, result: Any) -> None:
        if path is None or (content := _pickled(result)) is None:
            return
        with suppress(NpuEmuError, OSError):
            write_file(path, zlib.compress(content, level=1))
            if self._writes % _WRITES_BETWEEN_COUNTS == 0:
                self._drop_oldest(path.parent)
            self._writes += 1

    def _drop_oldest(self, folder: Path) -> None:
        paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
        if len(paths) > self._limit:
            for path in sorted(paths, key=lambda path: path.stat().st_mtime)[: -self._limit // 2]:
                path.unlink(missing_ok=True)


def is_storable(result: Any) -> bool:
    return _pickled(result) is not None


def _pickled(result: Any) -> bytes | None:
    pickler = pickle.Pickler(stream := io.BytesIO())
    pickler.dispatch_table = REDUCERS
    try:
        pickler.dump(result)
    except Exception:  # As for a jaxpr with a function in it, or a backend that exports no code.
        return None
    return stream.getvalue()

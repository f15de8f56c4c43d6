"""A stream of samples: from one array, from any iterable, or from a folder of files."""

import os
import pickle
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from npu_emu._base.arguments import require_type
from npu_emu._base.storage import PathLike, accessing, protect
from npu_emu.checks.data.image_bytes import read_image_bytes
from npu_emu.checks.data.images import IMAGE_SUFFIXES, Preprocess, UnstatedScale, read_image
from npu_emu.checks.data.inputs import read_file_as_input, read_file_by_name
from npu_emu.errors import NpuEmuError, require, require_known
from npu_emu.frontend.image_input import ImageInput
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.runtime.inputs import Feeds, by_name

# Any other file in a folder is a sample, so one that cannot be read bars a pass.
_NO_SAMPLE = re.compile(
    r"\..*|readme|licen[cs]e|notice|thumbs\.db|.*\.(onnx|onnx[._]data|om|py|pyc|ipynb|sh)"
    r"|.*\.(txt|md|rst|log|names|[ct]sv|jsonl?|xml|ya?ml|toml|ini|cfg|html|pdf|li?st|docx|xlsx)",
    re.IGNORECASE,
)

Inputs = Feeds | PathLike | Mapping[str, PathLike] | Iterable[Feeds | PathLike]
"""One sample; a file or a folder; one of those for each input; or any number of samples."""

_Entry = tuple[str, Any]
"""A sample's name, and the sample as it was given: arrays, or the files that hold them."""


@dataclass(frozen=True)
class Sample:
    index: int
    name: str
    feeds: Mapping[str, Any]


@dataclass(frozen=True)
class Unusable:
    """A sample that could not be read or run."""

    sample: int
    name: str
    cause: str


class Dataset:
    """The samples of `inputs`, each read only when its turn comes.

    Attributes:
        size: how many there are, if that is known beforehand.
        is_random: whether they are made up, and so prove nothing about accuracy.
    """

    def __init__(
        self,
        declared: Sequence[Declared],
        inputs: Any,
        preprocess: Preprocess | None = None,
        *,
        is_random: bool = False,
    ) -> None:
        require_type("preprocess", preprocess, Preprocess | None, "an npu_emu.Preprocess")
        self._declared = {entry.name: entry for entry in declared}
        self._required = [entry.name for entry in declared if not entry.has_default]
        self.preprocess, self.is_random = preprocess, is_random
        self._uses_preprocess = any(isinstance(entry, ImageInput) for entry in declared)
        for given in inputs.values() if isinstance(inputs, Mapping) else [inputs]:
            if _is_path(given):
                protect_samples(Path(given))
        self._named: list[_Entry] | None = self._files_in_folders(inputs)
        self._given = inputs if _holds_samples(inputs, len(self._required)) else [inputs]
        counted = self._given if self._named is None else self._named
        self.size = len(counted) if isinstance(counted, Sized) else None
        self._is_repeatable = isinstance(counted, Sequence)

    def __iter__(self) -> Iterator[Sample | Unusable]:
        entries = self._entries() if self._named is None else iter(self._named)
        for index, (name, given) in enumerate(entries):
            try:
                if isinstance(given, NpuEmuError):
                    raise given
                feeds = by_name(list(self._declared.values()), self._read(given))
                # A loader may fill the same buffer again, and the worst sample is needed later.
                yield Sample(index, name, feeds if self._is_repeatable else deepcopy(feeds))
            except UnstatedScale:
                raise
            except NpuEmuError as error:
                yield Unusable(index, name, str(error))
        require(
            self.preprocess is None or self._uses_preprocess,
            "the preprocessing (--mean, --scale, --channels, --resize) is for images, and no "
            "sample is an image file",
        )

    @contextmanager
    def repeatable(self) -> Iterator[Iterable[Sample | Unusable]]:
        """The samples, for several passes. Those of a generator wait in a temporary file."""
        if self._is_repeatable:
            yield self
            return
        with spool() as stored:
            yield _Replayed(iter(self), stored)

    def _entries(self) -> Iterator[_Entry]:
        samples = iter(self._given)
        for index in count():
            try:
                given = next(samples)
            except StopIteration:
                return
            except Exception as error:  # A user's loader may raise anything.
                yield f"sample {index}", NpuEmuError(f"the iterable ended with {error!r}")
                return
            files = given.values() if isinstance(given, Mapping) else [given]
            names = [Path(file).name for file in files if _is_path(file)]
            yield ", ".join(names) or f"sample {index}", given

    def _read(self, given: Any) -> Any:
        if isinstance(given, Mapping):
            require_known("input", [n for n in given if n not in self._declared], self._required)
            return {n: self._read_input(Path(x), n) if _is_path(x) else x for n, x in given.items()}
        if not _is_path(given):
            return given
        require(self._declared, "the model takes no inputs")
        path, first = Path(given), next(iter(self._declared))
        require(path.suffix or os.path.lexists(path), f"there is no file or folder {path}")
        if path.suffix.lower() in (".npz", ".pb"):
            return read_file_by_name(path, self._declared, first, "input")
        return {first: self._read_input(path, first)}

    def _read_input(self, path: Path, name: str) -> Any:
        if path.suffix.lower() not in IMAGE_SUFFIXES:
            return read_file_as_input(path, self._declared[name], "input")
        declared, preprocess = self._declared[name], self.preprocess or Preprocess()
        self._uses_preprocess = True
        if isinstance(declared, ImageInput):
            return read_image_bytes(path, declared, preprocess)
        return read_image(path, declared, preprocess)

    def _files_in_folders(self, inputs: Any) -> list[_Entry] | None:
        """None unless `inputs` is a folder, or has one for some input."""
        if _is_folder(inputs):
            folders = {
                name: Path(inputs, name)
                for name in self._declared
                if name in self._required or _is_folder(Path(inputs, name))
            }
            if len(folders) < 2 or not all(map(_is_folder, folders.values())):
                return [(str(file.relative_to(inputs)), file) for file in _sample_files(inputs)]
            inside = {file for folder in folders.values() for file in _sample_files(folder)}
            for file in _sample_files(inputs):
                require(file in inside, f"{file} lies outside the folders {', '.join(folders)}")
            inputs = folders
        if not isinstance(inputs, Mapping) or not any(map(_is_folder, inputs.values())):
            return None
        by_stem = {name: _by_stem(Path(x)) for name, x in inputs.items() if _is_folder(x)}
        stems = dict.fromkeys(stem for files in by_stem.values() for stem in files)
        shared = {name: x for name, x in inputs.items() if name not in by_stem}
        return [
            (stem, shared | {name: files[stem] for name, files in by_stem.items() if stem in files})
            for stem in stems
        ]


class Spool:
    """Samples that wait in a file, and not in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._count = file, 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        for _ in range(self._count):
            yield pickle.load(self._file)  # Only this process has written the file.

    def append(self, sample: Sample | Unusable) -> None:
        self._file.seek(0, os.SEEK_END)
        pickle.dump(sample, self._file)
        self._count += 1


@contextmanager
def spool() -> Iterator[Spool]:
    with accessing("write", "a temporary file"), TemporaryFile() as file:
        yield Spool(file)


class _Replayed:
    """Replays what a first pass has drawn from `samples`, and then goes on drawing."""

    def __init__(self, samples: Iterator[Sample | Unusable], stored: Spool) -> None:
        self._samples, self._stored = samples, stored

    def __iter__(self) -> Iterator[Sample | Unusable]:
        yield from self._stored
        for sample in self._samples:
            self._stored.append(sample)
            yield sample


def _holds_samples(inputs: Any, input_count: int) -> bool:
    """Whether `inputs` is a collection of samples, and not one sample in a form of its own."""
    if isinstance(inputs, str | bytes | bytearray | Mapping) or hasattr(inputs, "__array__"):
        return False
    if not isinstance(inputs, list | tuple):
        return isinstance(inputs, Iterable)
    if not inputs:
        return input_count > 0
    first = inputs[0]
    if isinstance(first, list | tuple):
        return any(getattr(item, "ndim", 0) for item in first)
    return isinstance(first, Mapping) or _is_path(first) or (input_count == 1 and len(inputs) > 1)


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _is_folder(given: Any) -> bool:
    return _is_path(given) and os.path.isdir(given)  # noqa: PTH112  (It never raises.)


def protect_samples(path: Path) -> None:
    """Protect a sample, or those in a folder, whether or not they come to be read."""
    for file in _sample_files(path) if _is_folder(path) else [path]:
        protect(file)


def _sample_files(folder: str | os.PathLike[str]) -> list[Path]:
    """In subfolders too, with 2 before 10."""

    def in_order(path: Path) -> list[Any]:
        parts = re.split(r"([0-9]+)", str(path))
        return [int(part) if at % 2 else part for at, part in enumerate(parts)]

    def below(parent: Path, above: set[Path]) -> Iterator[Path]:
        """Unlike `rglob`, it follows links to folders, and reports one that cannot be listed."""
        with accessing("read", parent):
            for path in parent.iterdir():
                if not path.is_dir():
                    yield from () if _NO_SAMPLE.fullmatch(path.name) else [path]
                elif not path.name.startswith(".") and path.resolve() not in above:
                    yield from below(path, above | {path.resolve()})

    files = list(below(Path(folder), {Path(folder).resolve()}))
    require(files, f"{folder} holds no .npy, .npz, .pb, .bin or image file")
    return sorted(files, key=in_order)


def _by_stem(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for file in _sample_files(folder):
        stem = str(file.relative_to(folder).with_suffix(""))
        require(stem not in found, f"{folder} holds two files for the sample {stem!r}")
        found[stem] = file
    return found

"""A new model, and the files that go beside it."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from npu_emu._base.storage import accessing, reserve, staged_folder
from npu_emu.editing.drafting.draft import Draft
from npu_emu.errors import require
from npu_emu.frontend.onnx_io.values import stored_bytes

# Protobuf holds 2 GiB, and the graph needs some of that.
_MOST_INLINE_BYTES = 1800 << 20
# Smaller tensors may be shapes or indices, which tools look for in the model itself.
_LEAST_EXTERNAL_BYTES = 1 << 16


@dataclass(frozen=True)
class OutputFiles:
    """`is_named` is false where we made up the model's name from one of the user's."""

    model: Path
    is_named: bool = True

    def __post_init__(self) -> None:
        is_folder = self.model.name in ("", "..")
        require(not is_folder, f"{self.model} is a folder; name a file, such as new.onnx")

    @property
    def side_file(self) -> Path:
        return self.model.with_name(f"{self.model.name}.data")

    @property
    def stem(self) -> Path:
        return self.model.with_suffix("")

    @property
    def keep_dtype(self) -> Path:
        return Path(f"{self.stem}_keep_dtype.cfg")

    def reserve(self, draft: Draft, *companions: Path) -> None:
        """Refuse now what `publish` would refuse after the work."""
        reserve(self.model, named=self.is_named)
        with accessing("write", self.model):
            is_ordinary = self.model.is_file() or not self.model.exists()
        require(is_ordinary, f"{self.model} is not an ordinary file")
        for path in (*companions, *([self.side_file] if _is_split(draft) else [])):
            reserve(path, named=False)

    def write_trial(self, draft: Draft, scratch: Path, split: bool = False) -> Path:
        """Write the model into a new folder in `scratch`. An earlier trial may still be mapped."""
        with accessing("write", f"a trial of {self.model} in {scratch}"):
            path = Path(tempfile.mkdtemp(dir=scratch), self.model.name)
            ir.save(
                draft.model,
                path,
                format="protobuf",
                external_data=self.side_file.name if split or _is_split(draft) else None,
                size_threshold_bytes=_LEAST_EXTERNAL_BYTES,
                convert_attributes=True,
            )
        return path

    def publish(self, trial: Path, companions: Mapping[Path, str]) -> None:
        """The trial's files and these texts appear together."""
        with self.staged(trial, companions):
            pass

    @contextmanager
    def staged(self, trial: Path, companions: Mapping[Path, str]) -> Iterator[None]:
        """Write them now, and let them appear if the body succeeds."""
        with staged_folder(self.model.parent, [self.model.name] * self.is_named) as staged:
            for file in trial.parent.iterdir():
                if file.stat().st_size:
                    shutil.copyfile(file, staged / file.name)
            for path, text in companions.items():
                (staged / path.name).write_text(text, encoding="utf-8")
            yield


def _is_split(draft: Draft) -> bool:
    return bool(draft.side_files) or sum(map(stored_bytes, draft.values())) > _MOST_INLINE_BYTES

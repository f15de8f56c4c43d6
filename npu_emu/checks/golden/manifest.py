"""manifest.json, which says what each raw file of a golden folder holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from npu_emu._base.arguments import as_tolerance
from npu_emu._base.storage import PathLike, read_document
from npu_emu.errors import NpuEmuError, blame, require, unknown
from npu_emu.layout import TensorDesc

FILE, KIND, VERSION = "manifest.json", "golden", 1

GIVEN, RESULTS = ("input", "dy"), ("output", "gradient")
"""The roles of what a kernel reads, and of what it must write."""

_LAYOUT = ("origin_shape", "dtype", "origin_format", "format", "c0", "groups", "reshape_type")


@dataclass(frozen=True)
class ManifestEntry:
    """One tensor. A result has the `rtol` that suits its dtype, and may have a file of `bounds`."""

    role: str
    name: str
    file: str
    desc: TensorDesc
    rtol: float | None
    bounds: str | None = None

    def to_dict(self) -> dict[str, Any]:
        layout = {key: getattr(self.desc, key) for key in _LAYOUT}
        sizes = {"shape": self.desc.shape, "bytes": self.desc.nbytes}
        optional = {"rtol": self.rtol, "bounds": self.bounds}
        given = {key: value for key, value in optional.items() if value is not None}
        return {"role": self.role, "name": self.name, "file": self.file, **layout, **sizes, **given}

    @classmethod
    def from_dict(cls, content: Any) -> Self:
        require(isinstance(content, Mapping), "it must be an object")
        try:
            role, name, file = (content[key] for key in ("role", "name", "file"))
            desc = TensorDesc(**{key: content[key] for key in _LAYOUT})
            shape, rtol = content["shape"], content["rtol"] if role in RESULTS else None
        except KeyError as error:
            raise NpuEmuError(f"it lacks {error}") from None
        except (TypeError, AttributeError) as error:
            raise NpuEmuError(f"a field has the wrong type ({error})") from None
        if role not in GIVEN + RESULTS:
            raise unknown("role", role, GIVEN + RESULTS)
        for key in {"file", "bounds"} & content.keys():
            text = content[key]
            require(
                isinstance(text, str) and text.isprintable() and Path(text).name == text != "",
                f"{key!r} must be a name in the same folder, not {text!r}",
            )
        require(shape == list(desc.shape), f"'shape' is {shape}, but the other fields give {desc}")
        if role in RESULTS:
            rtol = as_tolerance("rtol", rtol)
        return cls(role, str(name), file, desc, rtol, content.get("bounds"))


def read_entries(folder: PathLike) -> list[ManifestEntry]:
    path = Path(folder, FILE)
    require(path.is_file(), f"{folder} is no golden folder: it has no {FILE}")
    tensors = read_document(path, KIND, VERSION).get("tensors")
    if not isinstance(tensors, list):
        raise NpuEmuError(f'{path} needs a list of "tensors"')
    entries = []
    for at, content in enumerate(tensors):
        with blame(f"{path}, tensor {at}"):
            entries.append(ManifestEntry.from_dict(content))
    return entries

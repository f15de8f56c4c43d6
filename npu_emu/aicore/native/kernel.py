"""`load`, and the programs that it builds of a file."""

import json
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from npu_emu._base.arguments import as_path, require_type
from npu_emu._base.storage import PathLike, protect, scratch_folder
from npu_emu.aicore.native import structs
from npu_emu.aicore.native.compiling import build, preprocess
from npu_emu.aicore.native.processes import Processes
from npu_emu.aicore.native.source import KernelSource
from npu_emu.errors import NpuEmuError, require, require_known
from npu_emu.layout import TensorDesc
from npu_emu.target.numerics.dtypes import as_dtype

_TILING = "npu_emu_tiling"


def load(
    path: PathLike,
    entry: str | None = None,
    *,
    defines: Mapping[str, object] | None = None,
    include: Sequence[PathLike] = (),
) -> "NativeKernel":
    """Compile an Ascend C file as it is, for `run`. It needs g++ or clang++.

    The file is native code that runs as you, so load only what you would compile and run.

    Args:
        path: a .cpp or .asc file. Its host code is left out.
        entry: a `__global__` function, with its template arguments if it has any, as in
            "add<half, 128>". A file with only one needs no name.
        defines: macros, such as the `TILING_KEY_VAR` and `DTYPE_X` that a framework would set.
        include: folders to search for headers, and headers to read first, such as the host's
            definition of a tiling struct.
    """
    path = as_path("path", path)
    require(path.is_file(), f"there is no file {path}")
    require_type("entry", entry, str | None, "the name of a __global__ function")
    require_type("defines", defines, Mapping | None, "values by the name of their macro")
    folders = [
        as_path("include", x) for x in ([include] if isinstance(include, str | Path) else include)
    ]
    for folder in folders:
        require(folder.exists(), f"there is no folder or header {folder} to include")
    return NativeKernel(path, entry, dict(defines or {}), folders)


class NativeKernel:
    """A kernel of an Ascend C file. `cores` are the cube and vector cores of one block."""

    def __init__(
        self, path: Path, entry: str | None, defines: dict[str, object], include: list[Path]
    ) -> None:
        self._folder, self._numbers = Path(tempfile.mkdtemp(prefix="npu-emu-")), count()
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

        def source(*kinds: str) -> KernelSource:
            return KernelSource(*preprocess(path, kinds, defines, include, self._folder))

        whole = source("vector", "cube")
        for file in whole.files:
            protect(file)
        require(whole.kernels, f"{path} has no __global__ function")
        require(
            entry or len(whole.kernels) == 1, f"name one of the kernels {', '.join(whole.kernels)}"
        )
        self.path, self.entry = path, entry or next(iter(whole.kernels))
        name, bracket, arguments = self.entry.partition("<")
        name = name.strip().rpartition("::")[2]
        require_known("kernel", [name], whole.kernels)
        require(
            bracket or not whole.kernels[name].code.startswith("template"),
            f"{name} is a template; give its arguments with its name, as in '{name}<half, 128>'",
        )
        self._function = whole.kernels[name].scope + name + bracket + arguments
        self.cores = whole.cores_of(name)
        self._sources = {kind: source(kind) for kind, n in zip(("cube", "vector"), self.cores) if n}
        self._source = next(iter(self._sources.values()))
        self._registered = whole.registered_tiling(name)
        self._undefined = whole.undefined_tilings()
        self._lacks_tiling = bool(
            self._undefined or (whole.mentions(_TILING) and not self._registered)
        )
        self._programs: dict[tuple[object, ...], Path] = {}
        if not self._lacks_tiling:
            self._built(self._registered or "", "")

    def __repr__(self) -> str:
        return f"<kernel {self.entry} of {self.path}>"

    @contextmanager
    def prepared(
        self, arguments: Sequence[Any], descs: Sequence[TensorDesc | None]
    ) -> Iterator[Processes]:
        """For one launch. `descs` are those of the arguments that are arrays."""
        tiling, prelude = self._tiling_struct(arguments)
        programs = self._built(tiling, prelude)
        parameters = _printed(next(iter(programs.values())))
        require(
            len(parameters) == len(arguments),
            f"{self.entry} takes {len(parameters)} arguments, and is given {len(arguments)}",
        )
        with scratch_folder() as scratch:
            processes = Processes(programs, scratch, len(arguments))
            for at, (argument, (is_pointer, dtype, size)) in enumerate(zip(arguments, parameters)):
                what = f"argument {at} of {self.entry}"
                if isinstance(argument, Mapping):
                    argument = self._packed(argument, tiling, prelude)
                if is_pointer:
                    is_memory = (
                        descs[at] or argument is None or isinstance(argument, bytes | bytearray)
                    )
                    require(
                        is_memory,
                        f"{what} is a pointer; give an array, a TensorDesc, a dict, bytes or None",
                    )
                    if descs[at] is None and argument is not None:
                        processes.pass_in_memory(at, bytes(argument))
                elif dtype:
                    require(
                        not getattr(descs[at], "shape", ()), f"{what} is a number, not an array"
                    )
                    processes.pass_by_value(
                        at, structs.converted(what, argument, as_dtype(dtype)).tobytes()
                    )
                else:
                    is_whole = isinstance(argument, bytes | bytearray) and len(argument) == size
                    require(
                        is_whole, f"{what} is a struct of {size} bytes; give a dict or those bytes"
                    )
                    processes.pass_by_value(at, bytes(argument))
            yield processes

    def _tiling_struct(self, arguments: Sequence[Any]) -> tuple[str, str]:
        """The struct that GET_TILING_DATA reads, and its definition if the file has none."""
        if not self._lacks_tiling:
            return self._registered or "", ""
        values = next((x for x in arguments[::-1] if isinstance(x, Mapping)), None)
        named = [name for name in self._source.structs if "tiling" in name.lower()]
        if values is None:
            require(
                len(named) == 1,
                "the file does not say which struct GET_TILING_DATA reads; give a dict",
            )
            return named[0], ""
        if struct := structs.struct_for(self._source, values):
            return struct, ""
        prelude = f"struct {_TILING} {structs.definition_of(values)};"
        return _TILING, prelude + "".join(
            f"using {name} = {_TILING};" for name in sorted(self._undefined)
        )

    def _packed(self, values: Mapping[str, Any], tiling: str, prelude: str) -> bytes:
        struct = _TILING if prelude else structs.struct_for(self._source, values)
        if struct is None:
            known = {
                word
                for code in self._source.structs.values()
                for word in code.replace(";", " ").split()
            }
            strangers = (
                ", ".join(name for name in values if name not in known) or "all those fields"
            )
            raise NpuEmuError(f"no struct of {self.path} has {strangers}")
        main = structs.describing_main(struct, [path for path, _ in structs.fields_of(values)])
        return structs.packed(
            values, _printed(self._program(next(iter(self._sources)), tiling, prelude, main))
        )

    def _built(self, tiling: str, prelude: str) -> dict[str, Path]:
        main = (
            f'# 1 "the entry"\nint main(int count, char** words) '
            f"{{ return npu_emu::main(&{self._function}, count, words); }}"
        )
        return {kind: self._program(kind, tiling, prelude, main) for kind in self._sources}

    def _program(self, kind: str, tiling: str, prelude: str, main: str) -> Path:
        if (key := (kind, tiling, prelude, main)) not in self._programs:
            source = self._sources[kind]
            first, rest = source.for_the_host_compiler().replace(_TILING, tiling).split("\n", 1)
            text = "\n".join([first, prelude, rest, main, ""])
            program = self._folder / f"program{next(self._numbers)}"
            self._programs[key] = build(text, program, source.missing_headers)
        return self._programs[key]


def _printed(program: Path) -> list[Any]:
    lines = subprocess.run([program], capture_output=True, stdin=subprocess.DEVNULL).stdout
    return list(map(json.loads, lines.splitlines()))

"""The host's C++ compiler."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from npu_emu.errors import NpuEmuError

HEADERS = Path(__file__).with_name("include")

_STANDARD = "-std=gnu++20", "-w"
_BUILT_IN = {"__NPU_ARCH__": 2201, "__CCE_AICORE__": 220}
_OF_KIND = {
    "cube": ("__DAV_C220_CUBE__", "__DAV_CUBE__"),
    "vector": ("__DAV_C220_VEC__", "__DAV_VEC__"),
}
_MOST_CLIMBS = 8  # As in "../../common/log.h".
_SECONDS, _ERRORS_SHOWN = 300, 3
_ERROR = re.compile(r"^(.*?): (?:fatal )?error: (.*)$|undefined reference to .*", re.MULTILINE)
_UNKNOWN_NAME = re.compile(
    r"not a member of|not declared|does not name|no member named|undeclared|no matching"
)


def find_compiler() -> str:
    names = [os.environ["CXX"]] if os.environ.get("CXX") else ["g++", "clang++"]
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise NpuEmuError(
        f"an Ascend C file needs {' or '.join(names)}: install one, as with `apt install g++`, or "
        "name another in CXX. Kernels in Python need none"
    )


def preprocess(
    path: Path,
    kinds: Sequence[str],
    defines: Mapping[str, object],
    include: Sequence[Path],
    scratch: Path,
) -> tuple[str, list[str]]:
    """The text for those kinds of core, and the headers that were missing and count as empty.

    A kernel's file often has host code too, with headers of the runtime or of a framework.
    """
    macros = _BUILT_IN | {name: 1 for kind in kinds for name in _OF_KIND[kind]}
    stubs = scratch.joinpath(*["stubs"] * _MOST_CLIMBS)
    stubs.mkdir(parents=True, exist_ok=True)
    flags = [
        *(f"-D{name}={_spelt(value)}" for name, value in {**macros, **defines}.items()),
        f"-DNPU_EMU_IS_CUBE={int(kinds[0] == 'cube')}",
        *("-I", str(HEADERS)),
        *("-idirafter", str(stubs), "-include", "kernel_operator.h", "-include", "npu_emu/main.h"),
        *(word for x in include for word in ("-I" if x.is_dir() else "-include", str(x.resolve()))),
        *("-x", "c++", f"./{path}" if str(path).startswith("-") else str(path)),
    ]
    listed = _run(["-M", "-MG", *flags]).replace("\\\n", " ").replace("\\ ", "\0").split()[1:]
    missing = [name for name in listed if "\0" not in name and not Path(name).exists()]
    for name in missing:
        stub = Path(os.path.normpath(stubs / name))
        if stub.is_relative_to(scratch):
            stub.parent.mkdir(parents=True, exist_ok=True)
            stub.touch()
    return _run(["-E", *flags]), missing


def build(text: str, program: Path, missing: Sequence[str]) -> Path:
    source = program.with_suffix(".ii")
    source.write_text(text, encoding="utf-8", errors="surrogateescape")
    _run(["-fpermissive", "-Wno-narrowing", str(source), "-o", str(program)], missing)
    return program


def _spelt(value: object) -> object:
    return int(value) if isinstance(value, bool) else 1 if value is None else value


def _run(arguments: Sequence[str], missing: Sequence[str] = ()) -> str:
    try:
        done = subprocess.run(
            [find_compiler(), *_STANDARD, *arguments],
            capture_output=True,
            timeout=_SECONDS,
            env={**os.environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            encoding="utf-8",
            errors="surrogateescape",
        )
    except subprocess.TimeoutExpired:
        raise NpuEmuError(f"the compiler takes more than {_SECONDS} s on this kernel") from None
    if not done.returncode:
        return done.stdout
    errors = list(dict.fromkeys(found[0] for found in _ERROR.finditer(done.stderr)))
    shown = "; ".join(errors[:_ERRORS_SHOWN]) or done.stderr.strip()[-400:]
    if "TILING_KEY_VAR" in shown or "DTYPE_" in shown:
        shown += ". A framework would define that: give it in defines= or --define"
    elif _UNKNOWN_NAME.search(shown):
        shown += ". If that name or overload is Ascend C's, it is unsupported"
    if missing:
        shown += f". These headers were not found, and count as empty: {', '.join(missing[:6])}"
    raise NpuEmuError(f"the kernel does not compile: {shown}")

"""A tiling struct from a dict. The compiler says where its fields lie."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from npu_emu.aicore.native.source import KernelSource
from npu_emu.errors import NpuEmuError, require
from npu_emu.target.numerics.dtypes import as_dtype, is_float

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def fields_of(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its path, such as "matmul.baseM"."""
    for name, value in values.items():
        require(isinstance(name, str) and name.isidentifier(), f"{name!r} is no name of a field")
        if isinstance(value, Mapping):
            yield from fields_of(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def struct_for(source: KernelSource, values: Mapping[str, Any]) -> str | None:
    """The plainest struct of the file that has all those fields. Classes with code are none."""
    plain = {name: code for name, code in source.structs.items() if "npu_emu_mark" not in code}
    fitting = [name for name, code in plain.items() if {*values} <= {*re.findall(r"\w+", code)}]
    return min(fitting, key=lambda name: len(plain[name].split()), default=None)


def definition_of(values: Mapping[str, Any]) -> str:
    """The body of a struct for those values, where the file has none.

    A NumPy value keeps its dtype. Other integers are uint32_t if they fit, and else int64_t.
    """

    def declared(name: str, value: Any) -> str:
        if isinstance(value, Mapping):
            return f"struct {definition_of(value)} {name};"
        array = _numbers(name, value)
        if not hasattr(value, "dtype") and array.dtype.kind == "i":
            array = (
                array.astype(np.uint32) if np.array_equal(array.astype(np.uint32), array) else array
            )
        sign = "unsigned" if array.dtype.kind in "ub" else "signed"
        c_type = "float" if is_float(array.dtype) else f"{sign} {_INTEGERS[array.itemsize]}"
        return f"{c_type} {name}{''.join(f'[{size}]' for size in array.shape)};"

    return "{" + " ".join(declared(*each) for each in values.items()) + "}"


def describing_main(struct: str, paths: Sequence[str]) -> str:
    """A program that prints the struct's default bytes, and then the place of each field."""
    lines = [
        f"int main() {{ static {struct} x{{}};",
        "npu_emu::put(npu_emu::Items<unsigned char>{(unsigned char*)&x, sizeof x});",
        'npu_emu::raw("\\n");',
        *(f"npu_emu::describe_field(x, x.{path});" for path in paths),
    ]
    return "\n".join(['# 1 "the tiling dict"', *lines, "}"])


def packed(values: Mapping[str, Any], description: Sequence[Any]) -> bytes:
    """`description` is what that program has printed."""
    default, *places = description
    struct = bytearray(default)
    for (path, value), (offset, dtype, count) in zip(fields_of(values), places):
        require(dtype, f"the field {path!r} is a struct; give it as a dict")
        array = converted(f"the field {path!r}", value, as_dtype(dtype)).ravel()
        require(array.size <= count, f"the field {path!r} holds {count} value(s), not {array.size}")
        struct[offset : offset + array.nbytes] = array.tobytes()
    return bytes(struct)


def converted(what: str, value: Any, dtype: np.dtype) -> np.ndarray:
    """A float may be rounded, but an integer must stay what it is."""
    given = _numbers(what, value)
    with np.errstate(all="ignore"):
        array = given.astype(dtype)
    require(
        is_float(dtype) or array.tolist() == given.tolist(),
        f"{what} is {dtype}, which cannot hold {value}",
    )
    return array


def _numbers(what: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.array(None)
    if not (array.dtype.kind in "iub" or is_float(array.dtype)):
        raise NpuEmuError(f"{what} takes a number, not {value!r}")
    return array

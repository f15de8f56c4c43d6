"""A model's inputs: from files, or seeded random ones."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from npu_emu._base import limits
from npu_emu._base.arguments import as_integer
from npu_emu._base.storage import accessing, expand_home, shell_word
from npu_emu.checks.data.arrays import (
    ARRAY_SUFFIXES,
    RAW_SUFFIXES,
    array_names,
    read_array,
    read_raw,
)
from npu_emu.errors import NpuEmuError, blame, require, require_known, unknown, warn
from npu_emu.frontend.image_input import ImageInput
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.layout import TensorDesc
from npu_emu.target.numerics.dtypes import FLOAT32, bit_width, is_float

Sample = dict[str, np.ndarray]


def read_samples(
    declared: Sequence[Declared], specs: Sequence[str], role: str = "input"
) -> list[Sample]:
    """Read NAME=FILE and FILE entries. An input that comes again starts a further sample.

    A .npz file holds arrays by input name. Other files with no name go to the inputs in order.
    In the role "output", some may be left out, as may an input that has a default.
    """
    inputs = {entry.name: entry for entry in declared}
    found: dict[str, list[np.ndarray]] = {name: [] for name in inputs}
    required = [entry.name for entry in declared if not entry.has_default]
    for spec in specs:
        named = [name for name in inputs if spec.startswith(f"{name}=")]
        if not named and "=" in spec and not Path(expand_home(spec)).exists():
            raise unknown(role, spec.partition("=")[0], inputs)
        require(inputs, "the model takes no inputs")
        name = (
            max(named, key=len)
            if named
            else min(required or found, key=lambda name: len(found[name]))
        )
        path = Path(expand_home(spec.removeprefix(f"{name}=") if named else spec))
        if named or path.suffix.lower() not in (".npz", ".pb"):
            arrays = {name: read_file_as_input(path, inputs[name], role)}
        else:
            arrays = read_file_by_name(path, inputs, name, role)
        for name, array in arrays.items():
            found[name].append(array)
    needed = required if role == "input" else []
    found = {name: given for name, given in found.items() if given or name in needed}
    count = max(map(len, found.values()), default=1)
    for name, given in found.items():
        entry = shell_word(f"{name}=FILE")
        require(given, f"no file is given for {name!r} ({inputs[name]}); add --input {entry}")
        require(len(given) in (1, count), f"{role} {name!r} has {len(given)} of {count} samples")
    return [{name: given[at % len(given)] for name, given in found.items()} for at in range(count)]


def read_file_by_name(
    path: Path, inputs: Mapping[str, Declared], next_name: str, role: str
) -> Sample:
    """A single array of another name is for the input `next_name`."""
    names = array_names(path)
    require(names, f"{path} holds no arrays")
    known = [name for name in names if name in inputs]
    if len(names) == 1 and not known:
        return {next_name: read_array(path)}
    # A missing input is refused later, but a misspelt output would just go unchecked.
    if role != "input" or not known:
        require_known(f"{role} in {path}", names, inputs)
    if others := [repr(name) for name in names if name not in inputs]:
        message = f"{path} also holds {', '.join(others)}, which the model does not take"
        left_out = [repr(n) for n, entry in inputs.items() if entry.has_default and n not in names]
        require(not left_out, f"{message}; remove that, or name it {' or '.join(left_out)}")
        warn(message)
    return {name: read_array(path, name) for name in known}


def read_file_as_input(path: Path, declared: Declared, role: str) -> np.ndarray:
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return read_array(path, declared.name)
    require(
        path.suffix.lower() in RAW_SUFFIXES,
        f"{path} is not a .npy, .npz, .pb or raw .bin file; save the preprocessed tensor as one",
    )
    dims, dtype = declared.shape, declared.dtype or FLOAT32
    if dims is None or sum(not isinstance(dim, int) for dim in dims) > 1:
        raise NpuEmuError(f"{path} is raw data, so {declared.name!r} needs its --input_shape")
    with accessing("read", path), path.open("rb") as file:
        is_npy, size = file.read(6) == np.lib.format.MAGIC_PREFIX, path.stat().st_size
    require(not is_npy, f"{path} is a .npy file, not raw data; rename it")
    row_bits = bit_width(dtype) * math.prod(dim for dim in dims if isinstance(dim, int))
    free = max(8 * size // max(row_bits, 1), 1)
    desc = TensorDesc([dim if isinstance(dim, int) else free for dim in dims], dtype)
    with blame(f"{role} {declared.name!r}"):
        array = read_raw(path, desc)
    if role == "input" and free > 1:
        shape = shell_word(f"{declared.name}:{','.join(map(str, desc.shape))}")
        raise NpuEmuError(
            f"{path} has the size of {desc}, as less data of a wider dtype would; save it as .npy, "
            f"or confirm it with --input_shape {shape}"
        )
    return array


def placeholder_shape(declared: Declared) -> tuple[int, ...]:
    """Give an input's shape, with 1 for each free extent."""
    if declared.shape is None:
        raise NpuEmuError(f"input {declared.name!r} has no shape; give --input or --input_shape")
    return tuple(dim if isinstance(dim, int) else 1 for dim in declared.shape)


def placeholders(declared: Sequence[Declared]) -> dict[str, jax.ShapeDtypeStruct]:
    """Shapes with no data. Of the free extents, only a batch can be taken to be 1."""
    for entry in declared:
        require(
            all(isinstance(dim, int) for dim in (entry.shape or ())[1:]),
            f"the file leaves the shape of {entry.name!r} open ({entry}); give --input_shape",
        )
    return {
        e.name: jax.ShapeDtypeStruct(placeholder_shape(e), e.dtype or FLOAT32) for e in declared
    }


def random_sample(declared: Sequence[Declared], seed: int) -> Sample:
    """Standard normal floats, any bytes for AIPP, and else 0 or 1, which suit indices and masks."""
    rng, sample = np.random.default_rng(as_integer("seed", seed, 0)), {}
    for entry in declared:
        shape, dtype = placeholder_shape(entry), entry.dtype or FLOAT32
        limits.check_fits_memory(f"input {entry.name!r}", 8 * math.prod(shape))
        levels = 256 if isinstance(entry, ImageInput) else 2
        values = rng.standard_normal(shape) if is_float(dtype) else rng.integers(0, levels, shape)
        sample[entry.name] = np.asarray(values).astype(dtype)
    return sample

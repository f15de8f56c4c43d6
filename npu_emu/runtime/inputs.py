"""Checks what a caller feeds to a model against what the model declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from npu_emu._base.jax_internals import is_traced
from npu_emu.errors import NpuEmuError, blame, require, require_known
from npu_emu.frontend.image_input import ImageInput
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.layout import Tensor, TensorDesc, unpack
from npu_emu.target.atc.shapes import InputShapes
from npu_emu.target.numerics.dtypes import as_dtype, held_as, is_float, is_integer

Feed = ArrayLike | Tensor | TensorDesc | jax.ShapeDtypeStruct
"""One input. A shape and a dtype are enough wherever nothing runs."""
Feeds = Feed | Sequence[Feed | None] | Mapping[str, Feed | None]
"""The inputs of one call: the only one, all of them in order, or all of them by name."""


def by_name(declared: Sequence[Declared], given: Any) -> dict[str, Any]:
    """Inputs given as a mapping, as a sequence in the model's order, or as the only array.

    One that has a default is given by its name, or is left out of the result too.
    """
    named = given if isinstance(given, Mapping) else ()
    declared = [entry for entry in declared if not entry.has_default or entry.name in named]
    names = [entry.name for entry in declared]
    if not isinstance(given, Mapping):
        arrays = given if isinstance(given, list | tuple) else [given]
        require(
            len(arrays) <= len(names),
            f"the model takes {len(names)} inputs ({', '.join(names)}), not {len(arrays)}",
        )
        given = dict(zip(names, arrays))
    require_known("input", given, names)
    missing = [f"{entry.name!r} ({entry})" for entry in declared if entry.name not in given]
    require(not missing, f"the model also needs the input {' and '.join(missing)}")
    return {entry.name: conform("input", entry, given[entry.name]) for entry in declared}


def conform(role: str, declared: Declared, given: Any) -> Any:
    """`given` in the declared dtype. Floats may change width, and integers if their values fit."""
    with blame(f"{role} {declared.name!r}"):
        x = unpack(given) if isinstance(given, Tensor) else given
        if isinstance(declared, ImageInput) and isinstance(x, bytes | bytearray):
            x = np.frombuffer(x, np.uint8)
        typed = isinstance(x, np.ndarray | np.generic | jax.Array | jax.ShapeDtypeStruct)
        if not isinstance(x, jax.Array | jax.ShapeDtypeStruct):
            try:
                x = np.asarray(x)
            except (TypeError, ValueError) as error:
                raise NpuEmuError(f"it is not an array: {error}") from None
        if isinstance(declared, ImageInput):
            x = _as_batch(declared, x)
        _check_shape(declared, x.shape)
        found = as_dtype(x.dtype)
        wanted = declared.dtype or found
        if x.dtype == wanted:
            return x
        both_integers = is_integer(found) and is_integer(wanted)
        require(
            both_integers
            or (is_float(wanted) and (is_float(found) or not typed))
            or found == wanted,
            f"it is {found}, but the model takes {declared}; convert it, with the model's "
            "preprocessing if it has any",
        )
        if isinstance(x, jax.ShapeDtypeStruct):
            return jax.ShapeDtypeStruct(x.shape, wanted)
        if is_traced(x):
            return x.astype(held_as(wanted))
        with np.errstate(over="ignore"):
            converted = np.asarray(x).astype(wanted)
        require(
            not both_integers or np.array_equal(converted, x), f"its values do not fit {wanted}"
        )
        return converted


def check_gears_and_ranges(
    declared: Sequence[Declared], shapes: InputShapes, feeds: Mapping[str, Any]
) -> None:
    """The flags describe what the model reads, so images count in the shape that AIPP gives."""
    given = {name: tuple(x.shape) for name, x in feeds.items()}
    for entry in declared:
        if isinstance(entry, ImageInput):
            given[entry.name] = entry.model_shape(given[entry.name])
    shapes.check(given)


def _as_batch(declared: ImageInput, x: Any) -> Any:
    require(
        is_integer(as_dtype(x.dtype)),
        f"it is {x.dtype}, but the model takes {declared}; give the bytes with no preprocessing",
    )
    shape = declared.batch_shape(tuple(x.shape))
    is_abstract = isinstance(x, jax.ShapeDtypeStruct)
    return jax.ShapeDtypeStruct(shape, x.dtype) if is_abstract else x.reshape(shape)


def _check_shape(declared: Declared, shape: tuple[int, ...]) -> None:
    if declared.shape is None:
        return
    fits = len(shape) == len(declared.shape) and all(
        size == dim or not isinstance(dim, int) for size, dim in zip(shape, declared.shape)
    )
    hint = "; add a batch axis with x[None]" if len(shape) == len(declared.shape) - 1 else ""
    require(fits, f"it has shape {list(shape)}, but the model takes {declared}{hint}")

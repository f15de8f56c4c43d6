"""Names and properties of dtypes, and the scope in which 64-bit ones exist."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

from npu_emu._base.jax_internals import is_traced
from npu_emu.errors import NpuEmuError, require

FLOAT16 = np.dtype(np.float16)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

_ALIASES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}


def as_dtype(dtype: Any) -> np.dtype:
    """A NumPy dtype from a dtype, a scalar type or a name such as "float16" or "bf16"."""
    if isinstance(dtype, str):
        dtype = _ALIASES.get(dtype.lower(), dtype.lower())
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise NpuEmuError(f"unknown dtype {dtype!r}; use a name such as float16 or int8") from None
    if dtype is None or not (found.kind in "bc" or is_float(found) or is_integer(found)):
        raise NpuEmuError(f"dtype {dtype} is not numeric, and only numeric tensors are emulated")
    return found.newbyteorder("=") if not found.isnative else found


def is_float(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def is_integer(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.integer)


def bit_width(dtype: np.dtype) -> int:
    """Bits per element on the device, where types narrower than a byte are packed."""
    return jax.dtypes.itemsize_bits(dtype)


def widened_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype in which kernels compute: float32 for any narrower float, otherwise `dtype`."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def held_as(dtype: Any) -> np.dtype:
    """The dtype of the array that holds a tensor: without x64, 32 bits stand in for 64."""
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def needs_x64(dtype: np.dtype) -> bool:
    return dtype.itemsize == (16 if dtype.kind == "c" else 8)


def x64_scope(needed: bool) -> AbstractContextManager[Any]:
    return jax.enable_x64(True) if needed else nullcontext()


def scope_for(arguments: Any, results: tuple[np.dtype, ...] = ()) -> AbstractContextManager[Any]:
    """Open x64 if the arrays in `arguments` or the dtypes of the results need it.

    Under a caller's transformation the setting stays the caller's: JAX replays such code
    after the scope has closed. Integers that would then wrap are refused.
    """
    leaves = jax.tree.leaves(arguments)
    if not is_traced(leaves):
        return x64_scope(any(map(needs_x64, (*results, *(leaf.dtype for leaf in leaves)))))
    check_integers_fit(leaves)
    return nullcontext()


def check_integers_fit(arguments: Any) -> None:
    """Refuse known integers that would wrap because x64 is off."""
    for leaf in jax.tree.leaves(arguments):
        if is_integer(leaf.dtype) and held_as(leaf.dtype) != leaf.dtype and not is_traced(leaf):
            values = np.asarray(leaf)
            require(
                np.array_equal(values, values.astype(held_as(leaf.dtype))),
                "integers past 32 bits need x64 under jax.jit, grad or vmap; "
                "make the call inside `with jax.enable_x64(True):`",
            )

"""The file beside a golden result that holds its exact value and a right kernel's error."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from npu_emu._base.storage import protect
from npu_emu.checks.judging import Expectation
from npu_emu.checks.judging.expectation import Variant, sample_of
from npu_emu.errors import NpuEmuError, require
from npu_emu.layout import TensorDesc

_ELEMENTWISE = ("exact", "noise", "slack")


def write_bounds(path: Path, expectation: Expectation) -> None:
    """float32 has digits enough for a 16-bit result."""
    dtype = np.float32 if expectation.desc.dtype.itemsize < 4 else np.float64
    variants = expectation.variants()
    with np.errstate(over="ignore"):
        np.savez(
            path,
            **{name: getattr(expectation, name).astype(dtype) for name in _ELEMENTWISE},
            bias=expectation.bias,
            hf32=expectation.hf32,
            faults=np.array([variant.fault for variant in variants], str),
            variants=np.array([variant.values for variant in variants], dtype),
        )


def read_bounds(path: Path, desc: TensorDesc, emulated: np.ndarray) -> Expectation:
    require(path.is_file(), f"{path} is missing; write the golden data again, or give --rtol")
    protect(path)
    try:
        with np.load(path) as file:
            exact, noise, slack = (file[name].astype(np.float64) for name in _ELEMENTWISE)
            bias, hf32 = float(file["bias"]), bool(file["hf32"])
            faults, values = map(str, file["faults"]), file["variants"].astype(np.float64)
            variants = list(map(Variant, faults, values))
    except (
        OSError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
        zlib.error,
    ) as e:
        raise NpuEmuError(f"{path} is damaged ({e}); write the golden data again") from None
    fits = {x.shape for x in (exact, noise, slack)} == {desc.origin_shape}
    require(
        fits and all(variant.values.shape == sample_of(exact).shape for variant in variants),
        f"{path} does not belong to a result of {desc}; write the golden data again",
    )
    return Expectation(desc, exact, emulated, noise, slack, bias, hf32, lambda: variants)

"""Checks of attributes and operands. Each error names the one at fault."""

from collections.abc import Collection
from typing import Any

import numpy as np

from npu_emu._base.arguments import as_flag
from npu_emu._base.frozen import set_fields
from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

FLOATS = FLOAT16, BFLOAT16, FLOAT32


def normalise_flags(op: Any, *names: str) -> None:
    """Turn these attributes into bools, as ONNX and the command line may give 0 and 1."""
    set_fields(op, **{name: as_flag(name, getattr(op, name)) for name in names})


def require_dtype(dtypes: Collection[Any], **operands: TensorDesc | None) -> None:
    """Each operand that is present has one of `dtypes`. float64 may stand in for any float."""
    allowed = list(dict.fromkeys(map(np.dtype, dtypes)))
    takes_floats = any(dtype in (*FLOATS, FLOAT64) for dtype in allowed)
    for name, desc in operands.items():
        if desc and not (takes_floats and desc.dtype == FLOAT64):
            require(desc.dtype in allowed, f"{name} must be {_one_of(allowed)}, not {desc.dtype}")


def like(dtype: np.dtype) -> tuple[np.dtype, ...]:
    """The dtypes that go with an operand of `dtype`: itself, or beside float64 any float."""
    return FLOATS if dtype == FLOAT64 else (dtype,)


def require_floats(**operands: TensorDesc | None) -> None:
    """The operands that are present have one float dtype."""
    require_dtype(FLOATS, **operands)
    narrow = [desc.dtype for desc in operands.values() if desc and desc.dtype != FLOAT64]
    require_dtype(narrow[:1] or FLOATS, **operands)


def require_shape(shapes: Collection[tuple[int, ...]], **operands: TensorDesc | None) -> None:
    """Each operand that is present has one of `shapes`."""
    for name, desc in operands.items():
        if desc:
            require(
                desc.origin_shape in shapes,
                f"{name} must have the shape {_one_of(shapes)}, not {desc.origin_shape}",
            )


def require_rank(ranks: range, **operands: TensorDesc) -> None:
    wanted = _one_of(ranks) if len(ranks) < 3 else f"{ranks[0]} to {ranks[-1]}"
    for name, desc in operands.items():
        require(desc.rank in ranks, f"{name} must have rank {wanted}, not {desc.origin_shape}")


def _one_of(choices: Collection[Any]) -> str:
    return " or ".join(dict.fromkeys(map(str, choices)))

"""The layout and dtype conversions that lowering inserts between operators."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from npu_emu._base.frozen import set_fields
from npu_emu.errors import require
from npu_emu.layout import Format, Tensor, TensorDesc
from npu_emu.layout.formats import as_format
from npu_emu.layout.tensor import relayout, usual_origin
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import as_dtype, held_as, is_float
from npu_emu.target.numerics.rounding import clip_to_range

_BYTES = np.dtype(np.int8), np.dtype(np.uint8)


@dataclass(frozen=True)
class TransData(Op):
    """Lay the same elements out in `dst_format`. The other attributes are those of `TensorDesc`.

    `origin_format` names the axes of an ND input; a Tensor's own origin format is the default.
    """

    dst_format: Format | str
    c0: int | None = None
    groups: int = 1
    origin_format: Format | str | None = None
    reshape_type: str | None = None

    linear = moves_data = converts = True

    @classmethod
    def to(cls, desc: TensorDesc) -> "TransData":
        return cls(desc.format, desc.c0, desc.groups, desc.origin_format, desc.reshape_type)

    def validate(self) -> None:
        set_fields(self, dst_format=as_format(self.dst_format))

    def layouts(self, x: TensorDesc) -> Descs:
        return (x,)

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        format, origin = as_format(self.dst_format), self.origin_format or x.desc.origin_format
        if self.origin_format is None and origin is Format.ND:
            origin = usual_origin(format, x.desc.rank)
        reshape_type = x.desc.reshape_type if self.reshape_type is None else self.reshape_type
        shape, dtype = x.desc.origin_shape, x.desc.dtype
        return relayout(
            x, TensorDesc(shape, dtype, origin, format, self.c0, self.groups, reshape_type)
        )

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return free_cuts(range(x.rank)) if self.groups == x.groups == 1 else []


@dataclass(frozen=True)
class Cast(Op):
    """Convert each element to `dst_type`. Floats round to nearest even, or truncate to integers.

    On a chip, a float that an int8 or a uint8 cannot hold wraps modulo 256.

    With `clip`, values are first clamped to the range of a float `dst_type`, as weights are.
    """

    dst_type: Any
    clip: bool = False

    converts = True

    def validate(self) -> None:
        set_fields(self, dst_type=as_dtype(self.dst_type))
        require(is_float(self.dst_type) or not self.clip, "only a cast to a float clips")

    def layouts(self, x: TensorDesc) -> Descs:
        return (x,)

    def result_dtype(self, x: TensorDesc) -> np.dtype:
        return self.dst_type

    def kernel(self, x: Tensor, *, numerics: Numerics) -> Tensor:
        data = numerics.widen(x.data)
        if not is_float(self.dst_type):
            if numerics.forms.cast_wraps and is_float(data.dtype) and self.dst_type in _BYTES:
                data = data.astype(np.int32)
            return Tensor.like(x.desc, data.astype(held_as(self.dst_type)))
        if not is_float(data.dtype):
            data = data.astype(held_as(self.dst_type) if self.dst_type.itemsize > 4 else "float32")
        return Tensor.like(x.desc, clip_to_range(data, self.dst_type) if self.clip else data)

    def cuts(self, x: TensorDesc) -> list[Cut]:
        return free_cuts(range(x.rank)) if x.groups == 1 else []

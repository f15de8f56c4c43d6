"""The static description of a tensor."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from npu_emu._base.frozen import set_fields
from npu_emu.errors import NpuEmuError, blame, require
from npu_emu.layout.blocking import Blocking, ceil_div, describe
from npu_emu.layout.formats import Format, as_format, default_c0
from npu_emu.target.numerics.dtypes import as_dtype, bit_width

_GROUPED = (Format.FRACTAL_Z, Format.FRACTAL_Z_3D)


@dataclass(frozen=True, init=False)
class TensorDesc:
    """A `TensorDesc` gives a tensor's shape and format in the model (its origin) and on the device.

    Args:
        origin_shape: the shape that the model knows.
        dtype: a dtype or its name.
        origin_format: ND, or the names of the origin axes, such as NCHW.
        format: the device format; by default, the origin format.
        c0: the lanes in a block; by default 16, or 32 bytes of a type of one byte or less.
        groups: the groups of a filter in FRACTAL_Z or FRACTAL_Z_3D.
        reshape_type: the letters that the axes of a low-rank tensor stand for, such as "NCW".
    """

    origin_shape: tuple[int, ...]
    dtype: np.dtype
    origin_format: Format
    format: Format
    c0: int | None
    groups: int
    reshape_type: str
    blocking: Blocking = field(init=False, compare=False, repr=False)

    def __init__(
        self,
        origin_shape: Iterable[int],
        dtype: DTypeLike,
        origin_format: Format | str = Format.ND,
        format: Format | str | None = None,
        c0: int | None = None,
        groups: int = 1,
        reshape_type: str = "",
    ) -> None:
        try:
            shape, groups = tuple(map(operator.index, origin_shape)), operator.index(groups)
            c0 = None if c0 is None else operator.index(c0)
        except TypeError:
            raise NpuEmuError(
                f"shape, c0 and groups take whole numbers, not {origin_shape}, {c0} and {groups}"
            ) from None
        dtype, origin = as_dtype(dtype), as_format(origin_format)
        format = origin if format is None else as_format(format)
        with blame(f"shape {shape} in {origin} cannot be laid out as {format}"):
            require(min(shape, default=0) >= 0, "an extent is negative or unknown")
            require(not origin.is_blocked, "an origin format is a plain one, such as NCHW or ND")
            require(c0 is None or c0 > 0, "c0 must be positive")
            require(groups > 0, "groups must be positive")
            require(groups == 1 or format in _GROUPED, "only FRACTAL_Z filters have groups")
            if format is Format.NC1HWC0_C04:
                require(c0 in (None, 4), "its c0 is 4")
                c0 = 4
            c0 = (c0 or default_c0(dtype)) if format.is_blocked else None
            blocking = describe(shape, origin, format, c0 or 1, groups, reshape_type)
        set_fields(
            self,
            origin_shape=shape,
            dtype=dtype,
            origin_format=origin,
            format=format,
            c0=c0,
            groups=groups,
            reshape_type=reshape_type if len(shape) < len(origin.letters) else "",
            blocking=blocking,
        )

    def __str__(self) -> str:
        text = f"{self.dtype}{list(self.origin_shape)}"
        if self.origin_format is not Format.ND:
            text += f" {self.origin_format}"
        return text if self.is_plain else f"{text} as {self.format}{list(self.shape)}"

    def _repr_html_(self) -> str:
        from npu_emu._base.reporting.reports import Table, byte_size  # It loads rich.

        axes = ("·".join(name for name, _ in merged) for merged in self.blocking.factors)
        rows = [
            ["origin", self.origin_format, ", ".join(self.blocking.names), list(self.origin_shape)],
            ["device", self.format, ", ".join(axes), list(self.shape)],
        ]
        share = self.padding / max(math.prod(self.shape), 1)
        title = f"{self.dtype}, {byte_size(self.nbytes)} on the device, {share:.0%} padding"
        return Table(title, ["", "format", "axes", "shape"], rows).as_html()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the device array."""
        return self.blocking.shape

    @property
    def rank(self) -> int:
        """The number of origin axes."""
        return len(self.origin_shape)

    @property
    def size(self) -> int:
        """The number of elements, without padding."""
        return math.prod(self.origin_shape)

    @property
    def nbytes(self) -> int:
        """Bytes on the device, with padding."""
        return ceil_div(math.prod(self.shape) * bit_width(self.dtype), 8)

    @property
    def padding(self) -> int:
        """The number of device elements that hold no origin element."""
        return math.prod(self.shape) - self.size

    @property
    def is_plain(self) -> bool:
        """Whether the device array is the origin array."""
        unmoved = self.format in (Format.ND, self.origin_format)
        return unmoved and self.shape == self.origin_shape

    def replace(self, **changes: Any) -> Self:
        """Give a copy with some of the constructor's arguments changed."""
        arguments = {key: value for key, value in vars(self).items() if key != "blocking"}
        return type(self)(**arguments | changes)

    def with_dtype(self, dtype: np.dtype) -> Self:
        """Describe the same layout, C0 included, in another dtype."""
        if dtype == self.dtype:
            return self
        other = object.__new__(type(self))  # Every pass calls this, and the layout needs no check.
        vars(other).update(vars(self), dtype=as_dtype(dtype))
        return other

    def plain(self) -> "TensorDesc":
        """Describe the same tensor as an ND array."""
        is_nd = self.format is self.origin_format is Format.ND
        return self if is_nd else TensorDesc(self.origin_shape, self.dtype)

    def same_layout(self, other: "TensorDesc") -> bool:
        """Say whether each element of the two lies at the same place in the device array."""
        if self.origin_shape != other.origin_shape:
            return False
        both_plain = self.is_plain and other.is_plain
        return both_plain or (self.format, self.blocking) == (other.format, other.blocking)

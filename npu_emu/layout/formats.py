"""The formats, and the integer in which Huawei's graph engine stores one."""

from enum import Enum
from functools import cached_property

import numpy as np

from npu_emu.errors import NpuEmuError, require, unknown
from npu_emu.target.numerics.dtypes import bit_width, is_integer


class Format(Enum):
    """A `Format` is an order of elements in memory. Its value is the graph engine's number."""

    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    FRACTAL_Z_C04 = 13
    CHWN = 14
    HWCN = 16
    C1HWNCoC0 = 25
    NDHWC = 27
    FRACTAL_ZZ = 28
    FRACTAL_NZ = 29
    NCDHW = 30
    DHWCN = 31
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    DHWNC = 36

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__

    @cached_property
    def is_blocked(self) -> bool:
        """Whether it splits an axis into blocks."""
        return not self.name.isalpha() or self.name.startswith("FRACTAL")

    @property
    def letters(self) -> str:
        """The axis names of a plain format such as NCHW; empty for ND and the blocked ones."""
        return "" if self.is_blocked or self is Format.ND else self.name


_BY_NAME = {format.name.upper(): format for format in Format}


def as_format(format: Format | str) -> Format:
    if isinstance(format, Format):
        return format
    try:
        return _BY_NAME[str(format).strip().upper()]
    except KeyError:
        raise unknown("format", format, Format.__members__) from None


def default_c0(dtype: np.dtype) -> int:
    """16, or as many elements as fill 32 bytes for types of one byte and packed integers."""
    if dtype.itemsize > 1:
        return 16
    return 256 // bit_width(dtype) if is_integer(dtype) else 32


def encode_format(format: Format | str, groups: int = 0, c0: int | None = None) -> int:
    """Join a format, its groups and its C0 into one integer, as the graph engine does.

    The integer is `primary | groups << 8 | code << 24`, where C0 = 2^(code - 1). Code 0 stands
    for no C0.

    Examples:
        >>> from npu_emu import layout
        >>> hex(layout.encode_format("FRACTAL_Z", groups=2, c0=16))
        '0x5000204'
    """
    require(0 <= groups < 1 << 16, f"a format integer holds up to 65535 groups, not {groups}")
    require(
        c0 is None or (0 < c0 <= 1 << 14 and c0.bit_count() == 1),
        f"a format integer holds a C0 that is a power of two up to 16384, not {c0}",
    )
    return as_format(format).value | groups << 8 | (c0 or 0).bit_length() << 24


def decode_format(value: int) -> tuple[Format, int, int | None]:
    """Split a format integer, as dumps hold it, into (format, groups, C0).

    Examples:
        >>> from npu_emu import layout
        >>> format, groups, c0 = layout.decode_format(0x5000204)
        >>> format.name, groups, c0
        ('FRACTAL_Z', 2, 16)
    """
    try:
        format = Format(value & 0xFF)
    except ValueError:
        raise NpuEmuError(f"format number {value & 0xFF} is not one that is emulated") from None
    code = value >> 24 & 0xF
    return format, value >> 8 & 0xFFFF, 1 << code - 1 if code else None

"""Which letters of its origin format the axes of a low-rank tensor stand for."""

from npu_emu.errors import NpuEmuError
from npu_emu.layout.formats import Format

_DEFAULTS = {
    Format.NCHW: ("C", "CH", "CHW"),
    Format.NHWC: ("C", "HW", "HWC"),
    Format.HWCN: ("C", "CN", "WCN"),
    Format.CHWN: ("C", "WN", "HWN"),
    Format.NDHWC: ("C", "WC", "HWC", "DHWC"),
    Format.NCDHW: ("C", "HW", "DHW", "CDHW"),
    Format.DHWCN: ("C", "CN", "WCN", "HWCN"),
    Format.DHWNC: ("C", "NC", "WNC", "HWNC"),
}


def is_valid_reshape_type(reshape_type: str, origin_format: Format) -> bool:
    """Whether it has letters, and they occur in the origin format in that order."""
    remaining = iter(origin_format.letters)
    return bool(reshape_type) and all(letter in remaining for letter in reshape_type)


def axis_letters(rank: int, origin_format: Format, reshape_type: str) -> str:
    """One letter for each axis of a tensor in a named origin format."""
    full = origin_format.letters
    if rank > len(full):
        raise NpuEmuError(f"a tensor of rank {rank} cannot have the origin format {origin_format}")
    if rank in (0, len(full)):
        return full[:rank]
    if is_valid_reshape_type(reshape_type, origin_format):
        if len(reshape_type) >= rank:
            return reshape_type[:rank]
    elif reshape_type != "FORBIDDEN":
        return _DEFAULTS[origin_format][rank - 1]
    raise NpuEmuError(
        f"reshape type {reshape_type!r} does not expand a tensor of rank {rank} to "
        f"{origin_format}; give one letter for each axis, such as {full[:rank]!r}"
    )

"""The limits of ATC's parsers and kernels, as conditions on a node."""

from functools import cache

from npu_emu.target.atc.limits import attention, custom, general, resize, transformer, windows
from npu_emu.target.atc.limits.limit import LeftOut, Limit

LIMITS: tuple[Limit, ...] = (
    *general.LIMITS,
    *windows.LIMITS,
    *resize.LIMITS,
    *custom.LIMITS,
    *transformer.LIMITS,
)
LEFT_OUT: tuple[LeftOut, ...] = general.LEFT_OUT


@cache
def limits_of(op_type: str) -> tuple[Limit, ...]:
    return tuple(
        limit for limit in (*LIMITS, *attention.LIMITS) if op_type in limit.op_types.split()
    )

"""Which elements a vector instruction takes: a count, or a mask and repeats with strides."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from npu_emu.aicore.copies import require_within
from npu_emu.aicore.core import ALL_LANES, Core, current
from npu_emu.aicore.ordering import V
from npu_emu.aicore.patterns import BLOCK, Pattern, scattered, strided
from npu_emu.aicore.tensors import KernelTensor
from npu_emu.errors import NpuEmuError
from npu_emu.tiling.timing import pipes

REPEAT, BLOCKS = 256, 8
MOST_REPEATS = 255

Mask = int | Sequence[int] | None
"""A number of leading lanes; two words of 64 bits, low lanes first; or None for the register."""


class UnaryRepeatParams(NamedTuple):
    """Strides in blocks: between the 8 blocks of a repeat, and between repeats."""

    dst_blk_stride: int = 1
    src_blk_stride: int = 1
    dst_rep_stride: int = 8
    src_rep_stride: int = 8


class BinaryRepeatParams(NamedTuple):
    """As `UnaryRepeatParams`, for two sources."""

    dst_blk_stride: int = 1
    src0_blk_stride: int = 1
    src1_blk_stride: int = 1
    dst_rep_stride: int = 8
    src0_rep_stride: int = 8
    src1_rep_stride: int = 8


class Lanes(NamedTuple):
    """`repeats` of `width` lanes: those in the bits of `mask`, or else so many `leading` ones."""

    width: int
    repeats: int
    mask: int = ALL_LANES
    leading: int | None = None

    @property
    def size(self) -> int:
        return (
            self.repeats * (self.mask % (1 << self.width)).bit_count()
            if self.leading is None
            else self.leading
        )

    def pattern(
        self, itemsize: int, block_stride: int = 1, repeat_stride: int | None = None
    ) -> Pattern:
        """Of an operand with these strides. By default it is contiguous."""
        packed = self.width * itemsize // BLOCK
        is_contiguous = block_stride == 1 and (repeat_stride in (None, packed) or self.repeats == 1)
        if is_contiguous and self.leading is not None:
            return strided(self.leading * itemsize)
        return _pattern(
            self, itemsize, block_stride, packed if repeat_stride is None else repeat_stride
        )

    def active(self) -> tuple[np.ndarray, np.ndarray]:
        """The repeat and the lane of each element."""
        return _active(self)


@lru_cache(maxsize=1 << 10)
def _active(lanes: Lanes) -> tuple[np.ndarray, np.ndarray]:
    if lanes.leading is not None:
        return np.divmod(np.arange(lanes.leading), lanes.width)
    on = np.array([lane for lane in range(lanes.width) if lanes.mask >> lane & 1], np.int64)
    return np.repeat(np.arange(lanes.repeats), on.size), np.tile(on, lanes.repeats)


def offsets_of(lanes: Lanes, itemsize: int, block_stride: int, repeat_stride: int) -> np.ndarray:
    repeat, lane = lanes.active()
    block, within = np.divmod(lane * itemsize, BLOCK)
    return BLOCK * (repeat * repeat_stride + block * block_stride) + within


@lru_cache(maxsize=1 << 12)
def _pattern(lanes: Lanes, itemsize: int, block_stride: int, repeat_stride: int) -> Pattern:
    return scattered(itemsize, offsets_of(lanes, itemsize, block_stride, repeat_stride))


def counted(core: Core, name: str, count: int, itemsize: int) -> Lanes:
    """The count form, which leaves the mask full."""
    require_within(core, name, count=(count, 1 << 31))
    core.mask, core.counts_lanes = ALL_LANES, False
    width = REPEAT // itemsize
    return Lanes(width, -(-int(count) // width), leading=int(count))


def repeated(core: Core, name: str, mask: Mask, repeats: int, itemsize: int) -> Lanes:
    """The repeat form. In counter mode, the mask is the number of all elements."""
    width = REPEAT // itemsize
    if mask is not None:
        _set_mask(core, mask, width)
    if core.counts_lanes:
        return Lanes(width, -(-core.mask // width), leading=core.mask)
    if not 0 <= repeats <= MOST_REPEATS:
        message = f"{name} has {repeats:,} repeats, but their number has 8 bits"
        core.report("misuse", f"{message}, so the device runs {repeats % 256}")
    return Lanes(width, int(repeats) % 256, core.mask)


def lanes_of(
    core: Core, name: str, how: Sequence[Any], itemsize: int, operands: int
) -> tuple[Lanes, list[tuple[int, int | None]]]:
    """From (count,) or (mask, repeats, strides); with each operand's block and repeat stride."""
    if len(how) == 1:
        return counted(core, name, how[0], itemsize), [(1, None)] * operands
    if len(how) != 3 or len(how[2]) != 2 * operands:
        raise NpuEmuError(f"{name} takes a count, or a mask, repeats and {2 * operands} strides")
    mask, repeats, strides = how
    most = 0xFF if operands > 2 else 0xFFFF
    for stride in strides:
        require_within(core, name, stride=(stride, most))
    return repeated(core, name, mask, repeats, itemsize), list(
        zip(strides[:operands], strides[operands:])
    )


def start(core: Core, name: str, cycles: float, *operands: KernelTensor) -> None:
    """Issue a vector instruction that keeps the unit busy for so many `cycles`."""
    for x in operands:
        if x.memory_kind != "UB":
            core.halt("misuse", f"{name} works in UB, and is given {x.allocation.name}")
    core.issue(name, V, pipes.vector_cycles(cycles, 1))


def require_dtypes(
    core: Core, name: str, allowed: Sequence[np.dtype], *operands: KernelTensor
) -> None:
    """All have one of those, and the same."""
    dtypes = list(dict.fromkeys(x.dtype for x in operands))
    if len(dtypes) > 1 or dtypes[0] not in allowed:
        given, known = (" and ".join(map(str, dtypes)), ", ".join(map(str, allowed)))
        core.halt("misuse", f"{name} takes operands of one of {known}, and is given {given}")


def set_vector_mask(*mask: int) -> None:
    """Set the register: a number of leading lanes, or the high and the low word of its bits."""
    _set_mask(current(), mask[0] if len(mask) == 1 else mask[::-1], 128)


def reset_mask() -> None:
    """Turn all lanes on."""
    current().mask = ALL_LANES


def set_mask_count() -> None:
    """From now on, a mask is the number of all elements, and the repeats follow from it."""
    current().counts_lanes = True


def set_mask_norm() -> None:
    """End that mode."""
    current().counts_lanes = False


def _set_mask(core: Core, mask: Any, width: int) -> None:
    if isinstance(mask, Sequence):
        core.mask = int(mask[0]) | (0 if core.counts_lanes else int(mask[1]) << 64)
    else:
        core.mask = int(mask) if core.counts_lanes else (1 << min(max(int(mask), 0), width)) - 1

"""The vector instructions that compare, choose and move elements between lanes."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from npu_emu.aicore.arithmetic import widened
from npu_emu.aicore.copies import require_within
from npu_emu.aicore.core import ALL_LANES, Contents, Core, current
from npu_emu.aicore.lanes import (
    BLOCKS,
    MOST_REPEATS,
    REPEAT,
    Lanes,
    counted,
    lanes_of,
    require_dtypes,
    start,
)
from npu_emu.aicore.patterns import BLOCK, scattered, strided
from npu_emu.aicore.tensors import KernelTensor, as_scalar
from npu_emu.aicore.vector import ANY_WORD, FLOATS, NUMBERS, any_unwritten
from npu_emu.errors import require_known

_LIBRARY_SCRATCH = 8 << 10
_GATHER_RATE = 5
# Which lanes each built-in pattern of GatherMask keeps, as (first, step).
_PATTERNS = {1: (0, 2), 2: (1, 2), 3: (0, 4), 4: (1, 4), 5: (2, 4), 6: (3, 4), 7: (0, 1)}


def compare(dst: KernelTensor, src0: KernelTensor, src1: Any, mode: str, *how: Any) -> None:
    """One bit for each element, lowest first: src0 against src1, which may be a scalar.

    `mode` is "lt", "le", "gt", "ge", "eq" or "ne". It takes only whole repeats, and no mask.
    """
    if not (core := current()).has("Compare", on="vector"):
        return
    require_known("mode", [mode := str(mode).lower()], ("lt", "le", "gt", "ge", "eq", "ne"))
    sources = [x for x in (src0, src1) if isinstance(x, KernelTensor)]
    require_dtypes(core, "Compare", NUMBERS, *sources)
    size = src0.dtype.itemsize
    lanes, strides = lanes_of(core, "Compare", how, size, 1 + len(sources))
    whole = lanes.repeats if lanes.leading is None else lanes.leading // lanes.width
    if not (lanes := Lanes(lanes.width, whole)).size:
        return
    start(core, "Compare", lanes.repeats, dst, *sources)
    given = [core.read(x, lanes.pattern(size, *each)) for x, each in zip(sources, strides[1:])]
    values = [widened(each.values) for each in given]
    other = values[1] if given[1:] else widened(as_scalar(src1, src0.dtype))
    bits, unwritten = _packed(getattr(operator, mode)(values[0], other)), any_unwritten(given)
    core.write(
        dst, strided(bits.size), Contents(bits, None if unwritten is None else _packed(unwritten))
    )


def select(
    dst: KernelTensor,
    bits: KernelTensor,
    src0: KernelTensor,
    src1: Any,
    *how: Any,
    reuses_bits: bool = False,
) -> None:
    """src0 where the bit is 1, and else src1, which may be a scalar.

    With `reuses_bits`, every repeat takes the bits of the first.
    """
    if not (core := current()).has("Select", on="vector"):
        return
    sources = [x for x in (src0, src1) if isinstance(x, KernelTensor)]
    require_dtypes(core, "Select", FLOATS, dst, *sources)
    size = dst.dtype.itemsize
    lanes, strides = lanes_of(core, "Select", how, size, 3)
    if not lanes.size:
        return
    start(core, "Select", lanes.repeats, dst, bits, *sources)
    ub = dst.allocation.memory
    if not reuses_bits and not ub.unwritten[ub.size - _LIBRARY_SCRATCH : ub.size].all():
        core.report("capacity", "Select needs the top 8 KiB of UB, where this kernel keeps data")
    repeat, lane = lanes.active()
    chosen, doubtful = _bits_at(core, bits, lane + (0 if reuses_bits else repeat * lanes.width))
    given = [core.read(x, lanes.pattern(size, *each)) for x, each in zip(sources, strides[1:])]
    first, second = given if given[1:] else (given[0], Contents(as_scalar(src1, dst.dtype), None))
    taints = (False if each.unwritten is None else each.unwritten != 0 for each in (first, second))
    result = Contents(
        np.where(chosen, first.values, second.values), doubtful | np.where(chosen, *taints)
    )
    core.write(dst, lanes.pattern(size, *strides[0]), result)


def brcb(
    dst: KernelTensor, src: KernelTensor, repeats: int, strides: Sequence[int] = (1, 8)
) -> None:
    """Spread each of 8 elements over one block, in each repeat. `strides` are those of dst."""
    if not (core := current()).has("Brcb", on="vector") or not repeats:
        return
    require_dtypes(core, "Brcb", ANY_WORD, dst, src)
    require_within(core, "Brcb", repeatTimes=(repeats, MOST_REPEATS))
    start(core, "Brcb", repeats, dst, src)
    size = src.dtype.itemsize
    target = strided(BLOCK, (repeats, strides[1] * BLOCK), (BLOCKS, strides[0] * BLOCK))
    if dst.address == src.address:
        core.report("misuse", "Brcb does not work in place")
    values, unwritten = core.read(src, strided(repeats * BLOCKS * size))
    spread = Contents(
        np.repeat(values, BLOCK // size), None if unwritten is None else unwritten != 0
    )
    core.write(dst, target, spread)


def gather(
    dst: KernelTensor, src: KernelTensor, offsets: KernelTensor, base: int, count: int
) -> None:
    """dst[i] = the element of src at the byte `base` + offsets[i]."""
    if not (core := current()).has("Gather", on="vector"):
        return
    require_dtypes(core, "Gather", ANY_WORD, dst, src)
    size = src.dtype.itemsize
    if not counted(core, "Gather", count, size).size:
        return
    start(core, "Gather", count / _GATHER_RATE, dst, src, offsets)
    places, unwritten = core.read(offsets.reinterpret_cast("uint32"), strided(4 * count))
    if unwritten is not None:
        core.report_unwritten("Gather takes them as offsets")
        places = np.where(unwritten, 0, places)
    if ((places := places.astype(np.int64) + base) % size).any():
        core.report("alignment", "Gather's offsets count bytes, and one is not a whole element")
    if dst.address == src.address:
        core.report("misuse", "Gather does not work in place")
    core.write(dst, strided(count * size), core.read(src, scattered(size, places)))


def gather_mask(
    dst: KernelTensor,
    src: KernelTensor,
    pattern: int | KernelTensor,
    count: int | None,
    params: Sequence[int],
) -> int:
    """Pack the elements whose bit in `pattern` is 1, and give their number.

    The built-in patterns 1 and 2 keep the even and the odd lanes, 3 to 6 one in four, and 7 all.
    A repeat has `count` elements, or with None all its lanes. `params` are the source's block
    stride, the repeats, and the repeat strides of the source and of the pattern.
    """
    if not (core := current()).has("GatherMask", on="vector"):
        return 0
    require_dtypes(core, "GatherMask", ANY_WORD, dst, src)
    size, (block_stride, repeats, repeat_stride, pattern_stride) = src.dtype.itemsize, params
    width = REPEAT // size if count is None else count
    core.mask, core.counts_lanes = ALL_LANES, False
    start(core, "GatherMask", 2 * repeats * width * size / REPEAT, dst, src)
    repeat, lane = np.divmod(np.arange(repeats * width), max(width, 1))
    if not lane.size:
        return 0
    if isinstance(pattern, KernelTensor):
        kept, doubtful = _bits_at(core, pattern, repeat * pattern_stride * BLOCK * 8 + lane)
        if doubtful.any():
            core.report_unwritten("GatherMask takes them as its pattern")
    elif pattern in _PATTERNS:
        kept = lane % _PATTERNS[pattern][1] == _PATTERNS[pattern][0]
    else:
        core.halt("misuse", f"GatherMask has the patterns 1 to 7, not {pattern}")
    block, within = np.divmod(lane[kept] * size, BLOCK)
    offsets = BLOCK * (repeat[kept] * repeat_stride + block * block_stride) + within
    if offsets.size:
        core.write(dst, strided(offsets.size * size), core.read(src, scattered(size, offsets)))
    return offsets.size


def create_vec_index(dst: KernelTensor, first: Any, count: int, step: Any = 1) -> None:
    """dst[i] = first + i * step."""
    if (core := current()).has("CreateVecIndex", on="vector"):
        require_dtypes(core, "CreateVecIndex", NUMBERS, dst)
        if (lanes := counted(core, "CreateVecIndex", count, dst.dtype.itemsize)).size:
            start(core, "CreateVecIndex", lanes.repeats, dst)
            values = (first + step * np.arange(count)).astype(dst.dtype)
            core.write(dst, strided(values.nbytes), Contents(values, None))


def broadcast(
    dst: KernelTensor, src: KernelTensor, shape: Sequence[int], src_shape: Sequence[int]
) -> None:
    """Repeat src along its axes of size 1, as the library's function does."""
    if (core := current()).has("Broadcast", on="vector") and (count := math.prod(shape)):
        if any(own not in (1, wanted) for own, wanted in zip(src_shape, shape)):
            core.halt("misuse", f"Broadcast cannot turn {list(src_shape)} into {list(shape)}")
        size = src.dtype.itemsize
        start(core, "Broadcast", count * size / REPEAT, dst, src)
        given = core.read(src, strided(math.prod(src_shape) * size))
        spread = given.map(lambda x: np.broadcast_to(x.reshape(src_shape), shape))
        core.write(dst, strided(count * size), spread)


def transpose(dst: KernelTensor, src: KernelTensor) -> None:
    """Of one matrix of 16 by 16 elements of 16 bits."""
    if (core := current()).has("Transpose", on="vector"):
        require_dtypes(core, "Transpose", [t for t in ANY_WORD if t.itemsize == 2], dst, src)
        start(core, "Transpose", 2, dst, src)
        core.write(dst, strided(2 * REPEAT), core.read(src, strided(2, (16, 2), (16, BLOCK))))


def _packed(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little")


def _bits_at(core: Core, x: KernelTensor, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those bits, and which of them are unwritten."""
    values, unwritten = core.read(x.reinterpret_cast("uint8"), strided(int(places.max()) // 8 + 1))
    unwritten = np.zeros_like(values) if unwritten is None else unwritten
    bits, doubtful = (
        np.unpackbits(each, bitorder="little")[places] == 1 for each in (values, unwritten)
    )
    return bits, doubtful

"""DataCopy and DataCopyPad, and the atomic modes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from npu_emu.aicore.core import Contents, Core, current
from npu_emu.aicore.ordering import FIX, MTE1, MTE2, MTE3, V
from npu_emu.aicore.patterns import BLOCK, Pattern, strided, whole_blocks
from npu_emu.aicore.tensors import KernelTensor, as_scalar
from npu_emu.aicore.trace import Load
from npu_emu.target.numerics.dtypes import as_dtype
from npu_emu.tiling.timing import pipes

_PATHS = {
    ("GM", "UB"): (MTE2, "vector"),
    ("GM", "L1"): (MTE2, "cube"),
    ("UB", "GM"): (MTE3, "vector"),
    ("L1", "GM"): (MTE3, "cube"),
    ("UB", "UB"): (V, "vector"),
    ("L1", "the bias table"): (MTE1, "cube"),
    ("L1", "the Fixpipe buffer"): (FIX, "cube"),
}
_UNMODELLED = {("UB", "L1"), ("L0C", "GM"), ("L0C", "L1")}
_PIECE_UNITS = {"the bias table": 64, "the Fixpipe buffer": 128}
_MOST_PIECES, _LONGEST_PADDED = 4095, (1 << 21) - 1
_BIAS_RATE, _VECTOR_RATE = 32, 256


class DataCopyParams(NamedTuple):
    """`block_count` pieces of `block_len`. A stride is the gap between two pieces.

    All three count blocks of 32 bytes. For `data_copy_pad`, the length and the gap in global
    memory count bytes.
    """

    block_count: int
    block_len: int
    src_stride: int = 0
    dst_stride: int = 0


class DataCopyPadParams(NamedTuple):
    """The elements before and after each piece, which hold `padding_value` if `is_pad`."""

    is_pad: bool = False
    left_padding: int = 0
    right_padding: int = 0
    padding_value: Any = 0


class Nd2NzParams(NamedTuple):
    """`nd_num` matrices of `n_value` rows and `d_value` columns.

    The strides of the source and `dst_nz_matrix_stride` count elements. The other two count
    blocks: from one group of columns to the next, and from one row to the next.
    """

    nd_num: int
    n_value: int
    d_value: int
    src_nd_matrix_stride: int
    src_d_value: int
    dst_nz_c0_stride: int
    dst_nz_n_stride: int = 1
    dst_nz_matrix_stride: int = 0


_NO_PADDING = DataCopyPadParams()


def data_copy(
    dst: KernelTensor, src: KernelTensor, how: int | DataCopyParams | Nd2NzParams
) -> None:
    """Copy `how` elements, rounded down to whole blocks; or pieces; or matrices into NZ."""
    core, name = current(), "DataCopy"
    if (pipe := _pipe(core, name, dst, src)) is None:
        return
    if isinstance(how, Nd2NzParams):
        _to_nz(core, pipe, dst, src, how)
        return
    unit = _PIECE_UNITS.get(dst.memory_kind, BLOCK)
    if isinstance(how, tuple):
        count, length, src_gap, dst_gap = DataCopyParams(*how)
        require_within(core, name, blockCount=(count, _MOST_PIECES), blockLen=(length, 0xFFFF))
        require_within(core, name, srcStride=(src_gap, 0xFFFF), dstStride=(dst_gap, 0xFFFF))
    else:
        count, length, src_gap, dst_gap = 1, int(how) * src.dtype.itemsize // unit, 0, 0
        if unit > BLOCK:
            length = -(-int(how) * src.dtype.itemsize // unit)
        require_within(core, name, blockLen=(length, 0xFFFF))
    if count and length:
        run = length * unit
        source = strided(run, (count, run + src_gap * BLOCK))
        _issue(core, name, pipe, dst, src, source)
        contents = core.read(src, source)
        if dst.memory_kind == "the bias table" and src.dtype.itemsize < dst.dtype.itemsize:
            contents, run = _widened(contents, dst.dtype), 2 * run
        core.write(dst, strided(run, (count, run + dst_gap * unit)), contents)


def data_copy_pad(
    dst: KernelTensor,
    src: KernelTensor,
    params: DataCopyParams,
    padding: DataCopyPadParams = _NO_PADDING,
) -> None:
    """Copy pieces of any number of bytes between global memory and UB, where each takes blocks."""
    core, name = current(), "DataCopyPad"
    if (pipe := _pipe(core, name, dst, src)) is None:
        return
    if {dst.memory_kind, src.memory_kind} != {"GM", "UB"}:
        core.halt("misuse", f"{name} runs between global memory and UB")
    count, length, src_gap, dst_gap = DataCopyParams(*params)
    require_within(core, name, blockCount=(count, _MOST_PIECES), blockLen=(length, _LONGEST_PADDED))
    require_within(core, name, srcStride=(src_gap, 0xFFFFFFFF), dstStride=(dst_gap, 0xFFFFFFFF))
    if length % src.dtype.itemsize:
        core.halt("alignment", f"{name}'s blockLen of {length} bytes is not whole elements")
    if not (count and length):
        return
    if pipe == MTE3:
        source = strided(length, (count, whole_blocks(length) + src_gap * BLOCK))
        _issue(core, name, pipe, dst, src, source)
        core.write(dst, strided(length, (count, length + dst_gap)), core.read(src, source), 1)
        return
    source = strided(length, (count, length + src_gap))
    _issue(core, name, pipe, dst, src, source)
    contents = _padded(core, core.read(src, source, 1), count, DataCopyPadParams(*padding))
    run = contents.values.nbytes // count
    core.write(dst, strided(run, (count, run + dst_gap * BLOCK)), contents)


def set_pad_value(value: Any) -> None:
    """What `data_copy_pad` pads with if `is_pad` is false."""
    current().registers["padding"] = value


def set_atomic_add(dtype: DTypeLike | None = None) -> None:
    """From now on, a copy into global memory adds to what is there."""
    _set_atomic(np.add, dtype)


def set_atomic_max(dtype: DTypeLike | None = None) -> None:
    """From now on, a copy into global memory leaves the larger value."""
    _set_atomic(np.maximum, dtype)


def set_atomic_min(dtype: DTypeLike | None = None) -> None:
    """From now on, a copy into global memory leaves the smaller value."""
    _set_atomic(np.minimum, dtype)


def set_atomic_none() -> None:
    """End the atomic mode."""
    current().atomic = None


def require_within(core: Core, name: str, **fields: tuple[int, int]) -> None:
    """Each field has its value and the most that the instruction holds."""
    for field, (value, most) in fields.items():
        if not 0 <= value <= most:
            core.halt("misuse", f"{name}'s {field} is {value:,}, and goes from 0 to {most:,}")


def _set_atomic(combine: np.ufunc, dtype: DTypeLike | None) -> None:
    core = current()
    core.atomic = combine, None if dtype is None else as_dtype(dtype), core.where


def _pipe(core: Core, name: str, dst: KernelTensor, src: KernelTensor) -> int | None:
    """None if the copy is for the other kind of core."""
    path = src.memory_kind, dst.memory_kind
    if path in _UNMODELLED:
        core.halt("unsupported", f"{name} from {path[0]} to {path[1]} is not modelled")
    if path not in _PATHS:
        core.halt("misuse", f"{name} has no path from {path[0]} to {path[1]}")
    pipe, kind = _PATHS[path]
    return pipe if core.has(f"{name} from {path[0]} to {path[1]}", on=kind) else None


def _issue(
    core: Core, name: str, pipe: int, dst: KernelTensor, src: KernelTensor, source: Pattern
) -> None:
    nbytes = source.nbytes
    if pipe == MTE2:
        src.allocation.memory.loaded_bytes += nbytes
        core.issue(name, pipe, Load(src.allocation.memory, source))
    elif pipe == MTE3:
        dst.allocation.memory.stored_bytes += nbytes
        core.issue(name, pipe, pipes.mte3_cycles(nbytes))
    else:
        core.issue(
            name, pipe, pipes.vector_cycles(nbytes, _VECTOR_RATE if pipe == V else _BIAS_RATE)
        )


def _widened(contents: Contents, dtype: np.dtype) -> Contents:
    values, unwritten = contents
    return Contents(values.astype(dtype), None if unwritten is None else unwritten != 0)


def _padded(core: Core, contents: Contents, count: int, padding: DataCopyPadParams) -> Contents:
    values, size = contents.values.reshape(count, -1), contents.values.itemsize
    is_pad, left, right, fill = padding
    require_within(
        core, "DataCopyPad", leftPadding=(left, BLOCK // size), rightPadding=(right, BLOCK // size)
    )
    width, own = whole_blocks((left + values.shape[1] + right) * size) // size, values.shape[1]
    if width == own:
        return contents
    padded, unwritten = np.empty((count, width), values.dtype), np.zeros((count, width), bool)
    if contents.unwritten is not None:
        unwritten[:, left : left + own] = contents.unwritten.reshape(count, own) != 0
    if not (left or right):
        padded[:], unwritten[:, own:] = values[:, :1], unwritten[:, :1]
    elif is_pad or "padding" in core.registers:
        padded[:] = as_scalar(fill if is_pad else core.registers["padding"], values.dtype)
    else:
        padded.view(np.uint8)[:], unwritten[:, :left], unwritten[:, left + own :] = 0xFF, True, True
    padded[:, left : left + own] = values
    return Contents(padded, unwritten)


def _to_nz(
    core: Core, pipe: int, dst: KernelTensor, src: KernelTensor, params: Nd2NzParams
) -> None:
    name, size = "DataCopy", src.dtype.itemsize
    matrices, rows, columns, matrix_pitch, row_pitch, group_stride, row_stride, matrix_stride = (
        params
    )
    if pipe != MTE2:
        core.halt("unsupported", "a copy into NZ is modelled only from global memory")
    require_within(core, name, ndNum=(matrices, _MOST_PIECES), nValue=(rows, 1 << 14))
    require_within(core, name, dValue=(columns, 0xFFFF), srcDValue=(row_pitch, 0xFFFF))
    require_within(
        core, name, dstNzC0Stride=(group_stride, 1 << 14), dstNzNStride=(row_stride, 1 << 14)
    )
    if not (matrices and rows and columns):
        return
    line, groups = columns * size, whole_blocks(columns * size) // BLOCK
    source = strided(line, (matrices, matrix_pitch * size), (rows, row_pitch * size))
    grid = (
        (matrices, matrix_stride * size),
        (rows, row_stride * BLOCK),
        (groups, group_stride * BLOCK),
    )
    if (target := strided(BLOCK, *grid)).overlaps_itself:
        core.report("misuse", "the strides of this copy into NZ put two blocks in one place")
    _issue(core, name, pipe, dst, src, source)

    def in_blocks(array: np.ndarray) -> np.ndarray:
        lines = array.view(np.uint8).reshape(-1, line)
        return np.pad(lines, [(0, 0), (0, -line % BLOCK)]) if line % BLOCK else lines

    core.write(dst, target, core.read(src, source, 1).map(in_blocks))

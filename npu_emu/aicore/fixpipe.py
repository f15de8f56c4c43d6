"""Fixpipe, which converts the cube's results and stores them."""

from typing import Any, NamedTuple

import numpy as np

from npu_emu._base.host import on_host
from npu_emu.aicore import arithmetic
from npu_emu.aicore.copies import require_within
from npu_emu.aicore.core import Contents, current
from npu_emu.aicore.cube import ROWS
from npu_emu.aicore.ordering import FIX
from npu_emu.aicore.patterns import BLOCK, FRACTAL, strided
from npu_emu.aicore.tensors import KernelTensor
from npu_emu.aicore.unit_flags import await_units, flip_units
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32
from npu_emu.target.numerics.fixpipe import unpack_scale
from npu_emu.tiling.timing import pipes

_INT8, _INT32 = np.dtype("i1"), np.dtype("i4")
# What each mode converts from and to.
_QUANT_MODES = {
    "F322F16": (FLOAT32, FLOAT16),
    "F322BF16": (FLOAT32, BFLOAT16),
    "DEQF16": (_INT32, FLOAT16),
    "REQ8": (_INT32, _INT8),
    "QF322B8_PRE": (FLOAT32, _INT8),
}


class FixpipeParams(NamedTuple):
    """`src_stride` counts rows between groups of 16 columns in L0C.

    `dst_stride` counts the elements of a row in ND, and the blocks between such groups in NZ.
    `quant_pre` is "NoQuant", "F322F16", "F322BF16", or with a packed `deq_scalar`, "DEQF16",
    "REQ8" or "QF322B8_PRE".
    """

    n_size: int
    m_size: int
    src_stride: int
    dst_stride: int
    relu_en: bool = False
    quant_pre: str = "NoQuant"
    deq_scalar: int = 0
    nd_num: int = 1
    src_nd_stride: int = 0
    dst_nd_stride: int = 0
    unit_flag: int = 0


def fixpipe(
    dst: KernelTensor,
    c: KernelTensor,
    params: FixpipeParams,
    to_nz: bool = False,
    scales: KernelTensor | None = None,
) -> None:
    """Store a result from L0C, in global memory as ND or NZ, or in L1 as NZ.

    A mode with a leading V, such as "VDEQF16", takes a packed scale for each column: from `scales`,
    or from the tensor of `set_fix_pipe_config`.
    """
    n, m, src_stride, dst_stride, has_relu, mode, word = params[:7]
    matrices, src_pitch, dst_pitch, unit_flag = params[7:]
    if not (core := current()).has("Fixpipe", on="cube") or not (n and m and (matrices or to_nz)):
        return
    require_within(core, "Fixpipe", nSize=(n, 4095), mSize=(m, 0xFFFF if to_nz else 8192))
    if c.memory_kind != "L0C" or dst.memory_kind not in ("GM", "L1")[: 1 + to_nz]:
        core.halt("misuse", "Fixpipe stores from L0C into global memory, or as NZ into L1")
    if is_by_column := mode.startswith("V"):
        mode, scales = mode[1:], scales or core.registers.get("scales")
        if scales is None:
            core.halt("misuse", f"Fixpipe's mode V{mode} needs a tensor of scales")
    if mode != "NoQuant" and mode not in _QUANT_MODES:
        core.halt("unsupported", f"Fixpipe's mode {mode} is not modelled")
    if (c.dtype, dst.dtype) != _QUANT_MODES.get(mode, (c.dtype, c.dtype)):
        core.halt("misuse", f"Fixpipe's mode {mode} does not turn {c.dtype} into {dst.dtype}")
    if to_nz and (n % ROWS or dst.dtype == _INT8):
        core.halt(
            "misuse" if n % ROWS else "unsupported",
            "into NZ, Fixpipe takes whole groups of 16 columns, of 16 bits or more",
        )
    line, size, groups = ROWS * c.dtype.itemsize, dst.dtype.itemsize, -(-n // ROWS)
    if to_nz:
        source = strided(m * line, (groups, src_stride * line))
        target = strided(m * ROWS * size, (groups, dst_stride * BLOCK))
    else:
        source = strided(
            line, (matrices, src_pitch * 2 * FRACTAL), (m, line), (groups, src_stride * line)
        )
        target = strided(n * size, (matrices, dst_pitch * size), (m, dst_stride * size))
    await_units(core, FIX, c, source, unit_flag)
    core.issue("Fixpipe", FIX, pipes.fixpipe_cycles(target.nbytes))
    dst.allocation.memory.stored_bytes += target.nbytes
    given = core.read(c, source)
    sums, unwritten = given if to_nz else given.map(lambda x: x.reshape(-1, groups * ROWS)[:, :n])
    sums = np.maximum(sums, 0) if has_relu else sums
    if mode in ("DEQF16", "REQ8", "QF322B8_PRE"):
        words = np.array(word, np.uint64)
        if scales and is_by_column:
            words, doubtful = core.read(scales.reinterpret_cast("uint64"), strided(8 * n))
            if doubtful is not None:
                core.report_unwritten("Fixpipe takes them as scales")
            words = np.repeat(words.reshape(-1, 1, ROWS), m, 1).ravel() if to_nz else words
        scale, offset = on_host(_unpacked, None, [words])
        sums = sums.astype(FLOAT32) * scale
        if dst.dtype == _INT8:
            sums = arithmetic.cast(core, (np.rint(sums) + offset).ravel(), _INT8, "rint")
    core.write(
        dst, target, Contents(sums.astype(dst.dtype), None if unwritten is None else unwritten != 0)
    )
    flip_units(core, FIX, c, source, unit_flag)


def set_fix_pipe_config(x: KernelTensor, clears_unit_flags: bool = False) -> None:
    """Name Fixpipe's scales, if `x` is in its buffer, and clear all unit flags if asked."""
    if not (core := current()).has("SetFixPipeConfig", on="cube"):
        return
    if x.memory_kind == "the Fixpipe buffer":
        core.registers["scales"] = x
        core.clocks.barrier(FIX)  # Assumed, since Huawei's example has no other after their copy.
    if clears_unit_flags:
        core.registers.pop("unit_flags", None)


def _unpacked(_: None, word: Any) -> Any:
    return unpack_scale(word)

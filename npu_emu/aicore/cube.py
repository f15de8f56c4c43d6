"""The cube's path: LoadData into L0, and Mmad into L0C."""

import math
from typing import Any, NamedTuple

import numpy as np

from npu_emu.aicore import arithmetic
from npu_emu.aicore.copies import require_within
from npu_emu.aicore.core import Contents, Core, current
from npu_emu.aicore.ordering import MTE1, MTE2, M
from npu_emu.aicore.patterns import BLOCK, FRACTAL, Pattern, strided
from npu_emu.aicore.tensors import KernelTensor, as_scalar, local_tensor
from npu_emu.aicore.trace import Load
from npu_emu.aicore.unit_flags import await_units, flip_units
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32
from npu_emu.tiling.timing import pipes
from npu_emu.tiling.timing.products import terms_in_a_step

ROWS = 16
_INT8, _INT32 = np.dtype("i1"), np.dtype("i4")
_SUMS = {FLOAT16: FLOAT32, BFLOAT16: FLOAT32, FLOAT32: FLOAT32, _INT8: _INT32}
# A product of so many fractals of results is done before the next one reads them.
_SELF_ORDERING = 10


class LoadData2DParams(NamedTuple):
    """Repeat j moves the fractal `start_index` + j * `src_stride` to j * (1 + `dst_gap`)."""

    start_index: int = 0
    repeat_times: int = 1
    src_stride: int = 1
    sid: int = 0
    dst_gap: int = 0
    if_transpose: bool = False
    addr_mode: int = 0


class MmadParams(NamedTuple):
    """The sum starts from zero if `cmatrix_init_val`, and else from L0C or the bias table."""

    m: int
    n: int
    k: int
    unit_flag: int = 0
    cmatrix_source: bool = False
    cmatrix_init_val: bool = True
    k_direction_align: bool = False


def load_data(dst: KernelTensor, src: KernelTensor, params: LoadData2DParams) -> None:
    """Move fractals of 512 bytes, mostly from L1 to L0A or L0B."""
    first, count, src_stride, _, dst_gap, transposes, addr_mode = params
    if not (core := current()).has("LoadData", on="cube") or not count:
        return
    require_within(core, "LoadData", repeatTimes=(count, 255))
    if addr_mode:
        core.halt("unsupported", "LoadData's addrMode is not modelled")
    if transposes and (src.dtype.itemsize != 2 or src.memory_kind != "L1"):
        core.halt("misuse", "LoadData transposes only 16-bit fractals from L1")
    source = strided(FRACTAL, (count, src_stride * FRACTAL))
    start = src[first * FRACTAL // src.dtype.itemsize] if first else src
    contents = _loaded(core, "LoadData", dst, start, source)
    if transposes:
        contents = _rearranged(contents, (count, ROWS, ROWS), (0, 2, 1))
    core.write(dst, strided(FRACTAL, (count, (1 + dst_gap) * FRACTAL)), contents)


def load_matrix(
    dst: KernelTensor,
    src: KernelTensor,
    height: int,
    first_row: int,
    rows: int,
    first_column: int,
    columns: int,
    transposes: bool = False,
) -> None:
    """LoadData's 3D form with a filter of one pixel: a part of an NZ matrix of `height` rows.

    It arrives in L0A as ZZ, transposed if asked, and in L0B as ZN.
    """
    if not (core := current()).has("LoadData", on="cube") or not (rows and columns):
        return
    width, is_right = BLOCK // src.dtype.itemsize, dst.memory_kind == "L0B"
    if columns % width or first_column % width or (width != ROWS and (transposes or is_right)):
        core.halt(
            "unsupported",
            "LoadData's 3D form is modelled for whole blocks, and to transpose 16 bits",
        )
    groups = columns // width
    source = strided(rows * BLOCK, (groups, height * BLOCK))
    contents = _loaded(
        core, "LoadData", dst, src[first_column * height + first_row * width], source
    )
    whole = contents.map(
        lambda x: np.pad(x.reshape(groups, -1), [(0, 0), (0, -rows % ROWS * width)])
    )
    axes = (1, 0, 3, 2) if is_right else (0, 1, 3, 2) if transposes else (1, 0, 2, 3)
    fractals = _rearranged(whole, (groups, -1, ROWS, width), axes)
    core.write(dst, strided(fractals.values.nbytes), fractals)


def load_data_with_transpose(
    dst: KernelTensor,
    src: KernelTensor,
    start_index: int,
    repeats: int,
    src_stride: int,
    dst_gap: int = 0,
    dst_frac_gap: int = 0,
) -> None:
    """Transpose squares: of one fractal for 16 bits, and of two for 8 and 32 bits."""
    name, size = "LoadDataWithTranspose", src.dtype.itemsize
    if not (core := current()).has(name, on="cube") or not repeats:
        return
    fractals = 1 if size == 2 else 2
    square, columns = fractals * FRACTAL, BLOCK // size
    source = strided(square, (repeats, src_stride * square))
    contents = _loaded(core, name, dst, src[start_index * square // size], source)
    if size == 4:  # Its two fractals lie side by side, and those of 8 bits one under the other.
        contents = _rearranged(contents, (repeats, 2, 2, columns, columns), (0, 2, 1, 4, 3))
    else:
        contents = _rearranged(contents, (repeats, columns, columns), (0, 2, 1))
    grid = (repeats, (1 + dst_gap) * FRACTAL), (fractals, (1 + dst_frac_gap) * FRACTAL)
    core.write(dst, strided(FRACTAL, *grid), contents)


def init_const_value(
    dst: KernelTensor, repeats: int, blocks: int, dst_gap: int, value: Any
) -> None:
    """Fill pieces of L1, in blocks of 32 bytes, or of L0A or L0B, in fractals."""
    if (core := current()).has("InitConstValue", on="cube") and repeats and blocks:
        unit, pipe = (BLOCK, MTE2) if dst.memory_kind == "L1" else (FRACTAL, MTE1)
        target = strided(blocks * unit, (repeats, (blocks + dst_gap) * unit))
        core.issue("InitConstValue", pipe, target.nbytes / pipes.L0B_RATE)
        values = np.repeat(as_scalar(value, dst.dtype), target.nbytes // dst.dtype.itemsize)
        core.write(dst, target, Contents(values, None))


def mmad(
    c: KernelTensor,
    a: KernelTensor,
    b: KernelTensor,
    params: MmadParams,
    bias: KernelTensor | None = None,
) -> None:
    """c = a @ b, with a as ZZ in L0A, b as ZN in L0B, and c as NZ in L0C.

    With m = 1, a is k contiguous elements.
    """
    m, n, k, unit_flag, from_bias, from_zero, aligns_k = params
    if not (core := current()).has("Mmad", on="cube") or not (m and n and k):
        return
    require_within(core, "Mmad", m=(m, 4095), n=(n, 4095), k=(k, 4095))
    if (a.memory_kind, b.memory_kind, c.memory_kind) != ("L0A", "L0B", "L0C"):
        core.halt("misuse", "Mmad multiplies L0A by L0B into L0C")
    if a.dtype != b.dtype or _SUMS.get(a.dtype) != c.dtype:
        core.halt("misuse", f"Mmad has no form for {a.dtype} and {b.dtype} into {c.dtype}")
    k0 = BLOCK // a.dtype.itemsize
    m1, n1, k1 = -(-m // ROWS), -(-n // ROWS), -(-k // k0)
    target = strided(m1 * n1 * ROWS * ROWS * c.dtype.itemsize)
    await_units(core, M, c, target, unit_flag)
    core.issue("Mmad", M, pipes.cube_cycles(m1 * n1 * -(-k // terms_in_a_step(a.dtype))))
    pitch = k1 + k1 % 2 * (aligns_k and a.dtype == FLOAT32)
    if m == 1:
        left = _matrix(core.read(a, strided(k * a.dtype.itemsize)), (1, k), (0, 1), 1, k)
    else:
        fractals = core.read(a, strided(k1 * FRACTAL, (m1, pitch * FRACTAL)))
        left = _matrix(fractals, (m1, k1, ROWS, k0), (0, 2, 1, 3), m, k)
    right = _matrix(
        core.read(b, strided(k1 * n1 * FRACTAL)), (k1, n1, ROWS, k0), (1, 2, 0, 3), n, k
    )
    sums, unwritten = _product(left, right, m1 * ROWS, n1, c.dtype)
    if bias is not None or (from_bias and not from_zero):
        row = core.read(
            bias.reinterpret_cast(c.dtype) if bias else local_tensor("C2", 0, n, c.dtype),
            strided(n * c.dtype.itemsize),
        )
        start = row.map(lambda x: np.pad(x, (0, -n % ROWS)).reshape(n1, 1, ROWS))
    elif not from_zero:
        start = core.read(c, target).map(lambda x: x.reshape(sums.shape))
    else:
        start = None
    if start:
        sums += start.values
        if start.unwritten is not None:
            before = np.broadcast_to(start.unwritten != 0, sums.shape)
            unwritten = before if unwritten is None else unwritten | before
    core.write(c, target, Contents(sums, unwritten), 2 * FRACTAL)
    if m1 * n1 >= _SELF_ORDERING:
        core.clocks.barrier(M)
    flip_units(core, M, c, target, unit_flag)


def _loaded(
    core: Core, name: str, dst: KernelTensor, src: KernelTensor, source: Pattern
) -> Contents:
    path = src.memory_kind, dst.memory_kind
    if path[0] == "GM" and path[1] in ("L1", "L0A", "L0B"):
        src.allocation.memory.loaded_bytes += source.nbytes
        core.issue(name, MTE2, Load(src.allocation.memory, source))
    elif path in (("L1", "L0A"), ("L1", "L0B")):
        moved = (source.nbytes, 0) if path[1] == "L0A" else (0, source.nbytes)
        core.issue(name, MTE1, pipes.mte1_cycles(*moved, moves=0))
    else:
        core.halt("misuse", f"{name} has no path from {path[0]} to {path[1]}")
    return core.read(src, source)


def _rearranged(contents: Contents, shape: tuple[int, ...], axes: tuple[int, ...]) -> Contents:
    return contents.map(lambda x: x.reshape(shape).transpose(axes))


def _matrix(
    contents: Contents, shape: tuple[int, ...], axes: tuple[int, ...], rows: int, k: int
) -> Contents:
    """(rows, k) in the type of the sums, and which rows stem from unwritten memory."""
    wide = Contents(arithmetic.widened(contents.values), contents.unwritten)
    height = math.prod(shape[axis] for axis in axes[: len(axes) // 2])
    matrix = _rearranged(wide, shape, axes).map(lambda x: x.reshape(height, -1)[:rows, :k])
    return Contents(matrix.values, matrix.unwritten_rows())


def _product(
    left: Contents, right: Contents, rows: int, n1: int, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray | None]:
    """As (n1, rows, 16). Beyond the factors' own rows it has zeros."""
    (m, _), (n, _) = left.values.shape, right.values.shape
    wide: Any = np.float64 if dtype == _INT32 else FLOAT32
    sums = np.zeros((rows, n1 * ROWS), dtype)
    sums[:m, :n] = left.values.astype(wide, copy=False) @ right.values.astype(wide, copy=False).T
    unwritten: np.ndarray | None = None
    if left.unwritten is not None or right.unwritten is not None:
        unwritten = np.zeros(sums.shape, bool)
        unwritten[:m] |= False if left.unwritten is None else left.unwritten[:, None]
        unwritten[:, :n] |= False if right.unwritten is None else right.unwritten
        unwritten = unwritten.reshape(rows, n1, ROWS).swapaxes(0, 1)
    return np.ascontiguousarray(sums.reshape(rows, n1, ROWS).swapaxes(0, 1)), unwritten

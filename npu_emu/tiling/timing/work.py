"""What a kernel of Huawei's library has to do, counted from its shapes with no fitted constant."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from npu_emu.layout import TensorDesc
from npu_emu.layout.blocking import TILE_ROWS, ceil_div
from npu_emu.ops import Elementwise, Op
from npu_emu.ops.core.operands import Signature
from npu_emu.target.chips import UB_BLOCK_BYTES
from npu_emu.target.numerics.dtypes import bit_width, is_float
from npu_emu.tiling.timing.pipes import Numbers
from npu_emu.tiling.timing.products import products_of
from npu_emu.tiling.timing.vector_work import is_softmax, vector_work

Member = tuple[Op, Signature]

FLAT, BROADCAST, ROWS, SOFTMAX, CUBE = range(5)
"""The builds of kernel. Each has its own code, and so its own entry in `constants.STARTS`."""


class Traffic(NamedTuple):
    """The bytes of weights and of other inputs that a kernel reads, and those that it writes."""

    weights: float
    read: float
    written: float


class Work(NamedTuple):
    """The work of one kernel or, with an array in each field, of many. Cycles are for all cores.

    Attributes:
        build: FLAT, BROADCAST, ROWS, SOFTMAX or CUBE.
        parts: what its cores share out: elements, rows, or the fractals of a product's result.
        warm: whether all its inputs are in L2, if they fit.
        steps: the cube's cycles.
        vector: the cycles of the vector instructions that can be counted.
        epilogue: those of single instructions on the cube's results, which never leave the core.
        mish_passes, transposing_passes, wide_passes: the cycles of one such instruction.
        row, reductions: the length of a row, and the sums or maxima of all rows.
        lone_rows: the rows that are not whole 32-byte blocks, or that one value is spread over.
        rescaled, widened, realigned: the elements that the vector cores handle for the cube.
    """

    build: Numbers
    parts: Numbers
    warm: Numbers
    weights: Numbers
    read: Numbers
    written: Numbers
    steps: Numbers = 0
    vector: Numbers = 0
    epilogue: Numbers = 0
    mish_passes: Numbers = 0
    transposing_passes: Numbers = 0
    wide_passes: Numbers = 0
    row: Numbers = 0
    reductions: Numbers = 0
    lone_rows: Numbers = 0
    rescaled: Numbers = 0
    widened: Numbers = 0
    realigned: Numbers = 0


def work_of(members: Sequence[Member], traffic: Traffic, warm: bool = False) -> Work:
    """Count the work of the kernel that computes `members`."""
    products = [member for member in members if member[0].unit == "cube"]
    counts = Counter[str]()
    for op, signature in members:
        is_product = op.unit == "cube"
        counts.update(
            _of_cube(op, signature) if is_product else _of_vector(op, signature, products)
        )
    if products:
        shapes = products_of(*products[0])
        fractals = (ceil_div(p.rows, TILE_ROWS) * ceil_div(p.columns, TILE_ROWS) for p in shapes)
        parts = sum(product.matrices * count for product, count in zip(shapes, fractals))
        return Work(CUBE, parts, warm, *traffic, **counts)
    op, signature = max(members, key=lambda member: vector_work(*member).row)
    work = vector_work(op, signature)
    if work.row:
        build, parts = SOFTMAX if is_softmax(op) else ROWS, _rows(signature.inputs[0])
    else:
        build, parts = BROADCAST if _broadcast(op, signature) else FLAT, work.elements
    return Work(build, parts, warm, *traffic, row=work.row, **counts)


def cube_steps(op: Op, signature: Signature) -> int:
    """Count the cube's cycles for all the products of an operator."""
    first = next(desc for desc in signature.inputs[op.main_input :] if desc)
    return sum(product.steps(first.dtype) for product in products_of(op, signature))


def multiplies_integers(op: Op, signature: Signature) -> bool:
    return op.unit == "cube" and any(d and not is_float(d.dtype) for d in signature.inputs[:2])


def true_bytes(desc: TensorDesc) -> float:
    """Without padding, most of which is that of an image, which the device holds in 4 channels."""
    return desc.size * bit_width(desc.dtype) / 8


def _of_cube(op: Op, signature: Signature) -> dict[str, float]:
    factors = [desc for desc in signature.inputs[:2] if desc]
    integers = [desc for desc in factors if not is_float(desc.dtype)]
    result, is_weight_only = signature.outputs[0], len(integers) < len(factors)
    is_rescaled = integers and not is_weight_only and is_float(result.dtype)
    return {
        "steps": cube_steps(op, signature),
        "rescaled": result.size if is_rescaled else 0,
        "widened": sum(desc.size for desc in integers if is_weight_only),
        "realigned": sum(d.size for d in factors if d.is_plain and _is_ragged(d)),
    }


def _of_vector(op: Op, signature: Signature, products: Sequence[Member]) -> dict[str, float]:
    work = vector_work(op, signature)
    one_pass = work.elements / work.lanes
    is_epilogue = products and work.counted == 1
    counts = {"epilogue" if is_epilogue else "vector": (work.counted + work.casts) * one_pass}
    counts |= dict.fromkeys(work.fitted, one_pass)
    if work.row and (x := signature.inputs[0]):
        counts["reductions"] = work.reductions * _rows(x)
        counts["lone_rows"] = _rows(x) if _is_ragged(x) else 0
    elif not products and (y := signature.outputs[0]).is_plain:
        is_spread = any(d.origin_shape[-1:] == (1,) for d in _broadcast(op, signature))
        is_lone = _broadcast(op, signature) and (is_spread or _is_ragged(y))
        counts["lone_rows"] = _rows(y) if is_lone else 0
    return counts


def _broadcast(op: Op, signature: Signature) -> list[TensorDesc]:
    """The inputs that an elementwise operator repeats. A scalar is part of the instruction."""
    size = signature.outputs[0].size if isinstance(op, Elementwise) else 0
    return [desc for desc in signature.inputs if desc and 1 < desc.size < size]


def _rows(desc: TensorDesc | None) -> int:
    return math.prod(desc.origin_shape[:-1]) if desc else 0


def _is_ragged(desc: TensorDesc) -> bool:
    """Whether it has rows that are no whole number of 32-byte blocks."""
    return (
        desc.rank > 1 and desc.origin_shape[-1] * bit_width(desc.dtype) % (8 * UB_BLOCK_BYTES) > 0
    )

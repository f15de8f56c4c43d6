"""The vector instructions that work lane by lane.

Each takes its destination and its sources, and then a count, or a mask, repeats and strides.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from npu_emu.aicore import arithmetic
from npu_emu.aicore.arithmetic import widened
from npu_emu.aicore.core import Contents, Core, current
from npu_emu.aicore.lanes import Lanes, lanes_of, offsets_of, require_dtypes, start
from npu_emu.aicore.patterns import BLOCK, Pattern, scattered
from npu_emu.aicore.tensors import KernelTensor, as_scalar
from npu_emu.errors import require_known
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32

Instruction = Callable[..., None]

FLOATS = FLOAT16, FLOAT32
NUMBERS = (*FLOATS, np.dtype("i2"), np.dtype("i4"))
_BITS = tuple(map(np.dtype, ("i2", "u2", "i4", "u4")))
ANY_WORD: tuple[np.dtype, ...] = (*FLOATS, BFLOAT16, *_BITS)

# Only these may read what an earlier repeat of the same instruction has written.
_ACCUMULATING = {"Add", "Sub", "Mul", "Max", "Min", "AddRelu", "SubRelu"}
# The cycles of a repeat, where that is not 1.
_CYCLES = {
    "Div": 4,
    "Exp": 2,
    "Ln": 2,
    "Sqrt": 2,
    "MulAddDst": 2,
    "Sigmoid": 8,
    "Tanh": 12,
    "Silu": 9,
}

_HOW = "a count, or a mask, repeats and strides"
_ROUNDED = "rint", "floor", "ceil", "round", "trunc"
_CASTS: dict[str, dict[str, tuple[str, ...]]] = {
    "float32": {
        "float16": (*_ROUNDED, "odd", "none"),
        **dict.fromkeys(("bfloat16", "int16", "int32", "int64", "float32"), _ROUNDED),
    },
    "float16": {
        "float32": ("none",),
        **dict.fromkeys(("int8", "uint8"), (*_ROUNDED, "none")),
        **dict.fromkeys(("int16", "int32"), _ROUNDED),
    },
    "bfloat16": {"float32": ("none",), "int32": _ROUNDED},
    "int8": {"float16": ("none",)},
    "uint8": {"float16": ("none",)},
    "int16": {"float16": (*_ROUNDED, "none"), "float32": ("none",)},
    "int32": {
        **dict.fromkeys(("float32", "float16"), (*_ROUNDED, "none")),
        **dict.fromkeys(("int16", "int64"), ("none",)),
    },
    "int64": {"int32": ("none",), "float32": _ROUNDED},
}


def apply(
    core: Core,
    name: str,
    function: Callable[..., np.ndarray],
    dst: KernelTensor,
    sources: Sequence[KernelTensor],
    how: Sequence[Any],
    reads_dst: bool = False,
) -> None:
    """`function` of the sources' values, and then of the destination's if it `reads_dst`."""
    operands = [dst, *sources]
    size = max(x.dtype.itemsize for x in operands)
    lanes, strides = lanes_of(core, name, how, size, len(operands))
    if not lanes.size:
        return
    start(core, name, lanes.repeats * _CYCLES.get(name, 1), *operands)
    if strides[0][0] == 0 and lanes.size > lanes.repeats * BLOCK // size:
        core.report("misuse", f"{name} has a destination block stride of 0, which is undefined")
    patterns = [lanes.pattern(x.dtype.itemsize, *each) for x, each in zip(operands, strides)]
    reads = list(zip(sources, patterns[1:])) + [(dst, patterns[0])] * reads_dst
    if not any(
        _is_chained(core, name, lanes, dst, patterns[0], *each, reads_dst) for each in reads
    ):
        _compute(core, function, dst, patterns[0], reads)
        return
    repeat, _ = lanes.active()
    offsets = [
        offsets_of(lanes, x.dtype.itemsize, block, _packed(lanes, x) if stride is None else stride)
        for x, (block, stride) in zip(operands, strides)
    ]
    for at in range(lanes.repeats):
        own = [each[repeat == at] for each in offsets]
        parts = [
            (x[int(each[0]) // x.dtype.itemsize], scattered(x.dtype.itemsize, each - each[0]))
            for x, each in zip(operands, own)
        ]
        _compute(core, function, *parts[0], parts[1:] + parts[:reads_dst], alignment=1)


def _packed(lanes: Lanes, x: KernelTensor) -> int:
    return lanes.width * x.dtype.itemsize // BLOCK


def _compute(
    core: Core,
    function: Callable[..., np.ndarray],
    dst: KernelTensor,
    target: Pattern,
    reads: Sequence[tuple[KernelTensor, Pattern]],
    alignment: int | None = None,
) -> None:
    given = [core.read(x, pattern, alignment) for x, pattern in reads]
    values = function(*(each.values for each in given)).astype(dst.dtype, copy=False)
    if not given:
        values = np.repeat(values, target.nbytes // values.itemsize)
    core.write(dst, target, Contents(values, any_unwritten(given)), alignment)


def any_unwritten(given: Sequence[Contents]) -> np.ndarray | None:
    masks = [each.unwritten != 0 for each in given if each.unwritten is not None]
    return reduce(np.logical_or, masks) if masks else None


def _is_chained(
    core: Core,
    name: str,
    lanes: Lanes,
    dst: KernelTensor,
    target: Pattern,
    src: KernelTensor,
    source: Pattern,
    reads_dst: bool,
) -> bool:
    """Whether a repeat reads what an earlier one writes, so that they must run in turn."""
    shift = src.address - dst.address
    if shift >= target.high or -shift >= source.high:
        return False
    if not shift and source is target and not target.overlaps_itself:
        return False
    chained, shifted = _overlaps(lanes, target, source, shift)
    may_accumulate = src is dst if reads_dst else name in _ACCUMULATING and source.overlaps_itself
    if shifted or (
        chained and not (may_accumulate or (name in _ACCUMULATING and target.overlaps_itself))
    ):
        fault = (
            "within a repeat, without being the same"
            if shifted
            else "so that a repeat reads an earlier one's result"
        )
        core.report("misuse", f"{name}'s source overlaps its destination, {fault}")
    return chained


@lru_cache(maxsize=1 << 10)
def _overlaps(lanes: Lanes, target: Pattern, source: Pattern, shift: int) -> tuple[bool, bool]:
    """Whether an element is read after an earlier repeat has written it, or another lane."""
    repeat, _ = lanes.active()
    sizes = [pattern.nbytes // lanes.size for pattern in (target, source)]
    written, read = (
        (pattern.starts[:, None] + np.arange(0, pattern.run, size)).ravel()
        for pattern, size in zip((target, source), sizes)
    )
    written, read = written // max(sizes), (read + shift) // max(sizes)
    places, first = np.unique(written, return_index=True)
    at = np.minimum(np.searchsorted(places, read), places.size - 1)
    meets, writer = places[at] == read, repeat[first[at]]
    is_other_lane = meets & (writer == repeat) & (written != read) & (sizes[0] == sizes[1])
    return bool((meets & (writer < repeat)).any()), bool(is_other_lane.any())


def _instruction(
    name: str, formula: str, function: Callable[..., Any], sources: int, dtypes: Sequence[np.dtype]
) -> Instruction:
    """`formula` documents it. If it names `scalar`, that follows the sources."""
    takes_scalar, reads_dst = "scalar" in formula, "dst" in formula

    def instruction(dst: KernelTensor, *operands: Any) -> None:
        if not (core := current()).has(name, on="vector"):
            return
        tensors, how = operands[:sources], operands[sources + takes_scalar :]
        # A product of fp16 may be added to float32.
        is_mixed = reads_dst and dst.dtype == FLOAT32
        require_dtypes(core, name, dtypes, *tensors, *[dst] * (not is_mixed))
        dtype = (*tensors, dst)[0].dtype
        scalar = [widened(as_scalar(operands[sources], dtype))] if takes_scalar else []

        def compute(*values: np.ndarray) -> np.ndarray:
            return function(*map(widened, values), *scalar)

        apply(core, name, compute, dst, tensors, how, reads_dst)

    names = [
        "dst",
        *["src"] * (sources == 1),
        *["src0", "src1"] * (sources == 2),
        *["scalar"] * takes_scalar,
    ]
    instruction.__name__ = instruction.__qualname__ = name
    instruction.__doc__ = f"dst = {formula}. It takes {', '.join(names)}, and then {_HOW}."
    return instruction


add = _instruction("Add", "src0 + src1", np.add, 2, NUMBERS)
sub = _instruction("Sub", "src0 - src1", np.subtract, 2, NUMBERS)
mul = _instruction("Mul", "src0 * src1", np.multiply, 2, NUMBERS)
div = _instruction("Div", "src0 / src1", np.divide, 2, FLOATS)
maximum = _instruction("Max", "max(src0, src1)", np.maximum, 2, NUMBERS)
minimum = _instruction("Min", "min(src0, src1)", np.minimum, 2, NUMBERS)
bitwise_and = _instruction("And", "src0 & src1", np.bitwise_and, 2, _BITS)
bitwise_or = _instruction("Or", "src0 | src1", np.bitwise_or, 2, _BITS)
add_relu = _instruction(
    "AddRelu", "max(src0 + src1, 0)", lambda a, b: np.maximum(a + b, 0), 2, NUMBERS
)
sub_relu = _instruction(
    "SubRelu", "max(src0 - src1, 0)", lambda a, b: np.maximum(a - b, 0), 2, NUMBERS
)
mul_add_dst = _instruction("MulAddDst", "src0 * src1 + dst", lambda a, b, y: a * b + y, 2, FLOATS)
fused_mul_add = _instruction(
    "FusedMulAdd", "src0 * dst + src1", lambda a, b, y: a * y + b, 2, FLOATS
)

exp = _instruction("Exp", "e^src", np.exp, 1, FLOATS)
ln = _instruction("Ln", "ln(src)", np.log, 1, FLOATS)
sqrt = _instruction("Sqrt", "sqrt(src)", np.sqrt, 1, FLOATS)
absolute = _instruction("Abs", "|src|", np.abs, 1, FLOATS)
relu = _instruction("Relu", "max(src, 0)", partial(np.maximum, 0), 1, NUMBERS)
bitwise_not = _instruction("Not", "~src", np.invert, 1, _BITS)
copy = _instruction("Copy", "src", np.asarray, 1, ANY_WORD)
# The library builds these of several instructions. Here each rounds once.
sigmoid = _instruction("Sigmoid", "1 / (1 + e^-src)", lambda x: 1 / (1 + np.exp(-x)), 1, FLOATS)
silu = _instruction("Silu", "src / (1 + e^-src)", lambda x: x / (1 + np.exp(-x)), 1, FLOATS)
tanh = _instruction("Tanh", "tanh(src)", np.tanh, 1, FLOATS)

adds = _instruction("Adds", "src + scalar", np.add, 1, NUMBERS)
muls = _instruction("Muls", "src * scalar", np.multiply, 1, NUMBERS)
maxs = _instruction("Maxs", "max(src, scalar)", np.maximum, 1, NUMBERS)
mins = _instruction("Mins", "min(src, scalar)", np.minimum, 1, NUMBERS)
axpy = _instruction("Axpy", "src * scalar + dst", lambda x, y, a: x * a + y, 1, FLOATS)
leaky_relu = _instruction(
    "LeakyRelu", "src, times scalar if negative", lambda x, a: np.where(x < 0, x * a, x), 1, FLOATS
)
shift_left = _instruction("ShiftLeft", "src << scalar", np.left_shift, 1, _BITS)
shift_right = _instruction("ShiftRight", "src >> scalar", np.right_shift, 1, _BITS)


def duplicate(dst: KernelTensor, scalar: Any, *how: Any) -> None:
    """dst = scalar, for a count, or for a mask, repeats, a block stride and a repeat stride."""
    if (core := current()).has("Duplicate", on="vector"):
        require_dtypes(core, "Duplicate", ANY_WORD, dst)
        how = (*how[:2], how[2:]) if len(how) > 1 else how
        apply(core, "Duplicate", partial(as_scalar, scalar, dst.dtype), dst, (), how)


def reciprocal(dst: KernelTensor, src: KernelTensor, *how: Any) -> None:
    """dst = the nine-bit estimate of 1 / src."""
    _estimate("Reciprocal", arithmetic.reciprocal, dst, src, how)


def rsqrt(dst: KernelTensor, src: KernelTensor, *how: Any) -> None:
    """dst = the nine-bit estimate of 1 / sqrt(src)."""
    _estimate("Rsqrt", arithmetic.rsqrt, dst, src, how)


def _estimate(
    name: str,
    function: Callable[..., Any],
    dst: KernelTensor,
    src: KernelTensor,
    how: Sequence[Any],
) -> None:
    if (core := current()).has(name, on="vector"):
        require_dtypes(core, name, FLOATS, dst, src)
        apply(core, name, partial(function, core), dst, [src], how)


def cast(dst: KernelTensor, src: KernelTensor, mode: str, *how: Any) -> None:
    """Convert, with a `mode` of `instructions.cast`. Lanes count by the wider dtype."""
    if not (core := current()).has("Cast", on="vector"):
        return
    mode = str(mode).lower().removeprefix("cast_")
    require_known("mode", [mode], (*_ROUNDED, "odd", "none"))
    modes = _CASTS.get(src.dtype.name, {}).get(dst.dtype.name, ())
    if mode not in modes:
        has = f"only the modes {', '.join(modes)}" if modes else "no instruction"
        core.report("misuse", f"Cast from {src.dtype} to {dst.dtype} has {has}")

    def convert(x: np.ndarray) -> np.ndarray:
        if (src.dtype.name, dst.dtype) == ("int32", FLOAT16):
            return x * core.registers.get("deq_scale", 1.0)
        return arithmetic.cast(core, x, dst.dtype, mode)

    apply(core, "Cast", convert, dst, [src], how)


def set_deq_scale(scale: float) -> None:
    """The factor of a `cast` from int32 to fp16."""
    current().registers["deq_scale"] = float(FLOAT16.type(scale))

"""The dtypes in which each chip's AI Core runs a device operator. Dtypes go by NumPy's names."""

from collections.abc import Mapping
from functools import cache

from npu_emu.target.atc.sources import SOURCE_9, SOURCE_2022
from npu_emu.target.atc.tables import read_table
from npu_emu.target.chips import Chip

TABLE_SOURCES = {"310P": SOURCE_2022, "310B": SOURCE_2022, "910B": SOURCE_9}
"""By column."""

AI_CPU_ONLY = frozenset(
    {"Compress", "Det", "Multinomial", "ReverseSequence", "Unique"}
    | {"ConcatFromSequence", "SplitToSequence", "SequenceAt", "SequenceConstruct"}
    | {"SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceLength"}
)
"""ONNX types that no chip's AI Core runs."""

AI_CPU_IF_UNLISTED = frozenset(
    {"GatherElements", "GridSampler2D", "IsInf", "IsNan", "NonZero", "ScatterElements"}
)
"""Device operators that no pass rewrites, so that a missing entry means the AI CPU."""

REWRITTEN = frozenset(
    {"AffineGrid", "CastLike", "CommonGRU", "CommonLSTM", "DeformableConv2D", "Einsum"}
    | {"GlobalAveragePool", "HardMax", "NonMaxSuppressionV6", "StridedSliceV2"}
)
"""Device operators that have no entry because a pass turns them into others."""

_FLOATS = {"f16": "float16", "f32": "float32", "f64": "float64", "bf16": "bfloat16"}
_INTEGERS = {
    f"{letter}{bits}": f"{word}{bits}"
    for letter, word in (("i", "int"), ("u", "uint"))
    for bits in (8, 16, 32, 64)
}
_NAMES = _FLOATS | _INTEGERS | {"bool": "bool"}

TABLE_DTYPES = frozenset(_NAMES.values())


@cache
def core_dtypes(chip: Chip) -> Mapping[str, frozenset[str] | None]:
    """The dtypes of the data input, by device operator; empty if the chip has no table.

    An empty set is an operator with no entry, and None one whose kernel decides in code.
    Operators that compute nothing, such as Reshape, are left out.
    """
    if (column := chip.architecture.dtype_table) is None:
        return {}
    return {row["device_op"]: _dtypes(row[column]) for row in read_table("core_dtypes.tsv")}


def _dtypes(cell: str) -> frozenset[str] | None:
    if cell == "?":
        return None
    return frozenset(_NAMES[word] for word in cell.split(",") if word != "-")

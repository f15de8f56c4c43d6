"""The time of one operator in a kernel of Huawei's library, whose tiling is not known."""

from functools import lru_cache

from npu_emu.compiler.graph.region import member_signatures
from npu_emu.layout import TensorDesc
from npu_emu.ops import Op
from npu_emu.ops.attention.base import Attention
from npu_emu.ops.core.operands import Signature
from npu_emu.ops.cube.conv_base import Convolution
from npu_emu.target.chips import UB_BLOCK_BYTES, Chip
from npu_emu.target.numerics.dtypes import bit_width, is_float
from npu_emu.tiling.timing.accuracy import Family
from npu_emu.tiling.timing.attention import attention_operations, time_of_attention
from npu_emu.tiling.timing.memory import streaming_cycles
from npu_emu.tiling.timing.products import products_of
from npu_emu.tiling.timing.result import Time, overlap
from npu_emu.tiling.timing.vector_work import FLOAT32_LANES, vector_work

_FLAT_LAUNCH, _LAUNCH = 3, 8
_ROW_CYCLES, _SHORTEST_ROW = 650, 2048
_EXPOSED = 0.7
_CUBE_EFFICIENCY = 0.82
_RAGGED_SLOWDOWN = 3
_WIDENED_WEIGHT_BYTES = 4


@lru_cache(maxsize=4096)
def library_time(op: Op, signature: Signature, chip: Chip, warm: bool = False) -> Time:
    """Time an operator. With `warm`, inputs that fit L2 are already there."""
    if isinstance(op, Attention):
        return time_of_attention(op, signature, chip)
    members = member_signatures(op, signature)
    read, written = bytes_moved(op, signature)
    memory = chip.microseconds(streaming_cycles(read, written, chip, warm))
    cube = sum(_cube_cycles(*member, chip) for member in members if member[0].unit == "cube")
    works = [vector_work(*member) for member in members if member[0].unit != "cube"]
    rows = sum(w.elements / max(w.row, _SHORTEST_ROW) for w in works if w.row)
    vector = (sum(work.cycles for work in works) + _ROW_CYCLES * rows) / chip.vector_units
    busy = {"MTE2": memory, "cube": chip.microseconds(cube), "vector": chip.microseconds(vector)}
    if not cube:
        launch = _LAUNCH if rows else _FLAT_LAUNCH
        total = launch + overlap(busy["vector"], memory, _EXPOSED)
        return Time(total, busy | {"launch": launch}, "vector")
    busy["MTE2"] += chip.microseconds(_widening_cycles(signature, chip))
    slowdown = _RAGGED_SLOWDOWN if _has_ragged_rows(signature) else 1
    busy = {unit: slowdown * time for unit, time in busy.items()}
    family: Family = "convolution" if isinstance(members[0][0], Convolution) else "cube"
    return Time(_LAUNCH + sum(busy.values()), busy | {"launch": _LAUNCH}, family)


def summing_time(parts: int, result: TensorDesc, chip: Chip) -> Time:
    """In the same launch, the vector cores add `parts` float32 partial results from L2."""
    memory = streaming_cycles(4 * parts * result.size, result.nbytes, chip, warm=True)
    vector = parts * result.size / FLOAT32_LANES / chip.vector_units
    busy = {"MTE2": chip.microseconds(memory), "vector": chip.microseconds(vector)}
    return Time(overlap(busy["vector"], busy["MTE2"], _EXPOSED), busy, None)


def bytes_moved(op: Op, signature: Signature) -> tuple[int, int]:
    """Count the bytes read and written. A move, such as a gather, reads no more than it writes."""
    read = sum(desc.nbytes for desc in signature.inputs if desc)
    written = sum(desc.nbytes for desc in signature.outputs)
    return min(read, written) if op.moves_data else read, written


def operations(op: Op, signature: Signature) -> float:
    """The cube's multiplications and additions, or else the vector unit's instructions."""
    if isinstance(op, Attention):
        return attention_operations(op, signature)
    if op.unit == "cube":
        return sum(product.operations for product in products_of(op, signature))
    work = vector_work(op, signature)
    return 0 if op.moves_data or op.converts else work.passes * work.elements


def cube_steps(op: Op, signature: Signature) -> int:
    """Count the cube's cycles for all the products of an operator."""
    first = next(desc for desc in signature.inputs[op.main_input :] if desc)
    return sum(product.steps(first.dtype) for product in products_of(op, signature))


def _cube_cycles(op: Op, signature: Signature, chip: Chip) -> float:
    return cube_steps(op, signature) / chip.ai_cores / _CUBE_EFFICIENCY


def _widening_cycles(signature: Signature, chip: Chip) -> float:
    """Integer weights for a float x are widened on the vector cores, and pass through L2."""
    x, weight = (*signature.inputs, None)[:2]
    if not (x and weight and is_float(x.dtype) and not is_float(weight.dtype)):
        return 0
    return _WIDENED_WEIGHT_BYTES * weight.size / (chip.ai_cores * chip.l2_rate)


def _has_ragged_rows(signature: Signature) -> bool:
    """Whether the rows of an ND factor are no whole number of 32-byte blocks."""
    factors = [desc for desc in signature.inputs[:2] if desc and desc.is_plain and desc.rank > 1]
    return any(d.origin_shape[-1] * bit_width(d.dtype) % (8 * UB_BLOCK_BYTES) for d in factors)

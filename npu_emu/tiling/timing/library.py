"""The time of a kernel of Huawei's library, whose tiling is not known."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from npu_emu.compiler.graph.region import member_signatures
from npu_emu.layout import TensorDesc
from npu_emu.ops import Op
from npu_emu.ops.attention.base import Attention
from npu_emu.ops.core.operands import Signature
from npu_emu.ops.cube.conv_base import Convolution
from npu_emu.ops.cube.matmul import MatrixProduct
from npu_emu.ops.transformer.products import ScaledProduct
from npu_emu.target.chips import Chip
from npu_emu.tiling.timing.accuracy import Family
from npu_emu.tiling.timing.attention import attention_operations, time_of_attention
from npu_emu.tiling.timing.constants import STARTS, Constants, constants_of
from npu_emu.tiling.timing.pipes import FLOAT32_LANES, Numbers, staggering_cycles
from npu_emu.tiling.timing.products import products_of
from npu_emu.tiling.timing.result import Time, overlap
from npu_emu.tiling.timing.vector_work import is_like_the_measured, vector_work
from npu_emu.tiling.timing.work import (
    BROADCAST,
    CUBE,
    Member,
    Traffic,
    Work,
    multiplies_integers,
    true_bytes,
    work_of,
)


def library_cycles(work: Work, chip: Chip, c: Constants) -> tuple[Numbers, dict[str, Numbers]]:
    """The cycles of a kernel, and those for which each unit of its last core works.

    The first cores already load while the last ones start, so traffic can hide that wait.
    """
    is_cube = work.build == CUBE
    start = np.take([getattr(c, name) for name in STARTS], work.build)
    parts = np.where(work.build <= BROADCAST, work.parts / c.elements_for_a_core, work.parts)
    cores = np.clip(parts, 1, np.where(is_cube, chip.ai_cores, chip.vector_units))
    staggering = staggering_cycles(start, cores, c)
    # With few results, the cubes share the sums.
    cube = c.cube_slowdown * work.steps / chip.ai_cores
    vector = _vector_cycles(work, c) / np.where(is_cube, chip.vector_units, cores)
    handling = c.rescaling * work.rescaled + c.widening * work.widened
    handling = (handling + c.realigning * work.realigned) / FLOAT32_LANES / chip.vector_units
    traffic = _traffic_cycles(work, np.where(is_cube, chip.ai_cores, cores), chip, c)
    exposed = np.where(is_cube, c.cube_exposed, c.vector_exposed)
    total = start + overlap(staggering + np.maximum(cube, vector) + handling, traffic, exposed)
    busy = {"MTE2": traffic, "cube": cube, "vector": vector + handling}
    return total, busy | {"launch": start + staggering}


def _vector_cycles(work: Work, c: Constants) -> Numbers:
    uncounted = c.mish_passes * work.mish_passes + c.transposing_passes * work.transposing_passes
    instructions = c.vector_slowdown * work.vector + uncounted + c.wide_passes * work.wide_passes
    waits = c.reduction * work.reductions * np.minimum(work.row / c.batched_row, 1)
    return instructions + work.epilogue + waits + c.lone_row * work.lone_rows


def _traffic_cycles(work: Work, cores: Numbers, chip: Chip, c: Constants) -> Numbers:
    """One pass over the operands. What L2 holds is not read from memory, nor written there."""
    total = work.weights + work.read + work.written
    kept = np.minimum(c.usable_l2 * chip.l2 / np.maximum(total, 1), 1)
    is_warm = work.warm * (total <= chip.l2)
    missed = (1 - is_warm) * (work.weights + work.read * (1 - c.in_l2 * kept))
    memory = (missed + work.written * (1 - kept)) / chip.memory_rate
    return np.maximum(memory, total / (np.minimum(cores, chip.ai_cores) * chip.l2_rate))


def time_of_work(work: Work, chip: Chip, family: Family | None) -> Time:
    total, busy = library_cycles(work, chip, constants_of(chip))
    return Time(
        chip.microseconds(total), {u: chip.microseconds(n) for u, n in busy.items()}, family
    )


@lru_cache(maxsize=4096)
def library_time(op: Op, signature: Signature, chip: Chip, warm: bool = False) -> Time:
    """Time an operator. With `warm`, inputs that fit L2 are already there."""
    if isinstance(op, Attention):
        return time_of_attention(op, signature, chip)
    members = member_signatures(op, signature)
    return time_of_work(work_of(members, traffic_of(op, signature), warm), chip, family_of(members))


def family_of(members: Sequence[Member]) -> Family | None:
    """The measurements that such a kernel was held against."""
    op, signature = members[0]
    if isinstance(op, ScaledProduct):
        return "cube"
    if multiplies_integers(op, signature):
        return None
    if op.unit == "cube":
        is_product = isinstance(op, MatrixProduct)
        return "convolution" if isinstance(op, Convolution) else "cube" if is_product else None
    return "vector" if all(is_like_the_measured(member) for member, _ in members) else None


def summing_time(parts: int, result: TensorDesc, chip: Chip, c: Constants) -> Time:
    """In the same launch, the vector cores add `parts` float32 partial results from L2."""
    work = Work(CUBE, 0, True, 0, 4 * parts * result.size, result.nbytes)
    memory = _traffic_cycles(work, chip.ai_cores, chip, c)
    vector = parts * result.size / FLOAT32_LANES / chip.vector_units
    busy = {"MTE2": chip.microseconds(memory), "vector": chip.microseconds(vector)}
    return Time(float(overlap(busy["vector"], busy["MTE2"], c.vector_exposed)), busy, None)


def traffic_of(op: Op, signature: Signature) -> Traffic:
    """A product's other inputs count as weights. A move reads no more than it writes."""
    sizes = [true_bytes(desc) if desc else 0 for desc in signature.inputs]
    written = sum(map(true_bytes, signature.outputs))
    read = sizes[op.main_input] if op.unit == "cube" else sum(sizes)
    return Traffic(sum(sizes) - read, min(read, written) if op.moves_data else read, written)


def operations(op: Op, signature: Signature) -> float:
    """The cube's multiplications and additions, or else the vector unit's instructions."""
    if isinstance(op, Attention):
        return attention_operations(op, signature)
    if op.unit == "cube":
        return sum(product.operations for product in products_of(op, signature))
    work = vector_work(op, signature)
    return 0 if op.moves_data or op.converts else work.passes * work.elements

"""The time of one kernel of a model: a node of its lowered graph."""

from npu_emu.compiler.graph import Node
from npu_emu.compiler.graph.region import member_signatures
from npu_emu.layout import Format, TensorDesc
from npu_emu.ops import Op, Reshape, TransData
from npu_emu.ops.attention.base import Attention
from npu_emu.ops.core.operands import Signature
from npu_emu.target.chips import Chip
from npu_emu.target.numerics.dtypes import bit_width
from npu_emu.tiling.timing.attention import time_of_attention
from npu_emu.tiling.timing.library import cube_steps
from npu_emu.tiling.timing.result import NO_TIME, Time, overlap
from npu_emu.tiling.timing.vector_work import vector_work

_LAUNCH_MICROSECONDS = 6.0
_CUBE_EFFICIENCY = 0.8
_EXPOSED = 0.2
_VECTOR_LANES = 128
_CYCLES_OF_A_MOVE, _CYCLES_OF_A_PASS = 3, 4.3


def members_of(kernel: Node) -> list[tuple[Op, Signature]]:
    if not isinstance(kernel.op, Op):
        return []
    return member_signatures(kernel.op, Signature(kernel.inputs, kernel.outputs))


def traffic_of(kernel: Node) -> tuple[float, float]:
    """The bytes of its weights, and those of the activations that it reads and writes."""
    reads = dict.fromkeys(kernel.reads)
    weights = sum(_bytes(value.desc) for value in reads if value.is_weight)
    read = sum(_bytes(value.desc) for value in reads if not value.is_weight)
    written = sum(map(_bytes, kernel.outputs))
    if _moves(kernel):
        weights, read = min(weights, written), min(read, written)
    return weights, read + written


def kernel_time(kernel: Node, chip: Chip) -> Time:
    members = members_of(kernel)
    # A cube that is a core of its own reads ND matrices, whose conversion is then free.
    if all(_is_free(*member, not chip.architecture.has_shared_core) for member in members):
        return NO_TIME
    if isinstance(members[0][0], Attention):
        return time_of_attention(members[0][0], members[0][1], chip)
    steps = sum(cube_steps(*member) for member in members if member[0].unit == "cube")
    cube = steps / chip.ai_cores / _CUBE_EFFICIENCY
    vector = _vector_cycles(kernel, uses_cube=bool(steps)) / chip.vector_units
    weights, activations = traffic_of(kernel)
    moved = max(
        (weights + max(0, activations - chip.l2)) / chip.memory_rate,
        activations / (chip.ai_cores * chip.l2_rate),
    )
    cycles = {"MTE2": moved, "cube": cube, "vector": vector}
    busy = {unit: chip.microseconds(each) for unit, each in cycles.items()}
    total = _LAUNCH_MICROSECONDS + chip.microseconds(overlap(max(cube, vector), moved, _EXPOSED))
    return Time(total, busy | {"launch": _LAUNCH_MICROSECONDS}, "model")


def _vector_cycles(kernel: Node, *, uses_cube: bool) -> float:
    """After the cube, a plain step costs one cycle for each 128 results, or two with a residual."""
    works = [vector_work(*member) for member in members_of(kernel) if member[0].unit != "cube"]
    if _moves(kernel):
        return _CYCLES_OF_A_MOVE * works[0].elements / _VECTOR_LANES
    cycles = sum(_CYCLES_OF_A_PASS * w.passes * w.elements for w in works if w.passes > 1)
    if uses_cube:
        has_residual = bool(works) and len({v for v in kernel.reads if not v.is_weight}) > 1
        cycles += (1 + has_residual) * kernel.outputs[0].size
    elif works[0].passes == 1:
        cycles += _CYCLES_OF_A_MOVE * works[0].elements
    return cycles / _VECTOR_LANES


def _moves(node: Node) -> bool:
    return isinstance(node.op, Op) and (node.op.moves_data or node.op.converts)


def _is_free(op: Op, signature: Signature, reads_nd: bool) -> bool:
    if isinstance(op, TransData) and reads_nd:
        descs = (*signature.inputs, *signature.outputs)
        return all(desc and (desc.is_plain or desc.format is Format.FRACTAL_NZ) for desc in descs)
    return isinstance(op, Reshape)


def _bytes(desc: TensorDesc) -> float:
    """Without padding, most of which is that of an image, which the device holds in 4 channels."""
    return desc.size * bit_width(desc.dtype) / 8

"""The time of one kernel of a model: a node of its lowered graph."""

from npu_emu.compiler.graph import Node
from npu_emu.compiler.graph.region import member_signatures
from npu_emu.layout import Format
from npu_emu.ops import Op, Reshape, TransData
from npu_emu.ops.attention.base import Attention
from npu_emu.ops.core.operands import Signature
from npu_emu.target.chips import Chip
from npu_emu.tiling.timing.attention import time_of_attention
from npu_emu.tiling.timing.library import family_of, time_of_work
from npu_emu.tiling.timing.result import NO_TIME, Time
from npu_emu.tiling.timing.work import Member, Traffic, Work, true_bytes, work_of


def members_of(kernel: Node) -> list[Member]:
    if not isinstance(kernel.op, Op):
        return []
    return member_signatures(kernel.op, Signature(kernel.inputs, kernel.outputs))


def kernel_traffic(kernel: Node) -> Traffic:
    """A move, such as a gather, reads no more than it writes."""
    reads = dict.fromkeys(kernel.reads)
    weights = sum(true_bytes(value.desc) for value in reads if value.is_weight)
    read = sum(true_bytes(value.desc) for value in reads if not value.is_weight)
    written = sum(map(true_bytes, kernel.outputs))
    if isinstance(kernel.op, Op) and kernel.op.moves_data:
        weights, read = min(weights, written), min(read, written)
    return Traffic(weights, read, written)


def kernel_work(kernel: Node, chip: Chip) -> Work | None:
    """None if the device launches nothing for it."""
    members = members_of(kernel)
    # A cube that is a core of its own reads ND matrices, whose conversion is then free.
    if all(_is_free(*member, not chip.architecture.has_shared_core) for member in members):
        return None
    return work_of(members, kernel_traffic(kernel))


def kernel_time(kernel: Node, chip: Chip) -> Time:
    members = members_of(kernel)
    if isinstance(members[0][0], Attention):
        return time_of_attention(members[0][0], members[0][1], chip)
    work = kernel_work(kernel, chip)
    return NO_TIME if work is None else time_of_work(work, chip, family_of(members))


def _is_free(op: Op, signature: Signature, reads_nd: bool) -> bool:
    if isinstance(op, TransData) and reads_nd:
        descs = (*signature.inputs, *signature.outputs)
        return all(desc and (desc.is_plain or desc.format is Format.FRACTAL_NZ) for desc in descs)
    return isinstance(op, Reshape)

"""Chooses the layout of every operand."""

from collections.abc import Sequence

from npu_emu.compiler.graph import Graph, Node, Value
from npu_emu.compiler.passes.propagation import propagate
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Signature


def assign_formats(graph: Graph) -> Graph:
    """Offer each operator the layouts that its inputs arrive in, and record those that it takes.

    Dtypes stay the model's own.
    """

    def signature(op: Op, node: Node, arriving: Sequence[Value | None]) -> Signature:
        offered = (
            given.desc.with_dtype(read.dtype) if given and read else None
            for given, read in zip(arriving, node.sources)
        )
        return op.infer(*offered)

    return propagate(graph, signature)

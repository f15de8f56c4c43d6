"""Chooses the dtype of every operand, by the chip, the precision mode and the option files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from npu_emu.compiler.graph import Graph, Node, Value
from npu_emu.compiler.passes.custom_dtypes import custom_signature
from npu_emu.compiler.passes.propagation import propagate
from npu_emu.compiler.passes.target import Target
from npu_emu.errors import NoKernel, blame, require
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Signature
from npu_emu.target.numerics.dtypes import is_float


def assign_dtypes(graph: Graph, target: Target) -> Graph:
    """Narrow or widen what each operator reads and writes. Layouts stay."""

    def signature(op: Op, node: Node, arriving: Sequence[Value | None]) -> Signature:
        rule = target.custom_dtypes_of(node)
        if op.converts:
            place = rule and rule.place
            require(not rule, f"{place} cannot apply to {node.name!r}, which is a conversion")
            descs = tuple(value.desc if value else None for value in arriving)
            return op.signature(descs, target.numerics_of(node))
        numerics = target.numerics_of(node)
        floats = (v.dtype for v in arriving if v and not v.is_weight and is_float(v.dtype))
        usual = partial(
            op.signature, node.inputs, numerics, previous=next(floats, None), alias=node.onnx_type
        )

        def by_mode() -> Signature:
            try:
                return usual(keep=target.keeps(node))
            except NoKernel:
                # A node that was fused into this one cannot insist on its dtype.
                own = replace(node, origins=node.origins[:1], origin_types=node.origin_types[:1])
                return usual(keep=target.keeps(own))

        if rule is None or numerics.is_reference:
            return by_mode()
        with blame(rule.place):
            return custom_signature(op, node.inputs, rule, numerics, by_mode)

    return propagate(graph, signature)

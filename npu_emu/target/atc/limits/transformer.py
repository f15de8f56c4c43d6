"""The limits of the custom nodes of transformer layers."""

import math

from onnx import AttributeProto

from npu_emu.target.atc.limits.limit import Limit, any_of, needs
from npu_emu.target.atc.node import NodeFacts


def _is_other_geglu(node: NodeFacts) -> bool | None:
    dim, rank = node.integer("dim", -1), node.input(0).rank
    is_other_axis = dim != -1 and (None if rank is None and dim >= 0 else dim + 1 != rank)
    is_other_form = node.integer("approximate", 1) != 1 or node.integer("activate_left") != 0
    return any_of(is_other_axis, is_other_form)


LIMITS = (
    Limit(
        "NPURmsNorm NPUAddRmsNorm",
        "dropped",
        "the parser ignores epsilon, and takes 1e-6",
        lambda node: not math.isclose(node.number("epsilon", 1e-6), 1e-6, rel_tol=1e-6),
        "write the norm with standard nodes, if its epsilon matters",
        "epsilon",
    ),
    Limit(
        "NPURmsNorm",
        "refused",
        "the parser makes an RmsNorm, which has two inputs",
        lambda node: node.has_input(2),
        "rename it to NPUAddRmsNorm, which torch_npu writes under this name",
    ),
    Limit(
        "NPUGeglu",
        "dropped",
        "the parser ignores all attributes, and gates by the tanh GELU of the last axis's end",
        _is_other_geglu,
        "write it with Split, Mul and a GELU of standard nodes",
        "dim approximate activate_left",
    ),
    Limit(
        "NPURotaryMul",
        "dropped",
        "the parser makes a RotaryMul, which pairs the halves of the last axis",
        # How the parser treats another mode has not been read.
        lambda node: False if node.text("rotary_mode", "half") == "half" else None,
        "reorder the last axis for the mode half, or write it with standard nodes",
        "rotary_mode",
    ),
    Limit(
        "NPUDynamicQuant",
        "dropped",
        "the parser ignores dst_type, and gives int8",
        lambda node: node.integer("dst_type", 2) != 2,
        "let the nodes after it take int8",
        "dst_type",
    ),
    needs("NPUMoeGatingTopKSoftmax", "k", AttributeProto.INT),
)

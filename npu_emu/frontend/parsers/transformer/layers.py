"""The nodes of norms, activations, rotary embedding, the masked softmax and expert routing."""

from typing import Any, Literal

from npu_emu import ops
from npu_emu.compiler.graph import Value
from npu_emu.errors import warn
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.parsers.transformer.conventions import npu_parser, present
from npu_emu.frontend.registry import parser
from npu_emu.ops.transformer.rotary import INTERLEAVE


@npu_parser("NPURmsNorm")
def rms_norm(
    node: Emitter, x: Value, gamma: Value, third: Value | None = None, *, epsilon: float = 1e-6
) -> Any:
    if third is not None:
        warn(f"{node.context.node} has three inputs; ATC needs it under the name NPUAddRmsNorm")
        return add_rms_norm(node, x, gamma, third, epsilon=epsilon)
    return node.emit(ops.RmsNorm(node.context.attribute("epsilon", epsilon, 1e-6)), x, gamma)


@npu_parser("NPUAddRmsNorm")
def add_rms_norm(
    node: Emitter, x1: Value, x2: Value, gamma: Value, *, epsilon: float = 1e-6
) -> Any:
    op = ops.AddRmsNorm(node.context.attribute("epsilon", epsilon, 1e-6))
    return node.emit(op, x1, x2, gamma)


@npu_parser("NPUFastGelu")
def fast_gelu() -> ops.Op:
    return ops.FastGelu()


@npu_parser("NPUGeglu")
@parser("NPUGeGlu", domain="npu", opsets=())  # torch_npu's spelling, which ATC does not know.
def geglu(
    node: Emitter, x: Value, *, dim: int = -1, approximate: int = 1, activate_left: bool = False
) -> Any:
    op = ops.GeGluV2(
        dim=node.context.attribute("dim", -1 if dim == x.rank - 1 else dim, -1),
        approximate=node.context.attribute("approximate", approximate, 1),
        activate_left=node.context.attribute("activate_left", activate_left, False),
    )
    return node.emit(op, x)


@npu_parser("NPURotaryMul")
def rotary_mul(node: Emitter, *, rotary_mode: Literal["half", "interleave"] = "half") -> ops.Op:
    if node.context.attribute("rotary_mode", rotary_mode, "half") == "half":
        return ops.RotaryMul()
    return ops.RotaryPositionEmbedding(INTERLEAVE)


@npu_parser("NPUScaledMaskedSoftmax")
def scaled_masked_softmax(
    node: Emitter,
    x: Value,
    mask: Value | None = None,
    *,
    scale: float = 1.0,
    fixed_triu_mask: bool = False,
) -> Value:
    return node.emit(ops.ScaledMaskedSoftmax(scale, fixed_triu_mask), x, *present(mask))


@npu_parser("NPUMoeGatingTopKSoftmax")
def moe_gating(node: Emitter, x: Value, finished: Value | None = None, *, k: int) -> Any:
    return node.emit(ops.MoeGatingTopKSoftmax(k), x, *present(finished))

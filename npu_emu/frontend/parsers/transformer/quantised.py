"""The nodes of dynamic quantisation and of quantised matrix products."""

from typing import Any

from npu_emu import ops
from npu_emu.compiler.graph import Value
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.parsers.transformer.conventions import npu_parser, present
from npu_emu.frontend.registry import parser


@npu_parser("NPUDynamicQuant")
def dynamic_quant(node: Emitter, x: Value, *optional: Value | None, dst_type: int = 2) -> Any:
    op = ops.DynamicQuant(node.context.attribute("dst_type", dst_type, 2))
    return node.emit(op, x, *present(*optional))


@parser("QuantBatchMatMul", opsets=range(8, 17))
def quant_batch_matmul(
    node: Emitter,
    x1: Value,
    x2: Value,
    scale: Value,
    *optional: Value | None,
    dtype: int = 1,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
) -> Value:
    op = ops.QuantBatchMatmulV3(dtype, transpose_x1, transpose_x2)
    return node.emit(op, x1, x2, scale, *present(*optional))


@parser("NPUWeightQuantBatchMatmulV2", opsets=range(11, 20))
@parser("WeightQuantBatchMatmulV2", domain="npu", opsets=[1])
def weight_quant_batch_matmul(
    node: Emitter,
    x: Value,
    weight: Value,
    antiquant_scale: Value,
    *optional: Value | None,
    antiquant_group_size: int = 0,
    dtype: int = -1,
) -> Value:
    op = ops.WeightQuantBatchMatmulV2(antiquant_group_size=antiquant_group_size, dtype=dtype)
    return node.emit(op, x, weight, antiquant_scale, *present(*optional))

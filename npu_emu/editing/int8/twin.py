"""An int8 layer in standard nodes, which onnxruntime runs."""

from typing import Any

import numpy as np
import onnx_ir as ir

from npu_emu.editing.drafting.draft import Draft, discard
from npu_emu.editing.int8.layers import WEIGHTED, Layer, is_a, new_node, take_over, to_int8
from npu_emu.errors import require
from npu_emu.target.numerics.dtypes import FLOAT32

_FIRST_QDQ, _FIRST_BY_AXIS = 10, 13


def require_twin(draft: Draft, layer: Layer) -> None:
    require(
        draft.opset >= _FIRST_QDQ and layer.dtype == FLOAT32,
        f"a QDQ twin needs a float32 model at opset {_FIRST_QDQ} or later; `adapt` raises opsets",
    )


def write_qdq_layer(
    draft: Draft, layer: Layer, scale_d: float, offset_d: int, scale_w: np.ndarray
) -> None:
    """Where the opset has no scales by channel, the weights are floats on their int8 grid."""
    node, built = layer.node, list[ir.Node]()

    def added(suffix: str, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        built.append(new_node(draft, f"{layer.name}.{suffix}", op_type, inputs, **attributes))
        return built[-1].outputs[0]

    grid = np.array(scale_d, FLOAT32), np.array(offset_d, np.int8)
    steps = added("quant", "QuantizeLinear", node.inputs[0], *grid)
    inputs: list[Any] = [added("dequant", "DequantizeLinear", steps, *grid)]
    if is_a(node, *WEIGHTED):
        scales = layer.per_weight(scale_w) if scale_w.size > 1 else scale_w.reshape(())
        weights, axes = to_int8(layer.weights, scales), np.flatnonzero(np.array(scales.shape) > 1)
        if axes.size > (draft.opset >= _FIRST_BY_AXIS):
            inputs.append(weights * scales)
        else:
            grid = scales.squeeze(), np.zeros_like(scales, np.int8).squeeze()
            axis = {"axis": int(axes[0])} if axes.size else {}
            inputs.append(added("weights", "DequantizeLinear", weights, *grid, **axis))
    step = np.float32(scale_d) * scale_w
    bias = [] if layer.bias is None else [np.rint(layer.bias / step) * step]
    is_added_apart = is_a(node, "MatMul")
    result = added("sums", node.op_type, *inputs, *bias * (not is_added_apart), **node.attributes)
    built[-1].name = node.name
    if bias and is_added_apart:
        result = added("biased", "Add", result, *bias)
    draft.graph.insert_after(node, built)
    take_over(layer.nodes[-1].outputs[0], result)
    for old in layer.nodes:
        discard(old)

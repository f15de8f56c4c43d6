"""The peer that does our work: onnxruntime, on a file that rounds to fp16 as the chip does."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# The results of these are fp16 values already, if their operands are.
_EXACT = """
    Cast Clip Concat Constant ConstantOfShape Dropout Expand Flatten Gather Identity MaxPool Pad
    Relu Reshape Slice Split Squeeze Transpose Unsqueeze Where
"""


def with_roundings(model: onnx.ModelProto) -> onnx.ModelProto:
    """Weights rounded to fp16, and a Cast to fp16 and back after each arithmetic node."""
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and tensor.dims:
            rounded = numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.value_info, *graph.output)}
    nodes = []
    for node in graph.node:
        nodes.append(node)
        name = node.output[0]
        if node.op_type not in _EXACT.split() and types.get(name) == TensorProto.FLOAT:
            node.output[0], half = f"{name}/wide", f"{name}/half"
            nodes.append(helper.make_node("Cast", node.output[:1], [half], to=TensorProto.FLOAT16))
            nodes.append(helper.make_node("Cast", [half], [name], to=TensorProto.FLOAT))
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model

"""Computes one node on constants, by the emulator."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npu_emu.frontend.onnx_io.shape_arithmetic import Arrays
from npu_emu.runtime import load


def by_emulator(node: onnx.NodeProto, opset: int, arrays: Arrays) -> list[np.ndarray]:
    """The node's outputs at "reference". Its inputs must have names of their own."""
    stored = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(x))
        for name, x in zip(node.input, arrays)
        if x is not None
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([*stored, node], node.op_type, [], outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return list(load(model, precision="reference")({}).values())

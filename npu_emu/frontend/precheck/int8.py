"""Shape inference for a deploy model, whose nodes and integer layers ONNX does not know."""

import onnx
from onnx import TensorProto, helper

from npu_emu.frontend.precheck.shape_inference import ShapeFault, infer_shapes
from npu_emu.frontend.precheck.skeleton import graphs

_TO_BYTES, _TO_FLOATS = ("AscendQuant", "AscendRequant"), ("AscendAntiQuant", "AscendDequant")


def infer_through_int8(model: onnx.ModelProto) -> tuple[onnx.ModelProto, ShapeFault | None]:
    """`infer_shapes`, for which a Cast stands in for each of AMCT's nodes. `model` is changed."""
    sums, originals = _sums(model), {}
    for at, node in enumerate(_nodes(model)):
        if not node.domain and node.op_type in (*_TO_BYTES, *_TO_FLOATS):
            originals[at] = onnx.NodeProto.FromString(node.SerializeToString())
            is_half = any(held.name == "dtype" and held.i == 1 for held in node.attribute)
            floats = TensorProto.FLOAT16 if is_half else TensorProto.FLOAT
            to = TensorProto.INT8 if node.op_type in _TO_BYTES else floats
            node.CopyFrom(helper.make_node("Cast", node.input[:1], node.output, node.name, to=to))
    # ONNX gives a layer's result the dtype of its data, and would object to a declared int32.
    _retype(model, sums, TensorProto.UNDEFINED)
    inferred, fault = infer_shapes(model)
    _retype(inferred, sums, TensorProto.INT32)
    for at, node in enumerate(_nodes(inferred)):
        if at in originals:
            node.CopyFrom(originals[at])
    return inferred, fault


def _nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for graph in graphs(model.graph) for node in graph.node]


def _sums(model: onnx.ModelProto) -> set[str]:
    """The computed tensors that reach AscendDequant or AscendRequant, if only through an Add."""
    read: set[str] = set()
    computed: set[str] = set()
    for node in reversed(_nodes(model)):
        computed.update(node.output)
        if node.op_type in ("AscendDequant", "AscendRequant"):
            read.update(node.input[:1])
        elif node.op_type == "Add" and read.intersection(node.output):
            read.update(node.input)
    return read & computed


def _retype(model: onnx.ModelProto, names: set[str], dtype: int) -> None:
    for graph in graphs(model.graph):
        for value in (*graph.value_info, *graph.output):
            if value.name in names:
                value.type.tensor_type.elem_type = dtype

"""Raises an opset that is older than ATC's manual promises."""

from copy import deepcopy

import onnx
from onnx import helper, numpy_helper, version_converter

from npu_emu.frontend.expansions import find_expansion
from npu_emu.frontend.onnx_io.normalise import normal_domain
from npu_emu.frontend.onnx_io.scopes import scopes
from npu_emu.target.atc.parsers import PROMISED_OPSETS

_FAULTS = (version_converter.ConvertError, onnx.shape_inference.InferenceError, RuntimeError)
_FIRST_SCAN_WITHOUT_BATCH = 9
_FIRST_TO_SHRINK = 10
# It was experimental before opset 10, and means the same since.
_PROMOTED = "ThresholdedRelu"
_DISGUISE = "npu_emu.expanded"


def standard_opset(proto: onnx.ModelProto) -> int:
    return max((e.version for e in proto.opset_import if not normal_domain(e.domain)), default=0)


def raise_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy at the first promised opset; `proto` itself if it is there, or cannot get there."""
    opset = standard_opset(proto)
    if not 0 < opset < PROMISED_OPSETS[0] or proto.functions:
        return proto
    if opset < _FIRST_SCAN_WITHOUT_BATCH and any(n.op_type == "Scan" for n in proto.graph.node):
        return proto  # The converter would take the batch axis from the model's inputs.
    try:
        raised = version_converter.convert_version(_disguised(proto, opset), PROMISED_OPSETS[0])
    except _FAULTS:
        return proto
    if raised.opset_import[-1].domain == _DISGUISE:
        raised.opset_import.pop()
    for node in (node for scope in scopes(raised) for node in scope.node):
        if node.domain == _DISGUISE:
            node.domain = ""
        if node.op_type == "Resize":
            rounding = "floor" if opset < _FIRST_TO_SHRINK else _rounding(raised, node.input[2])
            if rounding is None:
                return proto
            _set(node, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)
    return raised


def _disguised(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """The converter refuses a node that it does not know, unless that is in another domain."""

    def strangers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
        nodes = (n for scope in scopes(model) for n in scope.node if not normal_domain(n.domain))
        return [n for n in nodes if n.op_type == _PROMOTED or find_expansion("", n.op_type, opset)]

    if not strangers(proto):
        return proto
    copy = deepcopy(proto)
    for node in strangers(copy):
        node.domain = _DISGUISE
    copy.opset_import.append(helper.make_opsetid(_DISGUISE, 1))
    return copy


def _rounding(proto: onnx.ModelProto, scales: str) -> str | None:
    """An old Resize rounds down on an axis that it enlarges, and up on one that it shrinks."""
    stored = [tensor for tensor in proto.graph.initializer if tensor.name == scales]
    makers = (n for n in proto.graph.node if n.op_type == "Constant" and scales in n.output)
    stored += [held.t for node in makers for held in node.attribute if held.name == "value"]
    if not stored or stored[0].data_location == onnx.TensorProto.EXTERNAL:
        return None
    factors = numpy_helper.to_array(stored[0])
    return "floor" if (factors >= 1).all() else "ceil" if (factors <= 1).all() else None


def _set(node: onnx.NodeProto, **settings: str) -> None:
    """ONNX's converter leaves the new defaults in place, which are not the old behaviour."""
    kept = [held for held in node.attribute if held.name not in settings]
    node.ClearField("attribute")
    node.attribute.extend([*kept, *(helper.make_attribute(*each) for each in settings.items())])

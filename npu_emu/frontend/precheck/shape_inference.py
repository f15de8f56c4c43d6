"""ONNX's shape inference, made to give what it can for a model with faults."""

import re
from dataclasses import dataclass

import onnx
from onnx import shape_inference

_ERRORS = (
    shape_inference.InferenceError,
    onnx.checker.ValidationError,
    RuntimeError,
    ValueError,
    IndexError,
)
_FIRST_FAULT = re.compile(r"node name: (.*?)\): \[\w+\] (?!Inference error)([^\n]*)")
# Neither is a fault of the shapes: the data was left behind, or the lookup of parsers reports it.
_EXCUSES = ("external", "No opset import")


@dataclass(frozen=True)
class ShapeFault:
    """The first node at which inference fails; empty if that is not known."""

    node: str
    reason: str


def infer_shapes(model: onnx.ModelProto) -> tuple[onnx.ModelProto, ShapeFault | None]:
    try:
        return shape_inference.infer_shapes(model, strict_mode=True, data_prop=True), None
    except _ERRORS as error:
        fault = _as_fault(str(error))
    # Propagating values finds more shapes, but may fail even where faults are tolerated.
    for propagates_values in (True, False):
        try:
            return shape_inference.infer_shapes(model, data_prop=propagates_values), fault
        except _ERRORS:
            continue
    return model, fault


def _as_fault(message: str) -> ShapeFault | None:
    first_line = message.strip().partition("\n")[0]
    found = _FIRST_FAULT.search(first_line)
    node, reason = found.groups() if found else ("", first_line)
    if any(excuse in reason for excuse in _EXCUSES):
        return None
    return ShapeFault(node.rpartition("node name: ")[2], reason[:200].rstrip(". "))

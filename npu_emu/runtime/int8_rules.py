"""The options with which ATC refuses a quantised model (CANN 9's guide)."""

from collections.abc import Iterator

from npu_emu.frontend.source import OnnxGraph
from npu_emu.target.atc.shapes import InputShapes
from npu_emu.target.numerics import Numerics, Precision

_REFUSED_MODES = (Precision.FORCE_FP32, Precision.MUST_KEEP_ORIGIN_DTYPE)


def is_deploy_model(graph: OnnxGraph) -> bool:
    return any(node.op_type == "AscendQuant" for inner in graph.walk() for node in inner.nodes)


def int8_refusals(numerics: Numerics, graph: OnnxGraph, shapes: InputShapes) -> Iterator[str]:
    if numerics.is_reference or not is_deploy_model(graph):
        return
    if numerics.precision in _REFUSED_MODES:
        yield f"ATC does not convert a quantised model under {numerics.precision}; use force_fp16"
    if any(map(shapes.has_range, shapes.shapes)):
        yield "ATC does not convert a quantised model with a range of shapes; bind every dimension"

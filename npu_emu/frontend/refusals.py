"""What ATC refuses although the emulator can run it."""

from collections.abc import Iterable, Iterator

from npu_emu.frontend.source import OnnxGraph
from npu_emu.target.atc.parsers import device_op_of
from npu_emu.target.atc.shapes import InputShapes
from npu_emu.target.numerics import Numerics, Precision

_NOT_FOR_INT8 = (Precision.FORCE_FP32, Precision.MUST_KEEP_ORIGIN_DTYPE)
_SIZED_BY_DATA = ("NonZero", "Unique", "Compress")


def is_deploy_model(graph: OnnxGraph) -> bool:
    return "AscendQuant" in graph.op_types


def refused_flags(
    numerics: Numerics, shapes: InputShapes, op_types: Iterable[str]
) -> Iterator[str]:
    """For a model that has nodes of these types (CANN 9's guide)."""
    op_types = set(op_types)
    yield from shapes.breaches
    if shapes.gears and (found := op_types.intersection(_SIZED_BY_DATA)):
        yield f"each gear is a static model, so it cannot hold a {min(found)}; give a range"
    if numerics.is_reference or "AscendQuant" not in op_types:
        return
    if numerics.precision in _NOT_FOR_INT8:
        yield f"it does not convert a quantised model under {numerics.precision}; use force_fp16"
    if any(map(shapes.has_range, shapes.shapes)):
        yield "it does not convert a quantised model with a range of shapes; bind every dimension"


def lacking_operators(numerics: Numerics, graph: OnnxGraph) -> list[str]:
    """One message for each device operator that the model needs and the chip lacks."""
    nodes = [node for inner in graph.walk() for node in inner.nodes][::-1]
    first = {device_op_of(node.domain, node.op_type): node.name for node in nodes}
    return [
        f"{numerics.chip.name} has no {op}; node {name!r} runs here, but ATC would refuse it"
        for op, name in first.items()
        if not numerics.is_reference and numerics.chip.lacks(op)
    ]

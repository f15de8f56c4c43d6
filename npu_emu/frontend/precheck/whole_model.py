"""What ATC demands of the model as a whole, and of its inputs."""

from collections import Counter
from collections.abc import Iterator, Sequence

import onnx

from npu_emu.frontend.precheck.findings import Finding, finding
from npu_emu.frontend.precheck.propagation import declared
from npu_emu.frontend.precheck.shape_inference import ShapeFault
from npu_emu.frontend.precheck.skeleton import InputShapes, graphs
from npu_emu.target.atc import error_codes
from npu_emu.target.atc.node import NodeFacts
from npu_emu.target.atc.sources import ASSUMED, MANUAL_9, SOURCE_9
from npu_emu.target.chips import Chip

_EMPTY = "a tensor that is not a constant may not have a dimension of 0"


def structure_findings(model: onnx.ModelProto) -> Iterator[Finding]:
    for role, values in (("input", model.graph.input), ("output", model.graph.output)):
        if not values:
            message, code = f"the graph has no {role}", error_codes.NO_INPUT_OR_OUTPUT
            yield finding("error", "graph", "", message, f"declare an {role}", SOURCE_9, code)
    if len(model.opset_import) > 1:
        message = "toolkits before CANN 9 refuse a model that imports more than one domain"
        cure = "put custom nodes in the default domain, and keep only its import"
        code = error_codes.SEVERAL_IMPORTS
        yield finding("warning", "old_toolkit", "", message, cure, MANUAL_9, code)
    for graph in graphs(model.graph):
        for name, count in Counter(node.name for node in graph.node).items():
            if count > 1:
                message, code = "several nodes have this name", error_codes.DUPLICATE_NAME
                yield finding("error", "graph", name, message, "rename them", SOURCE_9, code)


def shape_findings(nodes: Sequence[NodeFacts], fault: ShapeFault | None) -> Iterator[Finding]:
    cure = "check the input shapes, and the shapes that the file declares"
    if fault:
        # ATC infers shapes by rules of its own, which may be more lenient.
        message = f"ONNX finds a fault in the shapes or dtypes, and ATC may too: {fault.reason}"
        yield finding("warning", "unknown", fault.node, message, cure, ASSUMED)
    for node in nodes:
        if node.op_type == "SpaceToDepth" and _leaves_a_remainder(node):
            message = "blocksize does not divide the height and the width"
            yield finding("error", "graph", node, message, "pad the input first", ASSUMED)
        if not node.is_folded and any(0 in (tensor.shape or ()) for tensor in node.outputs):
            cure = "remove the node and the uses of its empty output"
            yield finding("error", "graph", node, _EMPTY, cure, MANUAL_9)


def _leaves_a_remainder(node: NodeFacts) -> bool:
    """ONNX's own inference rounds these sizes down."""
    block = max(node.integer("blocksize"), 1)
    return any((node.input(0).extent(axis) or 0) % block for axis in (2, 3))


def input_findings(
    graph: onnx.GraphProto, input_shapes: InputShapes, chip: Chip
) -> Iterator[Finding]:
    for value in graph.input:
        name, shape = value.name, declared(value).shape
        if 0 in (shape or ()):
            cure = "give the input a size of 1 or more, or export the model without it"
            yield finding("error", "graph", name, _EMPTY, cure, MANUAL_9)
        if shape is not None and None not in shape:
            continue
        if name not in input_shapes:
            sizes = ["..."] if shape is None else ["?" if n is None else str(n) for n in shape]
            message = f"the input has free dimensions: [{', '.join(sizes)}]"
            cure = 'bind them with --input_shape "NAME:1,3,224,224" (input_shapes=)'
            code = error_codes.UNBOUND_SHAPE
            yield finding("error", "unbound_shape", name, message, cure, MANUAL_9, code)
        elif not chip.architecture.takes_shape_ranges:
            message = f"{chip.name} takes no range of shapes, so this converts only with gears"
            cure = "bind every dimension, or give ATC gears, as with --dynamic_dims"
            yield finding("warning", "dynamic_shape", name, message, cure, MANUAL_9)
        else:
            message = "its shape stays dynamic, so arithmetic on it is taken to run on the device"
            cure = "for gears, check each gear as a static shape"
            yield finding("note", "dynamic_shape", name, message, cure, MANUAL_9)

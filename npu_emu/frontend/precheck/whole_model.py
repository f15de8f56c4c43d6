"""What ATC demands of the model as a whole, and of its inputs."""

from collections import Counter
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from npu_emu.frontend.onnx_io.int8 import is_int8_layer
from npu_emu.frontend.onnx_io.normalise import find_schema, type_groups
from npu_emu.frontend.onnx_io.values import Extents, extents
from npu_emu.frontend.precheck.facts import GraphFacts
from npu_emu.frontend.precheck.findings import Finding, finding
from npu_emu.frontend.validity import mixed_dtypes
from npu_emu.target.atc import error_codes
from npu_emu.target.atc.node import NodeFacts
from npu_emu.target.atc.parsers import DEFAULT_DOMAIN
from npu_emu.target.atc.sources import ASSUMED, MANUAL_9, SOURCE_9, USER_REPORT

_EMPTY = "a tensor that is not a constant may not have a dimension of 0"


def fed_inputs(graph: ir.Graph) -> list[ir.Value]:
    """To ATC, an input that has an initializer is a constant."""
    return [value for value in graph.inputs if not value.is_initializer()]


def structure_findings(model: ir.Model, imports: int) -> Iterator[Finding]:
    """`imports` counts the domains that the file imports."""
    for role, values in (("input", fed_inputs(model.graph)), ("output", model.graph.outputs)):
        if not values:
            message, code = f"the graph has no {role}", error_codes.NO_INPUT_OR_OUTPUT
            yield finding("error", "graph", "", message, f"declare an {role}", SOURCE_9, code)
    if imports > 1:
        message = "toolkits before CANN 9 refuse a model that imports more than one domain"
        cure = "put custom nodes in the default domain, and keep only its import"
        code = error_codes.SEVERAL_IMPORTS
        yield finding("warning", "old_toolkit", "", message, cure, MANUAL_9, code)
    for graph in model.graphs():
        for name, count in Counter(node.name or "" for node in graph).items():
            if count > 1:
                message, code = "several nodes have this name", error_codes.DUPLICATE_NAME
                yield finding("error", "graph", name, message, "rename them", SOURCE_9, code)


def shape_findings(facts: GraphFacts) -> Iterator[Finding]:
    mixed = [found for node in facts.nodes for found in _dtype_findings(node)]
    yield from mixed
    explained = {found.node for found in mixed if found.severity == "error"}
    for name, fault in list(facts.faults.items())[:1]:
        if (
            name not in explained
        ):  # ATC infers shapes by rules of its own, which may be more lenient.
            message = f"ONNX finds a fault in the shapes or dtypes, and ATC may too: {fault}"
            yield finding("warning", "unknown", name, message, "check the input shapes", ASSUMED)
    for node in facts.nodes:
        if node.op_type == "SpaceToDepth" and _leaves_a_remainder(node):
            message = "blocksize does not divide the height and the width"
            yield finding("error", "graph", node, message, "pad the input first", ASSUMED)
        if not node.is_folded and any(0 in (tensor.shape or ()) for tensor in node.outputs):
            cure = "remove the node and the uses of its empty output"
            yield finding("error", "graph", node, _EMPTY, cure, MANUAL_9)


def _dtype_findings(node: NodeFacts) -> Iterator[Finding]:
    schema = (
        node.domain == DEFAULT_DOMAIN and node.inputs[1:] and find_schema(node.op_type, node.opset)
    )
    if not schema or is_int8_layer("", node.op_type, node.input(0).dtype):
        return
    groups = type_groups(schema, len(node.inputs))
    inputs = list(map(node.input, range(len(groups))))
    on_device = ["int32" if x.is_narrowed else x.dtype for x in inputs]
    if mixed := mixed_dtypes(groups, [x.dtype for x in inputs]):
        message = f"it mixes {mixed[0]} and {mixed[1]}"
        yield finding("error", "graph", node, message, "add a Cast", ASSUMED)
    elif mixed_dtypes(groups, on_device):
        message = (
            "the device's TopK gives int32 indices, which older toolkits do not mix with int64"
        )
        cure = "put a Cast to int64 after the TopK"
        yield finding("warning", "old_toolkit", node, message, cure, USER_REPORT)


def _leaves_a_remainder(node: NodeFacts) -> bool:
    """ONNX's own inference rounds these sizes down."""
    block = max(node.integer("blocksize"), 1)
    return any((node.input(0).extent(axis) or 0) % block for axis in (2, 3))


def input_findings(
    graph: ir.Graph, shapes: Mapping[str, Extents], has_gears: bool
) -> Iterator[Finding]:
    for value in fed_inputs(graph):
        name, shape = value.name or "", extents(value)
        if 0 in (shape or ()):
            cure = "give the input a size of 1 or more, or export the model without it"
            yield finding("error", "graph", name, _EMPTY, cure, MANUAL_9)
        if shape is not None and None not in shape:
            continue
        if name not in shapes:
            sizes = ["..."] if shape is None else ["?" if n is None else str(n) for n in shape]
            message = f"the input has free dimensions: [{', '.join(sizes)}]"
            cure = 'bind them with --input_shape "NAME:1,3,224,224" (input_shapes=)'
            code = error_codes.UNBOUND_SHAPE
            yield finding("error", "unbound_shape", name, message, cure, MANUAL_9, code)
        elif not has_gears:
            message = "its shape stays dynamic, so arithmetic on it is taken to run on the device"
            cure = "bind every dimension, or give gears, as with --dynamic_dims"
            yield finding("note", "dynamic_shape", name, message, cure, MANUAL_9)

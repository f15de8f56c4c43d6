"""The opset at which ATC has parsers for the most nodes of a model."""

from typing import Any

import onnx_ir as ir

from npu_emu.editing.drafting.draft import Draft
from npu_emu.frontend.onnx_io.inference import schema_of
from npu_emu.target.atc.parsers import ADVISED_OPSET, DEFAULT_DOMAIN, PARSED_OPSETS, parser_table

# Most of ATC's own operators are registered no further than opset 16.
_CANDIDATES = (ADVISED_OPSET, 18, 16)
_SCATTERS_WITH_EXTREMA = 18
# A rewrite turns each of these into one of ATC's own operators.
_DEVICE_SPELLINGS = {"DeformConv": "DeformableConv2D"}


def has_parser(node: ir.Node, opset: int) -> bool:
    row = parser_table().get((DEFAULT_DOMAIN, _DEVICE_SPELLINGS.get(node.op_type, node.op_type)))
    if row is None or not row.takes(opset):
        return False
    if node.op_type.startswith("Scatter") and node.attributes.get_string("reduction") in (
        "max",
        "min",
    ):
        return opset >= _SCATTERS_WITH_EXTREMA
    return True


def has_body(node: ir.Node) -> bool:
    """Whether ONNX defines it by other nodes. Those of SequenceMap and quantisation are no help."""
    schema: Any = schema_of(node)
    if schema is None or node.op_type in ("SequenceMap", "DynamicQuantizeLinear"):
        return False
    return schema.has_function or schema.has_context_dependent_function


def choose_opset(draft: Draft) -> int:
    """The model's own opset, if ATC parses all there. An opset is never raised here."""
    nodes = [node for node in draft.nodes() if not node.domain]

    def stranded(opset: int) -> tuple[int, bool, bool]:
        unparsed = [node for node in nodes if not has_parser(node, opset)]
        has_work = any(any(has_parser(node, other) for other in _CANDIDATES) for node in unparsed)
        stays = opset == draft.opset and not has_work
        return sum(not has_body(node) for node in unparsed), not stays, opset != ADVISED_OPSET

    own = [draft.opset] if draft.opset <= PARSED_OPSETS[-1] else []
    return min([*own, *(opset for opset in _CANDIDATES if opset < draft.opset)], key=stranded)

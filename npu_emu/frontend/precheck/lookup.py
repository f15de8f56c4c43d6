"""Whether ATC finds a parser for each node."""

from collections.abc import Collection, Iterator, Sequence

from npu_emu.frontend.expansions import find_expansion
from npu_emu.frontend.onnx_io.normalise import is_standard, normal_domain
from npu_emu.frontend.precheck.findings import Finding, finding
from npu_emu.frontend.registry import find_parser
from npu_emu.target.atc import error_codes
from npu_emu.target.atc.node import NodeFacts
from npu_emu.target.atc.parsers import (
    ADVISED_OPSET,
    DEFAULT_DOMAIN,
    PARSED_OPSETS,
    PROMISED_OPSETS,
    RENAMED,
    ParserRow,
    may_be_in_an_add_on,
    parser_table,
)
from npu_emu.target.atc.sources import ASSUMED, MANUAL_8, MANUAL_9, SOURCE_9

_EXPORT_AGAIN = f"export at opset {PROMISED_OPSETS[0]} to {ADVISED_OPSET}"
_QUANTISED = "DynamicQuantizeLinear QLinearConv QLinearMatMul ConvInteger MatMulInteger"
_CURES = {
    **dict.fromkeys(
        _QUANTISED.split(), "quantise with AMCT, which writes AscendQuant and AscendDequant"
    ),
    **dict.fromkeys(
        ("QuantizeLinear", "DequantizeLinear"),
        "write its pairs as AMCT does, with AscendQuant and AscendDequant",
    ),
    **dict.fromkeys(("Loop", "Scan", "RNN", "SequenceMap"), "unroll it, or run it on the host"),
    "Gelu": "write it with Erf or Tanh, as exporters do below opset 20",
    "GroupNormalization": "use Reshape, InstanceNormalization, Mul and Add",
    "RMSNormalization": "use Pow, ReduceMean, Add, Sqrt, Div and Mul",
    "Attention": "use MatMul, Mul, Softmax and MatMul",
    "DeformConv": "use the custom node DeformableConv2D, at opset 9 to 16",
}
_ANY_CURE = "replace it with standard nodes that have parsers, or cut it out of the file"


def parser_of(node: NodeFacts) -> ParserRow | None:
    """The parser that takes the node, now or once the model is at an opset that ATC reads."""
    row = parser_table().get((node.domain, node.op_type))
    if row is None or row.takes(node.opset):
        return row
    if node.domain != DEFAULT_DOMAIN or node.opset in PARSED_OPSETS:
        return None
    is_new = node.opset > PARSED_OPSETS[-1]
    targets = (ADVISED_OPSET, PARSED_OPSETS[-1]) if is_new else PARSED_OPSETS
    return row if any(map(row.takes, targets)) else None


def opset_findings(nodes: Sequence[NodeFacts]) -> Iterator[Finding]:
    """One finding stands for all the nodes that fail only because of the model's opset."""
    standard = [node for node in nodes if node.domain == DEFAULT_DOMAIN and node.opset]
    stranded = [n for n in standard if (row := parser_of(n)) and not row.takes(n.opset)]
    outside = [node for node in standard if node.opset not in PARSED_OPSETS and not parser_of(node)]
    if failing := stranded or outside:
        first = failing[0]
        age = "new" if first.opset > PARSED_OPSETS[-1] else "old"
        message = (
            f"opset {first.opset} is too {age}: ATC parses opsets {PARSED_OPSETS[0]} to "
            f"{PARSED_OPSETS[-1]}, so {len(stranded) + len(outside):,} node(s) have no parser"
        )
        # A custom node may come with a parser for any opset.
        if stranded or any(is_standard(node.op_type) for node in outside):
            code = error_codes.NO_PARSER
            yield finding("error", "opset", first, message, _EXPORT_AGAIN, SOURCE_9, code)
    elif standard and standard[0].opset < PROMISED_OPSETS[0]:
        message = (
            f"opset {standard[0].opset} has parsers, but the manual promises only "
            f"{PROMISED_OPSETS[0]} to {PROMISED_OPSETS[-1]}"
        )
        yield finding("note", "opset", "", message, _EXPORT_AGAIN, MANUAL_9)


def lookup_findings(node: NodeFacts, functions: Collection[tuple[str, str]]) -> Iterator[Finding]:
    """`functions` are the domains and names of the model's own functions."""
    row = parser_of(node)
    if not node.opset and node.op_type != "Constant":
        message = f"the model does not import the domain {node.domain!r}"
        cure = "add the domain to opset_import"
        yield finding("error", "graph", node, message, cure, SOURCE_9, error_codes.INTERNAL)
    if row is None:
        if node.opset or (node.domain, node.op_type) not in parser_table():
            yield _missing_parser(node, functions)
    elif not row.in_manual_8:
        message = "CANN 9 has its parser, but the manual of 8.0 does not list it"
        cure = "if an older toolkit refuses it, upgrade CANN"
        yield finding("note", "old_toolkit", node, message, cure, MANUAL_8)


def _missing_parser(node: NodeFacts, functions: Collection[tuple[str, str]]) -> Finding:
    key, code = f"{node.domain}::{node.opset or '?'}::{node.op_type}", error_codes.NO_PARSER
    rows = [row for row in parser_table().values() if row.op_type == node.op_type]
    if known := RENAMED.get((node.domain, node.op_type)):
        message, cure = f"ATC has no parser for {key}", f"rename it to {known}"
        return finding("error", "no_parser", node, message, cure, SOURCE_9, code)
    if _has_plugin(node) or (not rows and may_be_in_an_add_on(node.domain, node.op_type)):
        message = f"whether {key} converts is unknown: its parser would come from an add-on package"
        cure = "install the operator package that has this parser and its kernel"
        return finding("warning", "unknown", node, message, cure, SOURCE_9, code)
    if (node.domain, node.op_type) in functions:
        message = f"{key} is a function of the model, and ATC does not inline those"
        cure = "inline it with onnx.inliner.inline_local_functions, and check again"
        return finding("error", "no_parser", node, message, cure, ASSUMED, code)
    message, cure = f"ATC has no parser for {key}", _CURES.get(node.op_type, _ANY_CURE)
    # A standard name in another domain is a different operator.
    if rows and (node.domain == DEFAULT_DOMAIN or not is_standard(node.op_type)):
        places = " or ".join(f"{row.domain} at opset {row.opsets_text}" for row in rows)
        cure = f"move it to {places}, or replace it"
    if find_expansion(normal_domain(node.domain), node.op_type, node.opset):
        cure = "expand it into standard nodes"
    source = rows[0].source if rows else SOURCE_9
    return finding("error", "no_parser", node, message, cure, source, code)


def _has_plugin(node: NodeFacts) -> bool:
    """A custom parser that is registered here stands for one that is installed beside ATC."""
    if node.domain == DEFAULT_DOMAIN and is_standard(node.op_type):
        return False
    found = find_parser(normal_domain(node.domain), node.op_type, node.opset)
    return found is not None and found[1]

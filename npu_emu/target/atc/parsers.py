"""ATC's ONNX parsers. One is found by domain, op type and the opset that the model imports."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from npu_emu.target.atc.sources import SOURCE_9, SOURCE_2022, Citation
from npu_emu.target.tables import read_table

DEFAULT_DOMAIN = "ai.onnx"
PARSED_OPSETS = range(8, 19)
PROMISED_OPSETS = range(11, 19)
ADVISED_OPSET = 17

RENAMED = {
    (DEFAULT_DOMAIN, "NPUGeGlu"): "NPUGeglu",
    ("npu", "NPUGeGlu"): "NPUGeglu",
    ("npu", "NPUWeightQuantBatchMatmulV2"): "WeightQuantBatchMatmulV2",
}
"""By domain and op type, the nodes of torch_npu whose parser ATC has under another name."""

ATTENTION_OPS = {
    "NPUFlashAttention": "FlashAttentionScore",
    "NPUPromptFlashAttention": "PromptFlashAttention",
    "NPUIncreFlashAttention": "IncreFlashAttention",
}
"""What the parsers of the transformer package make. The table lacks those."""

_SOURCES = {"source_9": SOURCE_9, "source_2022": SOURCE_2022}


@dataclass(frozen=True)
class ParserRow:
    """One parser.

    Attributes:
        opsets: those that it is registered for; None stands for all.
        opsets_text: the same for a message, as in "1,8-18".
        device_ops: what it may make, the main operator first.
        in_manual_8: whether the operator list of CANN 8.0 names it.
        limit_kinds: the kind of each limit that the sources state for it.
    """

    domain: str
    op_type: str
    opsets: frozenset[int] | None
    opsets_text: str
    device_ops: tuple[str, ...]
    in_manual_8: bool
    limit_kinds: tuple[str, ...]
    source: Citation

    def takes(self, opset: int) -> bool:
        return self.opsets is None or opset in self.opsets


@cache
def parser_table() -> Mapping[tuple[str, str], ParserRow]:
    """By domain and op type."""
    return {
        (row["domain"], row["op_type"]): ParserRow(
            row["domain"],
            row["op_type"],
            _opsets(row["opsets"]),
            row["opsets"],
            tuple(row["device_ops"].split()),
            row["in_manual_8"] == "yes",
            tuple(row["limits"].split()),
            _SOURCES[row["source"]],
        )
        for row in read_table("atc/parsers.tsv")
    }


def device_op_of(domain: str, op_type: str) -> str:
    """The main operator that ATC makes of a node, at any opset; empty if it has no parser."""
    row = parser_table().get((domain or DEFAULT_DOMAIN, op_type))
    return row.device_ops[0] if row else ATTENTION_OPS.get(op_type, "")


def may_be_in_an_add_on(domain: str, op_type: str) -> bool:
    """The table lacks the parsers of the transformer package, whose types start with NPU."""
    return domain in (DEFAULT_DOMAIN, "npu") and op_type.startswith("NPU")


def _opsets(text: str) -> frozenset[int] | None:
    if text == "any":
        return None
    spans = [span.split("-") for span in text.split(",")]
    return frozenset(opset for span in spans for opset in range(int(span[0]), int(span[-1]) + 1))

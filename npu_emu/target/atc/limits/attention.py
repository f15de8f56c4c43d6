"""The limits of the attention parsers.

They come from the transformer package, which the table of parsers omits. What is installed beside
ATC may differ from the release that was read, so breaking one of these is a warning.
"""

from collections.abc import Collection

from onnx import AttributeProto

from npu_emu.target.atc.limits.limit import Limit
from npu_emu.target.atc.node import NodeFacts
from npu_emu.target.atc.parsers import ATTENTION_OPS

FLASH_OPSETS = range(11, 19)
INFERENCE_OPSETS = (*range(11, 17), 19)
FLASH_LAYOUTS = ("BSH", "SBH")
PROMPT_INPUT_COUNTS = (3, 5, 7, 9, 12)

_FLASH, _PROMPT, _INCRE = ATTENTION_OPS


def _registered(op_types: str, opsets: Collection[int], in_words: str) -> Limit:
    def is_elsewhere(node: NodeFacts) -> bool:
        return node.opset not in {"npu": (1,), "ai.onnx": opsets}.get(node.domain, ())

    rule = f"its parser is for the domain npu at opset 1, and for ai.onnx at {in_words}"
    return Limit(op_types, "add_on", rule, is_elsewhere, "move it to the domain npu")


def _needs_heads(op_types: str, heads: str) -> Limit:
    def is_one_missing(node: NodeFacts) -> bool:
        has_layout = node.has("input_layout", AttributeProto.STRING)
        return not (has_layout and node.has(heads, AttributeProto.INT))

    rule = f"its parser needs the attributes {heads} (int) and input_layout (string)"
    return Limit(op_types, "add_on", rule, is_one_missing, "set both, with those types")


def _is_grouped_or_paged(node: NodeFacts) -> bool:
    key_heads, heads = node.integer("num_key_value_heads"), node.integer("num_heads")
    return key_heads not in (0, heads) or node.integer("block_size") != 0


LIMITS = (
    _registered(_FLASH, FLASH_OPSETS, "11 to 18"),
    _registered(f"{_PROMPT} {_INCRE}", INFERENCE_OPSETS, "11 to 16 and 19"),
    _needs_heads(_FLASH, "head_num"),
    _needs_heads(f"{_PROMPT} {_INCRE}", "num_heads"),
    Limit(
        _FLASH,
        "add_on",
        "its parser takes only the layouts BSH and SBH",
        lambda node: node.text("input_layout", "BSH") not in FLASH_LAYOUTS,
        "merge the heads into the last axis of query, key and value",
        "input_layout",
    ),
    Limit(
        _FLASH,
        "dropped",
        "its parser makes a drop_mask of ones, so keep_prob only scales the result",
        lambda node: node.number("keep_prob", 1) != 1,
        "set keep_prob to 1",
        "keep_prob",
    ),
    Limit(
        _PROMPT,
        "add_on",
        "its parser takes 3, 5, 7, 9 or 12 inputs",
        lambda node: len(node.inputs) not in PROMPT_INPUT_COUNTS,
        "give an empty Constant for each input that is absent",
    ),
    Limit(
        _INCRE,
        "add_on",
        "its parser takes a query, n keys, n values, pse, a mask and the lengths",
        lambda node: len(node.inputs) < 6 or len(node.inputs) % 2 == 1,
        "give an empty Constant for each input that is absent",
    ),
    Limit(
        _INCRE,
        "dropped",
        "its parser passes on neither grouped heads nor pages",
        _is_grouped_or_paged,
        "repeat the key heads, and give the cache unpaged",
        "num_key_value_heads block_size",
    ),
)

"""What a custom node's attribute means when ATC passes over it, for its name or its type."""

import difflib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from npu_emu.errors import NpuEmuError
from npu_emu.frontend.schema import Parser


def is_inert(op_type: str, name: str, written: Mapping[str, Any]) -> bool:
    """Whether it is one that exporters add, with a value that asks for nothing."""
    value = written[name]
    match op_type, name:
        case "DeformableConv2D", "bias" | "im2col_step":
            return True
        case "DeformableConv2D", "data_format":
            return value == "NCHW"
        case "PSROIPooling" | "NPUPsRoiPooling", "pooled_height" | "pooled_width":
            return value == written.get("group_size")
        case "BatchMultiClassNMS", "image_size":
            return True
        case "RoiExtractor", "roi_scale_factor":
            return value in (0, 1)
        case _, "quant_bit":
            return value == 8
    return name.startswith("_")


def meaning(parser: Parser, name: str, written: Mapping[str, Any]) -> tuple[str, Any] | None:
    """The parser's attribute that it stands for, and the value in that one's type, if it tells."""
    for meant in difflib.get_close_matches(name, parser.attributes, n=1, cutoff=0.85):
        wanted, value = parser.attributes[meant], written[name]
        with suppress(NpuEmuError, TypeError, ValueError):
            if type(value) is not wanted.annotation and value not in wanted.choices:
                value = wanted.from_contents(value)
            if meant == name or written.get(meant, value) == value:
                return meant, value
    return None

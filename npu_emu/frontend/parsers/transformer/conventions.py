"""How torch_npu writes its nodes, and how ATC reads them."""

import math
from collections.abc import Callable
from typing import Any

from npu_emu.errors import require, warn
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.registry import Function, parser
from npu_emu.graph import Value


def npu_parser(op_type: str) -> Callable[[Function], Function]:
    """Register a parser where ATC has most NPU* types: in `npu` 1, and in `ai.onnx` 11 to 18."""

    def register(function: Function) -> Function:
        parser(op_type, opsets=range(11, 19))(function)
        return parser(op_type, domain="npu", opsets=[1])(function)

    return register


def present(*optional: Value | None) -> list[Value | None]:
    """Optional inputs, with None for an empty Constant, which is how an absent one is written."""
    return [value if value and value.desc.size else None for value in optional]


def warn_of(node: Emitter, difference: str) -> None:
    message = f"{node.context.node} {difference}"
    require(not node.context.options.strict, f"{message} (an error because of strict)")
    warn(message)


def warn_if_ignored(node: Emitter, name: str, value: Any, taken: Any) -> None:
    """ATC ignores the attribute `name`, and takes `taken` whatever `value` the node has."""
    # The file holds a float attribute in float32.
    if not math.isclose(value, taken, rel_tol=1e-6):
        warn_of(
            node, f"has {name}={value:g}; like ATC, the emulation ignores it and takes {taken:g}"
        )

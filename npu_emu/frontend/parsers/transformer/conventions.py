"""How torch_npu writes its nodes."""

from collections.abc import Callable

from npu_emu.compiler.graph import Value
from npu_emu.frontend.registry import Function, parser


def npu_parser(op_type: str) -> Callable[[Function], Function]:
    """Register a parser where ATC has most NPU* types: in `npu` 1, and in `ai.onnx` 11 to 18."""

    def register(function: Function) -> Function:
        parser(op_type, opsets=range(11, 19))(function)
        return parser(op_type, domain="npu", opsets=[1])(function)

    return register


def present(*optional: Value | None) -> list[Value | None]:
    """Optional inputs, with None for an empty Constant, which is how an absent one is written."""
    return [value if value and value.desc.size else None for value in optional]

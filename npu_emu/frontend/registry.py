"""The table of parsers, keyed by domain, op type and opset."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from npu_emu.frontend.onnx_io.normalise import is_standard, normal_domain
from npu_emu.frontend.schema import Parser

Function = TypeVar("Function", bound=Callable[..., Any])

FIRST_OPSET = 7
ALL_OPSETS = range(1, 1000)


@dataclass(frozen=True)
class Entry:
    domain: str
    opsets: Collection[int]
    parser: Parser


TABLE: dict[str, list[Entry]] = {}


def parser(
    op_type: str, *, domain: str = "", opsets: Collection[int] = ALL_OPSETS
) -> Callable[[Function], Function]:
    """Register the function that turns an ONNX node into device ops. The latest one wins.

    The function's keyword-only parameters are the node's attributes. It returns an `Op`, which is
    applied to the node's inputs. To see the inputs, or to emit several ops, it takes a first
    parameter annotated as `Emitter` and then the inputs, and returns the output `Value`s.

    Args:
        op_type: the type of the ONNX node.
        domain: the domain of the ONNX node.
        opsets: the versions of that domain for which the parser holds.

    Returns:
        A decorator for the function.

    Examples:
        >>> import numpy as np, onnx.parser, npu_emu as npu
        >>> from npu_emu.frontend import Emitter, Value
        >>> @npu.parser("Square", domain="org.example")
        ... def square(node: Emitter, x: Value) -> Value:
        ...     return node.emit(npu.ops.Mul(), x, x)
        >>> network = onnx.parser.parse_model('''
        ...     <ir_version: 8, opset_import: ["org.example": 1]>
        ...     area (float[2] x) => (float[2] y) { y = org.example.Square(x) }
        ... ''')
        >>> npu.load(network)(np.float32([2, 3]))["y"]
        array([4., 9.], dtype=float32)
    """

    def register(function: Function) -> Function:
        entry = Entry(normal_domain(domain), opsets, Parser.of(function))
        TABLE.setdefault(op_type, []).insert(0, entry)
        return function

    return register


def since(opset: int) -> range:
    return range(opset, ALL_OPSETS.stop)


def before(opset: int) -> range:
    return range(1, opset)


def has_custom_parser(op_type: str) -> bool:
    return op_type in TABLE and not is_standard(op_type)


def find_parser(domain: str, op_type: str, opset: int) -> tuple[Parser, bool] | None:
    """A node's parser, and whether that is registered for the node's domain and opset.

    Exporters blank and change the domains of custom nodes, so any parser of the type serves.
    A standard name in another domain is a different operator.
    """
    entries = TABLE.get(op_type, [])
    in_domain = [entry for entry in entries if entry.domain == domain]
    for entry in in_domain:
        if opset in entry.opsets:
            return entry.parser, True
    candidates = in_domain or ([] if is_standard(op_type) else entries)
    return (candidates[0].parser, False) if candidates else None

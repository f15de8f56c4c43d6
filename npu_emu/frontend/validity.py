"""Operands whose dtype ONNX forbids. Of a static one only the values matter, so the node runs."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from npu_emu.errors import warn
from npu_emu.frontend.schema import Parser
from npu_emu.frontend.source import Formal

Dtype = TypeVar("Dtype", np.dtype, str)


def mixed_dtypes(
    groups: Sequence[str | None], dtypes: Sequence[Dtype | None]
) -> tuple[Dtype, Dtype] | None:
    """The first two that differ within a type group."""
    seen: dict[str, Dtype] = {}
    for group, dtype in zip(groups, dtypes):
        if group and dtype is not None and seen.setdefault(group, dtype) != dtype:
            return seen[group], dtype
    return None


def static_formals(schema: onnx.defs.OpSchema, parser: Parser) -> list[Formal]:
    return [
        Formal(position, formal.name, frozenset(formal.types))
        for position, formal in enumerate(schema.inputs)
        if (parameter := parser.input_at(position)) and parameter.is_static
    ]


def check_stated_dtypes(node: ir.Node, label: str, formals: Sequence[Formal]) -> tuple[Formal, ...]:
    """Warn of the dtypes that the file states. Gives the formals for which it states none."""
    unstated = []
    for formal in formals:
        if formal.position < len(node.inputs) and (value := node.inputs[formal.position]):
            if dtype := _stated_dtype(value):
                _check(label, formal, dtype)
            else:
                unstated.append(formal)
    return tuple(unstated)


def check_dtype(label: str, formal: Formal, dtype: np.dtype) -> None:
    _check(label, formal, ir.DataType(helper.np_dtype_to_tensor_dtype(dtype)))


def _stated_dtype(value: ir.Value) -> ir.DataType | None:
    producer = value.producer()
    is_constant = producer is not None and (producer.domain, producer.op_type) == ("", "Constant")
    held = producer.attributes.get("value") if producer is not None and is_constant else None
    return held.value.dtype if held and held.type is ir.AttributeType.TENSOR else value.dtype


def _check(label: str, formal: Formal, dtype: ir.DataType) -> None:
    found = dtype.name.lower()
    if f"tensor({found})" not in formal.types:
        allowed = " or ".join(sorted(text[len("tensor(") : -1] for text in formal.types))
        message = (
            f"{label} is invalid: its input {formal.name!r} is {found}, but ONNX takes {allowed}. "
            "It runs here, but other tools may refuse the file"
        )
        warn(message)

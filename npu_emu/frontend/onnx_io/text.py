"""Names that are not UTF-8, which protobuf gives as bytes where all others are strings."""

from collections.abc import Iterator
from typing import Any

import onnx

from npu_emu.frontend.onnx_io.scopes import scopes


def with_text_names(proto: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose names have escapes for such bytes, or `proto` itself if it has none."""
    if not any(_has_bytes(getattr(message, field)) for message, field in _names(proto)):
        return proto
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    for message, field in _names(copy):
        held = getattr(message, field)
        if isinstance(held, bytes):
            setattr(message, field, _text(held))
        elif _has_bytes(held):
            held[:] = map(_text, list(held))
    return copy


def _names(proto: onnx.ModelProto) -> Iterator[tuple[Any, str]]:
    """Each message with a field of its that holds a name, or a list of them."""
    for scope in scopes(proto):
        yield scope, "name"
        for node in scope.node:
            yield from ((node, field) for field in ("name", "op_type", "input", "output"))
            yield from ((attribute, "name") for attribute in node.attribute)
        values = list(scope.value_info)
        if isinstance(scope, onnx.GraphProto):
            values += [*scope.input, *scope.output]
            yield from ((tensor, "name") for tensor in scope.initializer)
            yield from ((sparse.values, "name") for sparse in scope.sparse_initializer)
        else:
            yield from ((scope, field) for field in ("input", "output"))
        for value in values:
            yield value, "name"
            yield from ((dim, "dim_param") for dim in value.type.tensor_type.shape.dim)


def _has_bytes(held: Any) -> bool:
    names = [held] if isinstance(held, str | bytes) else held
    return any(isinstance(name, bytes) for name in names)


def _text(name: str | bytes) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name

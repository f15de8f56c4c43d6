"""What is known of a tensor before the model runs."""

from typing import Any

import numpy as np
import onnx_ir as ir

Extents = tuple[int | None, ...]


class Unsettled(Exception):
    """A rewrite needs a fact that the file does not settle, so the node stays as it is."""


def settled(fact: Any) -> Any:
    if fact is None:
        raise Unsettled
    return fact


def stored(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The tensor of an initializer or of a Constant node, unless that node is malformed."""
    try:
        return None if value is None else ir.convenience.get_const_tensor(value)
    except (ValueError, TypeError):
        return None


def contents(value: ir.Value | None) -> np.ndarray | None:
    """The array of an initializer or of a Constant node."""
    tensor = stored(value)
    return None if tensor is None or tensor.dtype is ir.DataType.STRING else tensor.numpy()


def integers(value: ir.Value | None) -> list[int]:
    return settled(contents(value)).ravel().tolist()


def extents(value: ir.Value | None) -> Extents | None:
    """A tensor's shape, with None for a free dimension; None if not even the rank is known."""
    if value is None or value.shape is None or not isinstance(value.type, ir.TensorType):
        return None
    return tuple(size if isinstance(size, int) and size >= 0 else None for size in value.shape)


def static_shape(value: ir.Value | None) -> tuple[int, ...]:
    return tuple(map(settled, settled(extents(value))))


def rank(value: ir.Value | None) -> int:
    return len(settled(extents(value)))


def extent(value: ir.Value | None, axis: int) -> int:
    shape = settled(extents(value))
    return settled(shape[axis] if -len(shape) <= axis < len(shape) else None)


def dtype_of(value: ir.Value | None) -> np.dtype:
    return settled(settled(value).dtype or None).numpy()


def int64s(*numbers: int) -> np.ndarray:
    return np.array(numbers, np.int64)


def describe_as(value: ir.Value, tensor: ir.TensorProtocol) -> None:
    value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """The value of an attribute. A list of values is given as a list."""
    if name not in node.attributes:
        return default
    value = node.attributes[name].value
    return list(value) if isinstance(value, tuple | list) else value


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [a.value for a in node.attributes.values() if a.type is ir.AttributeType.GRAPH]


def stored_bytes(value: ir.Value) -> int:
    tensor = stored(value)
    return 0 if tensor is None else tensor.nbytes

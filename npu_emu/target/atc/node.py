"""What a file says of one node, in the form that the conditions of limits read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import AttributeProto


@dataclass(frozen=True)
class TensorFacts:
    """None stands for what the file does not settle.

    Attributes:
        dtype: its name in NumPy.
        is_constant: whether it is known at conversion, as a weight or by constant folding.
        has_static_shape: whether its shape is known at conversion, even if not to us.
        value: the contents of a small tensor that the file holds.
        is_narrowed: whether it is int64 in the file, and int32 on the device.
    """

    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    is_constant: bool = False
    has_static_shape: bool = False
    value: np.ndarray | None = None
    is_narrowed: bool = False

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def extent(self, axis: int) -> int | None:
        is_known = self.shape and -len(self.shape) <= axis < len(self.shape)
        return self.shape[axis] if self.shape and is_known else None


@dataclass(frozen=True)
class NodeFacts:
    """A node. As in ATC's parsers, an attribute of the wrong type reads as absent.

    Attributes:
        opset: what the model imports for the domain, if anything.
        inputs: one for each slot, with None for an empty one.
        is_folded: whether it is computed at conversion, and so never runs on the device.
    """

    name: str
    domain: str
    op_type: str
    opset: int
    attributes: Mapping[str, ir.Attr]
    inputs: tuple[TensorFacts | None, ...]
    outputs: tuple[TensorFacts, ...]
    is_folded: bool

    def has_input(self, slot: int) -> bool:
        return slot < len(self.inputs) and self.inputs[slot] is not None

    def input(self, slot: int) -> TensorFacts:
        """Nothing is known of an absent input."""
        return (self.inputs[slot] if slot < len(self.inputs) else None) or TensorFacts()

    def has(self, name: str, kind: int) -> bool:
        return name in self.attributes and self.attributes[name].type == kind

    def integer(self, name: str, default: int = 0) -> int:
        return self._read(name, AttributeProto.INT, default)

    def number(self, name: str, default: float) -> float:
        return self._read(name, AttributeProto.FLOAT, default)

    def text(self, name: str, default: str = "") -> str:
        return str(self._read(name, AttributeProto.STRING, default))

    def integers(self, name: str) -> list[int]:
        return list(self._read(name, AttributeProto.INTS, ()))

    def numbers(self, name: str) -> list[float]:
        return list(self._read(name, AttributeProto.FLOATS, ()))

    def texts(self, name: str) -> list[str]:
        return list(map(str, self._read(name, AttributeProto.STRINGS, ())))

    def _read(self, name: str, kind: int, default: Any) -> Any:
        return self.attributes[name].value if self.has(name, kind) else default

    def shown(self, name: str) -> str:
        """An attribute or the "width" of its input, for a message; empty if it has none."""
        if name == "width":
            return f"an input {width:,} wide" if (width := self.input(0).extent(-1)) else ""
        if name not in self.attributes:
            return ""
        values: dict[int, Any] = {
            AttributeProto.INT: self.integer(name),
            AttributeProto.FLOAT: f"{self.number(name, 0):g}",
            AttributeProto.STRING: self.text(name)[:40],
            AttributeProto.INTS: self.integers(name)[:8],
            AttributeProto.STRINGS: self.texts(name)[:8],
        }
        kind = self.attributes[name].type
        return f"{name}={values[kind]}" if kind in values else name

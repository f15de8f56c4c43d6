"""What a file says of one node, in the form that the conditions of limits read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import AttributeProto


@dataclass(frozen=True)
class TensorFacts:
    """None stands for what the file does not settle.

    Attributes:
        dtype: its name in NumPy.
        is_constant: whether it is known at conversion, as a weight or by constant folding.
        has_static_shape: whether its shape is known at conversion, even if not to us.
        value: the contents of a small tensor that the file holds.
    """

    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    is_constant: bool = False
    has_static_shape: bool = False
    value: np.ndarray | None = None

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
    attributes: Mapping[str, AttributeProto]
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
        return self.attributes[name].i if self.has(name, AttributeProto.INT) else default

    def number(self, name: str, default: float) -> float:
        return self.attributes[name].f if self.has(name, AttributeProto.FLOAT) else default

    def text(self, name: str, default: str = "") -> str:
        if not self.has(name, AttributeProto.STRING):
            return default
        return self.attributes[name].s.decode(errors="backslashreplace")

    def integers(self, name: str) -> list[int]:
        return list(self.attributes[name].ints) if name in self.attributes else []

    def numbers(self, name: str) -> list[float]:
        return list(self.attributes[name].floats) if name in self.attributes else []

    def texts(self, name: str) -> list[str]:
        held = self.attributes[name].strings if name in self.attributes else []
        return [text.decode(errors="backslashreplace") for text in held]

    def shown(self, name: str) -> str:
        """An attribute that the node has, for a message."""
        values: dict[int, Any] = {
            AttributeProto.INT: self.integer(name),
            AttributeProto.FLOAT: f"{self.number(name, 0):g}",
            AttributeProto.STRING: self.text(name)[:40],
            AttributeProto.INTS: self.integers(name)[:8],
            AttributeProto.STRINGS: self.texts(name)[:8],
        }
        kind = self.attributes[name].type
        return f"{name}={values[kind]}" if kind in values else name

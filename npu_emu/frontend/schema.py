"""A parser's signature is the schema of its node.

Positional parameters are the node's inputs, and the annotation says how each arrives:

    Value (or none)                       a tensor of the graph; list[Value] is a sequence
    Statistic                             a Value that holds running statistics: no parameter
    TensorDesc                            only its shape and dtype
    np.ndarray, int, float, Ints, Floats  its contents, on the host: a static operand

An attribute of the same name may stand in for a static operand, as it does in older opsets.
Keyword-only parameters are attributes, and are required unless they have a default. A first
parameter annotated `Emitter` receives the means to emit ops.
"""

import collections.abc
import inspect
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from onnx_ir import AttributeType

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.layout import TensorDesc

Ints = tuple[int, ...]
Floats = tuple[float, ...]
Strings = tuple[str, ...]
Statistic = Annotated[Value, "running statistic"]

_SINGLE = {
    int: AttributeType.INT,
    bool: AttributeType.INT,
    float: AttributeType.FLOAT,
    str: AttributeType.STRING,
    np.ndarray: AttributeType.TENSOR,
}
_PLURAL = {int: AttributeType.INTS, float: AttributeType.FLOATS, str: AttributeType.STRINGS}


@dataclass(frozen=True)
class Parameter:
    """One input or attribute. `kind` is the ONNX attribute type that its annotation stands for."""

    name: str
    annotation: Any
    required: bool
    variadic: bool
    default: Any

    @property
    def choices(self) -> tuple[Any, ...]:
        is_literal = typing.get_origin(self.annotation) is Literal
        return typing.get_args(self.annotation) if is_literal else ()

    @property
    def kind(self) -> AttributeType | None:
        if self.choices:
            return _SINGLE[type(self.choices[0])]
        if typing.get_origin(self.annotation) in (tuple, list, collections.abc.Sequence):
            return _PLURAL.get(typing.get_args(self.annotation)[0])
        return getattr(self.annotation, "attribute_type", _SINGLE.get(self.annotation))

    @property
    def is_static(self) -> bool:
        return self.kind is not None

    @property
    def is_shape_only(self) -> bool:
        return self.annotation is TensorDesc

    def from_contents(self, contents: Any) -> Any:
        """A static operand, given as a tensor or as an attribute, in its annotated form."""
        array = np.asarray(contents)
        if self.kind is AttributeType.TENSOR:
            return array
        wants_integers = self.kind in (AttributeType.INT, AttributeType.INTS)
        require(
            not wants_integers or array.dtype.kind in "iub" or np.all(array % 1 == 0),
            f"{self.name} takes whole numbers, not {array}",
        )
        numbers = tuple(map(int if wants_integers else float, array.ravel().tolist()))
        if self.kind in _PLURAL.values():
            return numbers
        require(len(numbers) == 1, f"{self.name} takes one value, not {len(numbers)}")
        return self.annotation(numbers[0])


@dataclass(frozen=True)
class Parser:
    function: Callable[..., Any]
    takes_emitter: bool
    inputs: tuple[Parameter, ...]
    attributes: Mapping[str, Parameter]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        inputs, attributes = [], {}
        for name, given in inspect.signature(function, eval_str=True).parameters.items():
            variadic = given.kind is given.VAR_POSITIONAL
            required = given.default is given.empty and not variadic
            default = None if given.default is given.empty else given.default
            parameter = Parameter(
                name, _without_none(given.annotation), required, variadic, default
            )
            if given.kind is given.KEYWORD_ONLY:
                attributes[name] = parameter
            elif given.kind is not given.VAR_KEYWORD:
                inputs.append(parameter)
        first = getattr(inputs[0].annotation, "__name__", "") if inputs else ""
        takes_emitter = first in ("Emitter", "Body")
        return cls(function, takes_emitter, tuple(inputs[takes_emitter:]), attributes)

    def takes(self, input_count: int, attributes: Mapping[str, Any]) -> bool:
        """Whether it has a parameter for each input and attribute, and allows their values."""
        return (not input_count or self.input_at(input_count - 1) is not None) and all(
            name in self.attributes and value in (self.attributes[name].choices or [value])
            for name, value in attributes.items()
        )

    def input_at(self, position: int) -> Parameter | None:
        """The parameter that takes input `position`; None if it passes the parser by."""
        if position < len(self.inputs):
            return self.inputs[position]
        return self.inputs[-1] if self.inputs and self.inputs[-1].variadic else None


def _without_none(annotation: Any) -> Any:
    if typing.get_origin(annotation) not in (types.UnionType, typing.Union):
        return annotation
    members = [member for member in typing.get_args(annotation) if member is not type(None)]
    return members[0] if len(members) == 1 else Any

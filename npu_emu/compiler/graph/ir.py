"""Values, nodes and graphs. Values are told apart by name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from npu_emu.layout import TensorDesc
from npu_emu.ops import Op


@dataclass(frozen=True)
class Value:
    """A `Value` names a tensor in a graph, and holds no data.

    Attributes:
        name: its name, which is unique in the graph.
        desc: its shape, dtype and layout.
        is_weight: whether it is independent of the model's inputs.
    """

    name: str
    desc: TensorDesc
    is_weight: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The origin shape."""
        return self.desc.origin_shape

    @property
    def rank(self) -> int:
        """The number of its origin axes."""
        return self.desc.rank

    @property
    def dtype(self) -> np.dtype:
        """The dtype of its elements."""
        return self.desc.dtype

    def with_desc(self, desc: TensorDesc) -> "Value":
        """Give the value of this name with another shape, dtype or layout."""
        return self if desc == self.desc else Value(self.name, desc, self.is_weight)


@dataclass(frozen=True)
class If:
    """Reads a condition, and then what the branches capture, which is the inputs of both."""

    then: "Graph"
    otherwise: "Graph"

    @property
    def operands(self) -> int:
        """How many of the node's sources come before the captured ones."""
        return 1


@dataclass(frozen=True)
class Scan:
    """Reads `carried` states, `scanned` tensors of `length` rows, and then what `body` captures.

    The body takes the same, with one row of each scanned tensor, and gives the next states and
    one row of each further output.
    """

    body: "Graph"
    length: int
    carried: int
    scanned: int

    @property
    def operands(self) -> int:
        return self.carried + self.scanned


@dataclass(frozen=True)
class While:
    """Runs `body` on `carried` states, and what it captures, until it ends.

    The first three states are the trips so far, the most trips, and whether to go on.
    """

    body: "Graph"
    carried: int

    @property
    def operands(self) -> int:
        return self.carried


Control = If | Scan | While


def map_subgraphs(control: Control, function: Callable[["Graph"], "Graph"]) -> Control:
    if isinstance(control, If):
        return If(function(control.then), function(control.otherwise))
    return replace(control, body=function(control.body))


class OnnxOutput(NamedTuple):
    """One output of a node in the ONNX file."""

    node: str
    output: int


class FusionNote(NamedTuple):
    """The pass `name` has fused these ONNX nodes, or would have but for an `obstacle`."""

    name: str
    nodes: tuple[str, ...]
    obstacle: str = ""


@dataclass(frozen=True)
class Node:
    """An operator applied to input values.

    Attributes:
        name: unique. The main op of an ONNX node has that node's name; further ops, and the
            conversions before it, have "<name>/<op type>".
        sources, results: the values that it reads and writes; None is an absent input.
        origins, origin_types: the names and op types of the ONNX nodes that it stems from. A
            fused node has several, and a conversion has those of the node that it serves.
        inserted: whether it is a conversion that lowering added.
        onnx_outputs: for each result, the ONNX output that it holds, if it holds one.
    """

    name: str
    op: Op | Control
    sources: tuple[Value | None, ...]
    results: tuple[Value, ...]
    origins: tuple[str, ...] = ()
    origin_types: tuple[str, ...] = ()
    inserted: bool = False
    onnx_outputs: tuple[OnnxOutput | None, ...] = ()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, descs)) for descs in (self.inputs, self.outputs))
        return f"<{self.op_type} {self.name!r}: {inputs} -> {outputs}>"

    @property
    def onnx_name(self) -> str:
        """The name of the node's first origin, which messages use."""
        return self.origins[0]

    @property
    def onnx_type(self) -> str:
        return self.origin_types[0]

    @property
    def op_type(self) -> str:
        return self.op.op_type if isinstance(self.op, Op) else self.onnx_type

    @property
    def inputs(self) -> tuple[TensorDesc | None, ...]:
        return tuple(value.desc if value else None for value in self.sources)

    @property
    def outputs(self) -> tuple[TensorDesc, ...]:
        return tuple(value.desc for value in self.results)

    @property
    def reads(self) -> tuple[Value, ...]:
        """The sources that are present."""
        return tuple(value for value in self.sources if value)

    @property
    def is_weight(self) -> bool:
        return self.results[0].is_weight

    @property
    def subgraphs(self) -> tuple["Graph", ...]:
        match self.op:
            case If(then, otherwise):
                return then, otherwise
            case Scan(body) | While(body):
                return (body,)
        return ()

    def value_names(self) -> Iterator[str]:
        """The names of all that it reads and writes."""
        return (value.name for value in (*self.reads, *self.results))


def merged_provenance(nodes: Sequence[Node], results: Sequence[Value]) -> dict[str, Any]:
    """The fields that say where a node comes from, for one that stands for all of `nodes`."""
    own = [node for node in nodes if not node.inserted]
    types = {name: t for node in own or nodes for name, t in zip(node.origins, node.origin_types)}
    held = {v.name: output for n in nodes for v, output in zip(n.results, n.onnx_outputs)}
    return {
        "origins": tuple(types),
        "origin_types": tuple(types.values()),
        "inserted": not own,
        "onnx_outputs": tuple(held.get(value.name) for value in results),
    }


@dataclass(frozen=True, repr=False)
class Graph:
    """Nodes in an order in which they can run.

    Attributes:
        inputs: values that are fed at each call.
        weights: values that are stored, in `arrays`, in their ONNX layouts and dtypes.
        steps: every node, also those that only prepare weights.
        outputs: results in the model's own dtypes and layouts.
        carried: values that a later part of the same model reads, in whatever layout they have.
        fusions: what fusion did to it, and nearly did.
    """

    inputs: tuple[Value, ...]
    weights: tuple[Value, ...]
    steps: tuple[Node, ...]
    outputs: tuple[Value, ...]
    carried: tuple[Value, ...] = ()
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False)
    fusions: tuple[FusionNote, ...] = field(default=(), compare=False)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes that run at each call. Those on weights alone are folded, as by ATC."""
        return tuple(node for node in self.steps if not node.is_weight)

    @cached_property
    def values(self) -> tuple[Value, ...]:
        return *self.inputs, *self.weights, *(v for node in self.steps for v in node.results)

"""One node under edit, and the nodes that a rewrite builds to take its place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from npu_emu.editing.drafting.draft import Draft, discard
from npu_emu.frontend.onnx_io.inference import infer
from npu_emu.frontend.onnx_io.normalise import find_schema
from npu_emu.frontend.onnx_io.values import (
    Unsettled,
    attribute,
    contents,
    dtype_of,
    int64s,
    settled,
)

Operand = ir.Value | np.ndarray | None
Results = ir.Value | np.ndarray | Sequence[Operand]
"""What stands for each output of a node. None is for one that nothing reads."""


class Site:
    """The graph is unchanged until `replace_with` is called."""

    def __init__(self, draft: Draft, node: ir.Node) -> None:
        self.draft, self.node = draft, node
        self.built: list[ir.Node] = []

    def input(self, slot: int) -> Any:
        """The value in that slot, or None."""
        return self.node.inputs[slot] if slot < len(self.node.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def is_read(self, index: int) -> bool:
        """Whether the node has this output, and something reads it."""
        return any(y.uses() or y.is_graph_output() for y in self.node.outputs[index : index + 1])

    def scalar(self, number: float, slot: int = 0) -> np.ndarray:
        """A constant in the dtype of an input."""
        return np.array(number, dtype_of(self.input(slot)))

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        """A new standard node with one output."""
        if find_schema(op_type, self.draft.opset) is None:
            raise Unsettled
        return self.custom(op_type, *inputs, **attributes)

    def cast(self, x: ir.Value, dtype: np.dtype) -> ir.Value:
        to = int(ir.DataType.from_numpy(dtype))
        return x if x.dtype == to else self.op("Cast", x, to=to)

    def custom(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        """The same for any type in the default domain, such as one of ATC's own."""
        return self.build(ir.node(op_type, self.as_values(inputs), attributes))[0]

    def again(self, *inputs: Operand, **attributes: Any) -> Sequence[ir.Value]:
        """The same node with other inputs, if any are given. An attribute of None is removed."""
        node, merged = self.node, {**self.node.attributes, **attributes}
        copy = ir.node(
            node.op_type,
            self.as_values(inputs or node.inputs),
            {name: value for name, value in merged.items() if value is not None},
            domain=node.domain,
            num_outputs=len(node.outputs),
            version=node.version,
        )
        return self.build(copy, [bool(y.name) for y in node.outputs])

    def along(self, op_type: str, x: Operand, axes: Sequence[int], **attributes: Any) -> ir.Value:
        """A Squeeze, an Unsqueeze or a reduction, whose axes became an input at some opset."""
        schema = find_schema(op_type, self.draft.opset)
        if schema and "axes" in schema.attributes:
            return self.op(op_type, x, axes=list(axes), **attributes)
        return self.op(op_type, x, int64s(*axes), **attributes)

    def build(self, node: ir.Node, present: Sequence[bool] = ()) -> Sequence[ir.Value]:
        """Name a new node, and infer its outputs. `present` leaves out optional ones."""
        node.name = self.draft.node_names.claim(f"{self.node.name}/{node.op_type}")
        node.version = node.version or self.draft.opset
        node.meta["is_new"] = True
        for index, value in enumerate(node.outputs):
            is_present = not present or present[index]
            value.name = self.draft.value_names.claim(f"{node.name}_{index}") if is_present else ""
        self.built.append(node)
        infer(node)
        return node.outputs

    def inline(self, graph: ir.Graph, inputs: Sequence[Operand]) -> list[ir.Value]:
        """Build a copy of a subgraph or a function body on these inputs; gives its outputs."""
        copy = graph.clone(allow_outer_scope_values=True)
        own = {
            value: self.draft.constant(settled(contents(value)), name)
            for name, value in copy.initializers.items()
        }
        bound = {**dict(zip(copy.inputs, self.as_values(inputs))), **own}
        results = [bound.get(value, value) for value in copy.outputs]
        copy.outputs.clear()
        for node in copy.all_nodes():
            for slot, value in enumerate(node.inputs):
                node.replace_input_with(slot, bound.get(value, value) if value else None)
        for inner in copy.subgraphs():
            self._rename(inner)
        for node in list(copy):
            copy.remove(node)
            self.build(node, [bool(y.name) for y in node.outputs])
        return results  # type: ignore[return-value]

    def replace_with(self, results: Results) -> None:
        """Each result takes the name of its tensor, and the first one's node that of the node."""
        node, graph = self.node, self.node.graph
        assert graph is not None
        pairs: dict[ir.Value, ir.Value] = {}
        listed = [results] if isinstance(results, ir.Value | np.ndarray) else results
        for old, new in zip(node.outputs, self.as_values(listed)):
            if new is None or not old.name:
                continue
            is_own = new.producer() in self.built and new not in pairs.values()
            pairs[old] = self.op("Identity", new) if old.is_graph_output() and not is_own else new
        graph.insert_after(node, self.built)
        for index, (old, new) in enumerate(reversed(pairs.items()), 1):
            ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)
            if (producer := new.producer()) in self.built:
                new.name, new.type = old.name, new.type or old.type
                new.shape = old.shape if new.shape is None else new.shape
                if producer and index == len(pairs):
                    producer.name = node.name
        discard(node)

    def abandon(self) -> None:
        while self.built:
            discard(self.built.pop())

    def as_values(self, operands: Sequence[Operand]) -> list[ir.Value | None]:
        name = f"{self.node.name}/constant"
        return [self.draft.constant(x, name) if isinstance(x, np.ndarray) else x for x in operands]

    def _rename(self, graph: ir.Graph) -> None:
        for node in graph:
            node.name = self.draft.node_names.claim(node.name or node.op_type)
        for value in (
            *graph.inputs,
            *graph.initializers.values(),
            *(y for n in graph for y in n.outputs),
        ):
            value.name = value.name and self.draft.value_names.claim(value.name)

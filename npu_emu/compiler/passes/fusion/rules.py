"""What a fusion rule is, and what it may ask and emit while it replaces a match."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from npu_emu.compiler.graph import Names, Node, Value
from npu_emu.compiler.graph.analysis import UseIndex
from npu_emu.compiler.graph.rewrite import Match, Pattern
from npu_emu.compiler.passes.target import Target
from npu_emu.ops import Op
from npu_emu.ops.core.folding import fold


class NearMiss(Exception):
    """The nodes have a pattern's form but break one of its conditions, which the message gives."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise NearMiss(otherwise)


class Fuser:
    """Serves one match. `weight_nodes` collects the nodes that prepare the new node's weights."""

    def __init__(
        self,
        match: Match,
        index: UseIndex,
        arrays: Mapping[str, np.ndarray],
        names: Names,
        target: Target,
    ) -> None:
        self.match, self.index = match, index
        self.is_exact = target.numerics.is_reference or any(map(target.is_exact, match.members))
        self.weight_nodes: list[Node] = []
        self._arrays, self._names = arrays, names

    def scalar(self, value: Value) -> float | None:
        """What a weight of one element holds in the file; None for any other value."""
        contents = self._contents(value)
        return None if contents is None else float(contents.item())

    def weights(self, op: Op, *sources: Value) -> list[Value]:
        """Apply `op` to weights. It runs once, in the model's dtypes, and takes gradients."""
        root = self.match.root
        name = self._names.claim(f"{root.onnx_name}/{op.op_type}")
        results = [
            Value(self._names.claim(f"{name}:{at}"), desc.plain(), is_weight=True)
            for at, desc in enumerate(op.infer(*(value.desc for value in sources)).outputs)
        ]
        self.weight_nodes.append(
            Node(name, op, sources, tuple(results), root.origins, root.origin_types)
        )
        return results

    def weight(self, op: Op, *sources: Value) -> Value:
        return self.weights(op, *sources)[0]

    def named_after(self, node: Node, op_type: str) -> str:
        return self._names.claim(f"{node.onnx_name}/{op_type}")

    def _contents(self, value: Value) -> np.ndarray | None:
        if not value.is_weight or value.desc.size != 1:
            return None
        node = self.index.producer(value)
        if node is None or not isinstance(node.op, Op):
            return self._arrays.get(value.name)
        operands = [self._contents(source) for source in node.reads]
        if any(operand is None for operand in operands):
            return None
        return fold(node.op, operands)[node.results.index(value)]


class FusionRule(NamedTuple):
    """`replace` gives the node that stands for a match of `pattern`, or None for no match.

    It may also raise `NearMiss`, which the report then shows.
    """

    name: str
    pattern: Pattern
    replace: Callable[[Fuser], Node | None]

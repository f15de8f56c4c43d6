"""Several lowered nodes as one operator: a fused kernel, or a chain that is tiled depth first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax import Array

from npu_emu.compiler.graph.ir import Graph, Node, Value, merged_provenance
from npu_emu.compiler.graph.walk import run_graph
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Descs, Signature, Tensors
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import widened_dtype


@dataclass(frozen=True)
class Region(Op):
    """Runs `body`, whose nodes already have their dtypes and formats.

    With `rounds_each_node`, every result is rounded as if it were stored, so the region computes
    exactly what its nodes would. Without it, results stay in float32 until the region ends.
    Only its first node may take indices. A fused kernel has a `kernel_type` as its op type.
    """

    body: Graph
    rounds_each_node: bool = True
    kernel_type: str = ""

    @property
    def op_type(self) -> str:
        return self.kernel_type or "+".join(node.op_type for node in self.body.steps)

    def layouts(self, *inputs: TensorDesc) -> Descs:
        return tuple(value.desc for value in self.body.inputs)

    def result_dtype(self, *inputs: TensorDesc) -> tuple[np.dtype, ...]:
        return tuple(value.dtype for value in self.body.outputs)

    def kernel(self, *inputs: Tensor, numerics: Numerics) -> list[Tensor]:
        def evaluate(node: Node, operands: Tensors) -> Sequence[Tensor]:
            assert isinstance(node.op, Op)
            outputs = node.outputs
            if not self.rounds_each_node:
                outputs = tuple(desc.with_dtype(widened_dtype(desc.dtype)) for desc in outputs)
            return node.op.run_in(operands, outputs, numerics)

        return run_graph(self.body, self._env(inputs), evaluate)

    def bad_index(self, *inputs: Any) -> Array | None:
        first, env = self.body.steps[0], self._env(inputs)
        return member_ops(self)[0].bad_index(*(v and env[v.name] for v in first.sources))

    def _env(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        return {value.name: tensor for value, tensor in zip(self.body.inputs, inputs)}


def member_ops(op: Op) -> tuple[Op, ...]:
    """The operators in a region, or else `op` alone."""
    if not isinstance(op, Region):
        return (op,)
    return tuple(node.op for node in op.body.steps if isinstance(node.op, Op))


def member_signatures(op: Op, signature: Signature) -> list[tuple[Op, Signature]]:
    """`member_ops`, each with the layouts in which it reads and writes."""
    if not isinstance(op, Region):
        return [(op, signature)]
    steps = op.body.steps
    return [(n.op, Signature(n.inputs, n.outputs)) for n in steps if isinstance(n.op, Op)]


def takes_indices(op: Op) -> bool:
    return type(member_ops(op)[0]).bad_index is not Op.bad_index


def as_region(
    name: str,
    nodes: Sequence[Node],
    results: Sequence[Value],
    *,
    rounds_each_node: bool,
    op_type: str = "",
) -> Node:
    """One node that gives `results`, which `nodes` compute.

    Each read of an outside value becomes an input of its own, so that a tiling can cut it in its
    own way. Inner names are numbers, so that equal regions share their compiled code.
    """
    sources: list[Value] = []
    inputs: list[Value] = []
    made: dict[str, Value] = {}

    def inner(value: Value) -> Value:
        if value.name in made:
            return made[value.name]
        sources.append(value)
        inputs.append(Value(f"x{len(inputs)}", value.desc))
        return inputs[-1]

    steps = []
    for number, node in enumerate(nodes):
        reads = tuple(value and inner(value) for value in node.sources)
        writes = tuple(Value(f"{number}:{at}", desc) for at, desc in enumerate(node.outputs))
        made |= zip((value.name for value in node.results), writes)
        steps.append(Node(str(number), node.op, reads, writes))
    body = Graph(tuple(inputs), (), tuple(steps), tuple(made[value.name] for value in results))
    region = Node(name, Region(body, rounds_each_node, op_type), tuple(sources), tuple(results))
    return replace(region, **merged_provenance(nodes, results))

"""How many candidates pass each step that selects, in both runs."""

from dataclasses import dataclass

import numpy as np

from npu_emu.compiler.graph import Node
from npu_emu.layout.tensor import to_numpy
from npu_emu.ops import Op
from npu_emu.ops.tensor.selection import TopKV2
from npu_emu.runtime.stepping import Step
from npu_emu.target.numerics.dtypes import is_integer


@dataclass(frozen=True)
class Survivors:
    """How many candidates pass one step in each run, and for TopK how many are the same ones."""

    node: str
    op_type: str
    sample: int
    emulated: int
    reference: int
    shared: int | None


def selects(node: Node) -> bool:
    return isinstance(node.op, Op) and node.op.selects


def suppresses(node: Node) -> bool:
    return isinstance(node.op, Op) and node.op.suppresses


def survivors(emulated: Step, reference: Step, sample: int) -> Survivors | None:
    """A selecting op gives its picks (TopK), or else their count, as its last output."""
    node, op, last = emulated.node, emulated.node.op, emulated.node.outputs[-1]
    gives_count = len(node.outputs) > 1 and last.rank <= 1 and is_integer(last.dtype)
    if not selects(node) or not (gives_count or isinstance(op, TopKV2)):
        return None
    x, y = (to_numpy(step.outputs[-1]) for step in (emulated, reference))
    if not isinstance(op, TopKV2):
        return Survivors(node.onnx_name, node.onnx_type, sample, int(x.sum()), int(y.sum()), None)
    shared = None
    if x.shape == y.shape:
        both = np.sort(np.concatenate([x, y], op.dim), op.dim)
        shared = int(np.count_nonzero(np.diff(both, axis=op.dim) == 0))
    return Survivors(node.onnx_name, node.onnx_type, sample, x.size, y.size, shared)

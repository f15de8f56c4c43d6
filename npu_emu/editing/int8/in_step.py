"""Runs a QDQ model and its deploy model so that a tie in one rounding cannot set them apart.

Their sums differ in the last bit, which now and then moves a value by a whole step, and later
layers magnify that. So each AscendQuant is checked against its QuantizeLinear, and then passes on
the latter's integers.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from npu_emu.compiler.graph import Node
from npu_emu.errors import require
from npu_emu.layout import Tensor
from npu_emu.layout.tensor import to_numpy
from npu_emu.ops import Op
from npu_emu.ops.convert.ascend_quant import AscendQuant
from npu_emu.ops.convert.quantisation import Quantize
from npu_emu.ops.core.operands import Tensors
from npu_emu.runtime import Model
from npu_emu.runtime.compiler import Compiler
from npu_emu.runtime.stepping import Stepper

# A float bias is rounded to a unit of the sums, which is far less than a step of the next layer.
TOLERANCE = 2e-3
_MOST_MOVED = 0.02

Integers = dict[str, list[np.ndarray]]
"""What each QuantizeLinear gave, as int8, on each of its runs."""


def is_converted(original: Model, adapted: Model) -> bool:
    def names(model: Model, op_type: str) -> set[str]:
        graphs = model.compiler.source.graph.walk()
        return {node.name for graph in graphs for node in graph.nodes if node.op_type == op_type}

    return bool(names(original, "QuantizeLinear") & names(adapted, "AscendQuant"))


class InStep(Stepper):
    """Adds to `integers` at each QuantizeLinear, and takes from them at its AscendQuant."""

    def __init__(self, compiler: Compiler, feeds: Mapping[str, Any], integers: Integers) -> None:
        self._integers: Integers = {}  # The stages that settle sizes run now, and do not count.
        super().__init__(compiler, feeds, checks_indices=True)
        self._integers = integers

    def apply(self, op: Op, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        results = super().apply(op, node, inputs)
        if not isinstance(op, Quantize | AscendQuant):
            return results
        [result], name = results, node.onnx_name
        own = to_numpy(result).astype(np.int32) - 128 * (result.desc.dtype == np.uint8)
        if isinstance(op, Quantize):
            self._integers.setdefault(name, []).append(own.astype(np.int8))
            return results
        if not self._integers.get(name):
            return results
        wanted = self._integers[name].pop(0)
        require(wanted.shape == own.shape, f"node {name!r} gives another shape")
        moves = np.abs(own - wanted)
        require(
            moves.max(initial=0) <= 1 and moves.sum() <= max(_MOST_MOVED * moves.size, 1),
            f"node {name!r} gives other integers, {np.count_nonzero(moves):,} of {moves.size:,}",
        )
        return [Tensor(jnp.asarray(result.desc.blocking.pack(wanted)), result.desc)]

"""How far a model's outputs move when its nodes round the other way."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from npu_emu.checks.distances import gap
from npu_emu.checks.tiling.bounds import finite, is_exact
from npu_emu.compiler.graph import Node
from npu_emu.compiler.graph.walk import bind_arrays
from npu_emu.layout import Tensor
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Tensors
from npu_emu.runtime.executor import Executor
from npu_emu.target.numerics.dtypes import is_float
from npu_emu.tiling import Plan
from npu_emu.tiling.schedule.regions import bind_node

_NUDGED_RUNS = 4


def effect_of_rounding(plan: Plan, feeds: Mapping[str, Any]) -> dict[str, float]:
    """For each output, the most that it moves if each rounded result moves by about one step."""
    graph, numerics = plan.subject.graph, plan.subject.numerics

    def outputs(executor: Executor) -> dict[str, np.ndarray]:
        env = bind_arrays(graph, feeds)
        executor.run(graph, env)
        results = plan.subject.results({name: tensor.data for name, tensor in env.items()})
        return {name: finite(y, y.dtype) for name, y in results.items()}

    still, nudger = outputs(Executor(numerics)), _Nudger(numerics, checks_indices=False)
    nudged = [outputs(nudger) for _ in range(_NUDGED_RUNS)]
    return {
        name: max(float(gap(run[name], y).max(initial=0)) for run in nudged)
        for name, y in still.items()
    }


class _Nudger(Executor):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._rng = np.random.default_rng(0)

    def apply(self, op: Op, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        outputs = super().apply(op, node, inputs)
        return (
            outputs
            if node.is_weight or is_exact(bind_node(node))
            else [*map(self._nudged, outputs)]
        )

    def _nudged(self, tensor: Tensor) -> Tensor:
        if not is_float(tensor.desc.dtype):
            return tensor
        data = np.asarray(tensor.data)
        wide = data.astype(np.float64)
        steps = self._rng.integers(-1, 2, data.shape) * float(jnp.finfo(data.dtype).eps)
        return Tensor((wide * (1 + steps)).astype(data.dtype), tensor.desc)  # type: ignore[arg-type]

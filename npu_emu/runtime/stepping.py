"""Runs a model one node at a time, inside its loops and branches too.

Each kernel is compiled at most once for its shapes and dtypes. So runs that differ in the dtypes of
some nodes share their code, and only the tensors that are still needed are held.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from npu_emu.compiler.graph import Graph, Node
from npu_emu.compiler.graph.walk import Env, bind_arrays
from npu_emu.layout import Tensor
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Tensors
from npu_emu.runtime.compiler import Compiler
from npu_emu.runtime.eager import run_eagerly
from npu_emu.runtime.executor import Executor, IndexCheck
from npu_emu.runtime.program import Program
from npu_emu.runtime.width import uses_x64
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import x64_scope


@dataclass(frozen=True)
class Step:
    """A node of the model that has just run.

    Attributes:
        sources: its inputs as they were before the conversions that lowering put in.
        used: for each output, whether it is one of an ONNX node's, or is read later.
    """

    node: Node
    sources: Tensors
    inputs: Tensors
    outputs: Sequence[Tensor]
    used: tuple[bool, ...]


Observer = Callable[[Step], None]


class PreparedWeights:
    """The results of the nodes that prepare weights, for runs of one source to share.

    It holds at most three times the bytes of the stored weights, and drops the least recent first.
    """

    def __init__(self, compiler: Compiler) -> None:
        stored = (x for graph in compiler.source.graph.walk() for x in graph.constants.values())
        self._room = 3 * sum(array.nbytes for array in stored) + (1 << 24)
        self._entries: dict[Hashable, tuple[Tensors, Sequence[Tensor]]] = {}

    def get(
        self, node: Node, inputs: Tensors, compute: Callable[[], Sequence[Tensor]]
    ) -> Sequence[Tensor]:
        # An entry keeps its inputs alive, so their identities stay theirs.
        key = node.op, node.outputs, tuple(x and id(x.data) for x in inputs)
        entry = self._entries.pop(key, None)
        if entry is None:
            entry = inputs, compute()
            self._room -= _held_bytes(entry[1])
        self._entries[key] = entry
        while self._room < 0:
            _, dropped = self._entries.pop(next(iter(self._entries)))
            self._room += _held_bytes(dropped)
        return entry[1]


def _held_bytes(tensors: Sequence[Tensor]) -> int:
    """With an allowance for the objects, so that tiny results cannot pile up."""
    return sum(tensor.desc.nbytes + 2048 for tensor in tensors)


class Stepper(Executor):
    """One run of a model on `feeds`. An index out of range is clamped, unless `checks_indices`."""

    def __init__(
        self,
        compiler: Compiler,
        feeds: Mapping[str, Any],
        *,
        checks_indices: bool = False,
        weights: PreparedWeights | None = None,
    ) -> None:
        super().__init__(compiler.numerics, checks_indices=checks_indices)
        self.compiler, self.feeds, self._weights = compiler, feeds, weights
        self._observer: Observer | None = None
        specialization, _ = compiler.specialize(feeds, self._run_stage)
        self.graph, self.depends_on_data = specialization.graph, bool(specialization.answers)
        self._x64 = uses_x64(self.graph)

    def steps(self, observer: Observer | None = None) -> Iterator[Step]:
        """The nodes of the main graph. `observer` also sees those in subgraphs, on each trip."""
        self._observer, self._env = observer, bind_arrays(self.graph, self.feeds)
        return self._steps(self.graph, self._env)

    def finish(self, observer: Observer | None = None) -> dict[str, np.ndarray]:
        """Take all steps, and give the outputs."""
        _exhaust(self.steps(observer))
        return self.outputs()

    def outputs(self) -> dict[str, np.ndarray]:
        """The model's outputs, once `steps` has ended."""
        arrays = (np.asarray(self._env[value.name].data) for value in self.graph.outputs)
        return dict(zip(self.compiler.output_names, arrays))

    def numerics_of(self, node: Node) -> Numerics:
        return self.compiler.options.target.numerics_of(node)

    def evaluate(self, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        # Without jit, JAX runs its loops and branches in Python, where each trip can be observed.
        with x64_scope(self._x64), jax.disable_jit(not isinstance(node.op, Op)):
            return super().evaluate(node, inputs)

    def apply(self, op: Op, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        compute = partial(super().apply, op, node, inputs)
        return (
            self._weights.get(node, inputs, compute)
            if self._weights and node.is_weight
            else compute()
        )

    run_kernel = staticmethod(run_eagerly)

    def run_body(self, body: Graph, env: Env) -> tuple[list[Tensor], list[IndexCheck]]:
        with jax.disable_jit(False):
            _exhaust(self._steps(body, env))
        return [env[value.name] for value in body.outputs], []

    def _run_stage(self, stage: Program, arrays: dict[str, Any]) -> None:
        graph = stage.graph
        self._x64, env = uses_x64(graph), bind_arrays(graph, arrays)
        self.run(graph, env)
        arrays |= {value.name: env[value.name].data for value in (*graph.outputs, *graph.carried)}

    def _steps(self, graph: Graph, env: Env) -> Iterator[Step]:
        unconverted: dict[str, Tensor | None] = {}
        for node, inputs, outputs in self.walk(graph, env):
            sources = tuple(
                unconverted.get(v.name, x) if v else None for v, x in zip(node.sources, inputs)
            )
            unconverted = {name: x for name, x in unconverted.items() if name in env}
            if node.inserted:
                unconverted[node.results[0].name] = sources[0]
            elif not node.is_weight:
                named = node.onnx_outputs or (None,) * len(outputs)
                used = tuple(bool(n) or v.name in env for n, v in zip(named, node.results))
                step = Step(node, sources, inputs, outputs, used)
                if self._observer:
                    with x64_scope(self._x64):
                        self._observer(step)
                yield step


def _exhaust(steps: Iterator[Step]) -> None:
    for _ in steps:
        pass

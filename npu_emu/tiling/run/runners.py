"""Runs a graph under its nodes' schedules: compiled as one program, or node by node on a mesh."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
from jax import Array
from jax.sharding import Mesh

from npu_emu._base.jax_internals import eval_context, is_traced
from npu_emu.compiler.graph import Graph, Node
from npu_emu.compiler.graph.region import takes_indices
from npu_emu.compiler.graph.walk import Env, bind_arrays
from npu_emu.layout import Tensor
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Tensors
from npu_emu.runtime.executor import Executor
from npu_emu.runtime.program import Program
from npu_emu.runtime.width import at_full_width, uses_x64
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import x64_scope
from npu_emu.tiling.run.collectives import Shards, collect, distribute, replicate
from npu_emu.tiling.run.local import Tiled
from npu_emu.tiling.run.sharded import Placed, place, run_sharded
from npu_emu.tiling.schedule.nest import Schedule
from npu_emu.tiling.schedule.partitions import Sharding, input_shardings, output_shardings
from npu_emu.tiling.schedule.regions import bind_node

Schedules = Mapping[str, Schedule]
"""The schedule of each node that is cut, by the node's name."""


class TiledRunner:
    """On one device. Each node that is cut becomes a `Tiled` operator."""

    def __init__(self, graph: Graph, schedules: Schedules, numerics: Numerics) -> None:
        self.numerics = numerics
        self._cut = {
            node.name: replace(node, op=Tiled(bind_node(node), schedules[node.name]))
            for node in graph.nodes
            if node.name in schedules
        }
        steps = tuple(self._cut.get(node.name, node) for node in graph.steps)
        self._program = Program(replace(graph, steps=steps), numerics)

    def run(self, env: dict[str, Any], params: Mapping[str, Any]) -> None:
        """Adds the graph's outputs to `env`, which has its inputs."""
        if not params and not is_traced(env):
            self._program.run(env)
        else:
            self._program.apply(env, params)

    def run_node(self, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        return Executor(self.numerics, checks_indices=False).evaluate(self._cut[node.name], inputs)


class ShardedRunner:
    """On a mesh. A value stays sharded as its producer left it, until a reader needs otherwise.

    XLA's CPU collectives deadlock once 32 programs are queued. So each node is waited for, and
    under a transformation, whose backward pass we cannot wait in, all nodes are one program.
    """

    def __init__(self, graph: Graph, schedules: Schedules, numerics: Numerics, mesh: Mesh) -> None:
        self.graph, self.schedules, self.numerics, self.mesh = graph, schedules, numerics, mesh
        self.reads = {n: input_shardings(s.bound, s.tile_loops) for n, s in schedules.items()}
        self._written = {
            node.results[index].name: sharding
            for node in graph.nodes
            if (schedule := schedules.get(node.name))
            for index, sharding in output_shardings(schedule.bound, schedule.tile_loops).items()
        }
        self._per_call = replace(graph, steps=graph.nodes)
        self._with_own_weights = _MeshExecutor(self, checks_indices=True)
        self._as_one_program = jax.jit(self._outputs)

    def run(self, env: dict[str, Any], params: Mapping[str, Any]) -> None:
        if is_traced((env, params)):
            with x64_scope(uses_x64(self.graph)):
                inputs = at_full_width(self.graph, env)
                env |= self._as_one_program(inputs, {**self.graph.arrays, **params})
        else:
            with eval_context(), x64_scope(uses_x64(self.graph)):
                env |= self._outputs(env, params)

    def run_node(self, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        """One node on whole tensors, which are first sharded as they would be in `run`."""
        arriving = tuple(
            distribute(x, self._written[v.name], self.mesh)
            if v and x and v.name in self._written
            else x
            for v, x in zip(node.sources, inputs)
        )
        executor = _MeshExecutor(self, checks_indices=False)
        return list(map(executor.whole, executor.evaluate(node, arriving)))

    def _outputs(self, arrays: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Array]:
        if params or is_traced(arrays):
            executor, env = _MeshExecutor(self, checks_indices=False), self._prepare(params)
        else:
            executor, env = self._with_own_weights, dict(self._own_weights)
        env |= {value.name: Tensor(arrays[value.name], value.desc) for value in self.graph.inputs}
        outputs = zip(self.graph.outputs, executor.run(self._per_call, env))
        return {value.name: executor.whole(output).data for value, output in outputs}

    @cached_property
    def _own_weights(self) -> Env:
        return self._prepare({})

    def _prepare(self, params: Mapping[str, Any]) -> Env:
        """The weights in the forms in which the nodes read them."""
        graph = self.graph
        read = (*(value for node in graph.nodes for value in node.reads), *graph.outputs)
        wanted = tuple(dict.fromkeys(value for value in read if value.is_weight))
        steps = tuple(node for node in graph.steps if node.is_weight)
        preparation = replace(graph, inputs=(), steps=steps, outputs=wanted, carried=())
        executor = Executor(self.numerics, checks_indices=False)
        prepared = executor.run(preparation, bind_arrays(preparation, params))
        return {value.name: tensor for value, tensor in zip(wanted, prepared)}


class _MeshExecutor(Executor):
    """Its tensors are on every device, or are `Shards`. It puts each weight on the mesh once."""

    def __init__(self, runner: ShardedRunner, *, checks_indices: bool) -> None:
        super().__init__(runner.numerics, checks_indices=checks_indices)
        self._schedules, self._reads, self._mesh = runner.schedules, runner.reads, runner.mesh
        self._placed_weights: dict[tuple[str, Sharding], Placed] = {}

    def evaluate(self, node: Node, inputs: tuple[Any, ...]) -> Sequence[Any]:
        operands = tuple(self._placed(node, index, x) for index, x in enumerate(inputs))
        schedule = self._schedules.get(node.name)
        if schedule is None:
            outputs = super().evaluate(node, tuple(self.whole(x) if x else None for x in operands))
            return jax.block_until_ready(outputs)
        assert isinstance(node.op, Op)
        if self.checks_indices and takes_indices(node.op):
            self.check_indices(node.op, node, tuple(self.whole(x) if x else None for x in inputs))
        return jax.block_until_ready(
            run_sharded(schedule.bound, schedule.tile_loops, operands, self._mesh, self.numerics)
        )

    def whole(self, x: Tensor | Shards) -> Tensor:
        whole = collect(x, self._mesh) if isinstance(x, Shards) else replicate(x, self._mesh)
        return jax.block_until_ready(whole)

    def _placed(self, node: Node, index: int, x: Placed) -> Placed:
        value, wanted = node.sources[index], self._reads.get(node.name, {}).get(index, ())
        if not (value and isinstance(x, Tensor)):
            return x
        if not value.is_weight:
            return place(x, wanted, self._mesh)
        if (value.name, wanted) not in self._placed_weights:
            self._placed_weights[value.name, wanted] = place(x, wanted, self._mesh)
        return self._placed_weights[value.name, wanted]

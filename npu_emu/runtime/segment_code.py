"""The compiled code of one segment, which equal segments share."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import cached_property, lru_cache
from typing import Any
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
from jax import Array

from npu_emu._base.jax_internals import (
    eval_context,
    is_traced,
    never_inlined,
    outermost_jit,
    tuned_jit,
)
from npu_emu.compiler.graph import Graph, Value
from npu_emu.compiler.graph.walk import bind_arrays
from npu_emu.runtime.executor import (
    IndexCheck,
    JustInTimeExecutor,
    TracingExecutor,
    WatchingExecutor,
)
from npu_emu.runtime.hoisting import Hoisted
from npu_emu.runtime.width import uses_x64
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import x64_scope


class SegmentCode:
    """A segment's structure as functions: `pure`, of raw weights, and a call, of prepared ones.

    `checked_steps` and `watched_steps` are known once it is `hoisted`. Only a call that `watches`
    has any of the last.
    """

    def __init__(self, graph: Graph, numerics: Numerics, watches: bool) -> None:
        self.graph, self.numerics, self.x64 = graph, numerics, uses_x64(graph)
        self._watches = watches
        self.watched_steps: list[int] = []
        self.checked_steps: list[int]
        self._is_compiled = False
        self.pure = tuned_jit(
            lambda arrays: _trace(graph, JustInTimeExecutor(graph, numerics), arrays)[0]
        )

    @cached_property
    def hoisted(self) -> Hoisted:
        with eval_context(), x64_scope(self.x64):
            weights, inputs = map(_abstract, (self.graph.weights, self.graph.inputs))
            return Hoisted(self._outputs_and_flags, weights, inputs)

    @cached_property
    def _outermost(self) -> Any:
        return outermost_jit(self.hoisted.run)

    @cached_property
    def _nested(self) -> Any:
        return never_inlined(self.hoisted.run)  # It then compiles and fuses as it does alone.

    def __call__(self, prepared: list[Array], inputs: list[Any]) -> list[Array]:
        """The outputs, a flag for each of `checked_steps`, and one array for `watched_steps`.

        It can be traced, but its operators' own derivatives are lost in hoisting.
        """
        if is_traced((prepared, inputs)):
            with x64_scope(self.x64):
                return self._nested(prepared, inputs)
        with eval_context(), x64_scope(self.x64):
            return self._outermost(prepared, inputs)

    def compile_in(self, threads: Executor) -> None:
        """Trace here, and leave XLA's part to `threads`. The call finds it in JAX's caches."""
        if self._is_compiled:
            return
        with eval_context(), x64_scope(self.x64):
            lowered = self._outermost.lower(*self.hoisted.abstract_arguments)

        def compile_lowered() -> None:
            with x64_scope(self.x64):
                lowered.compile()

        threads.submit(compile_lowered)
        self._is_compiled = True

    def _outputs_and_flags(self, weights: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
        executor = (WatchingExecutor if self._watches else TracingExecutor)(
            self.graph, self.numerics
        )
        outputs, checks = _trace(self.graph, executor, [*inputs, *weights])
        self.checked_steps = [int(check.node.name) for check in checks]
        outputs += [check.failed for check in checks]
        if isinstance(executor, WatchingExecutor) and executor.at_limit:
            self.watched_steps = list(map(int, executor.at_limit))
            outputs.append(jnp.stack(list(executor.at_limit.values())))
        return outputs


def _abstract(values: Sequence[Value]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(value.desc.shape, value.dtype) for value in values]


def _trace(
    graph: Graph, executor: TracingExecutor, arrays: Sequence[Array]
) -> tuple[list[Array], list[IndexCheck]]:
    """The graph's outputs and its index checks, from its inputs followed by its weights."""
    names = (value.name for value in (*graph.inputs, *graph.weights))
    outputs = executor.run(graph, bind_arrays(graph, dict(zip(names, arrays, strict=True))))
    return [output.data for output in outputs], executor.index_checks


_IN_USE: WeakValueDictionary[tuple[Graph, Numerics, bool], SegmentCode] = WeakValueDictionary()


@lru_cache(maxsize=16)
def code_for(graph: Graph, numerics: Numerics, watches: bool) -> SegmentCode:
    """Equal segments share their code while any program holds it, and the latest few for longer."""
    return _IN_USE.setdefault((graph, numerics, watches), SegmentCode(graph, numerics, watches))

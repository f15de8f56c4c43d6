"""The compiled code of one segment, which equal segments and later processes share."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import jax
from jax import Array

from npu_emu._jax import eval_context, lower_for_storage, outermost_jit, tuned_jit
from npu_emu.caching import DiskCache, is_storable
from npu_emu.graph import Graph, Value
from npu_emu.graph.walk import bind_arrays
from npu_emu.numerics import Numerics
from npu_emu.numerics.dtypes import x64_scope
from npu_emu.runtime.executor import IndexCheck, JustInTimeExecutor, TracingExecutor
from npu_emu.runtime.hoisting import Hoisted, Preparation
from npu_emu.runtime.width import uses_x64

_ON_DISK = DiskCache("segments", limit=512)


class Interface(NamedTuple):
    """What the code takes and gives: prepared weights, and a flag for each of `checked_steps`."""

    preparation: Preparation
    checked_steps: Sequence[int]


class SegmentCode:
    """A segment's structure as two functions: `pure`, of raw weights, and a call, of prepared ones.

    `interface` and the call are ready once `compile_in` has run.
    """

    def __init__(self, graph: Graph, numerics: Numerics) -> None:
        self.graph, self.numerics, self.x64 = graph, numerics, uses_x64(graph)
        self.interface: Interface
        self._stored: jax.stages.Compiled | None = None
        self.pure = tuned_jit(
            lambda arrays: _trace(graph, JustInTimeExecutor(graph, numerics), arrays)[0]
        )

    def __call__(self, prepared: list[Array], inputs: list[Any]) -> list[Array]:
        """The outputs, and then the flags. Only jit can follow an input to a device of its own."""
        with eval_context(), x64_scope(self.x64):
            if self._stored and not any(getattr(x, "committed", False) for x in inputs):
                return self._stored(prepared, inputs)
            return self._jitted(prepared, inputs)

    def compile_in(self, threads: Executor) -> None:
        """Load it, or else trace here and leave XLA's part to `threads`."""
        if hasattr(self, "interface"):
            return
        with eval_context(), x64_scope(self.x64):
            path = _ON_DISK.path_for(self.graph, self.numerics)
            if stored := _ON_DISK.read(path):
                self._stored, self.interface = stored
                return
            hoisted, checked_steps = self._traced
            interface = Interface(hoisted.preparation, checked_steps)
            arguments, compile_code = hoisted.abstract_arguments, None
            if path and is_storable(interface):
                compile_code = lower_for_storage(hoisted.run, *arguments)
            if not compile_code:  # `_jitted` will find its code in JAX's caches.
                path, compile_code = None, self._jitted.lower(*arguments).compile
        self.interface = interface

        def compile_and_store() -> None:
            with x64_scope(self.x64):
                compiled = compile_code()
            if path:
                self._stored = compiled
                _ON_DISK.write(path, (compiled, interface))

        threads.submit(compile_and_store)

    @cached_property
    def _traced(self) -> tuple[Hoisted, list[int]]:
        graph, checked_steps = self.graph, list[int]()

        def outputs_and_flags(weights: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
            executor = TracingExecutor(graph, self.numerics)
            outputs, checks = _trace(graph, executor, [*inputs, *weights])
            checked_steps.extend(int(check.node.name) for check in checks)
            return outputs + [check.failed for check in checks]

        def abstract(values: Sequence[Value]) -> list[jax.ShapeDtypeStruct]:
            return [jax.ShapeDtypeStruct(value.desc.shape, value.dtype) for value in values]

        hoisted = Hoisted(outputs_and_flags, abstract(graph.weights), abstract(graph.inputs))
        return hoisted, checked_steps

    @cached_property
    def _jitted(self) -> Any:
        return outermost_jit(self._traced[0].run)


def _trace(
    graph: Graph, executor: TracingExecutor, arrays: Sequence[Array]
) -> tuple[list[Array], list[IndexCheck]]:
    """The graph's outputs and its index checks, from its inputs followed by its weights."""
    names = (value.name for value in (*graph.inputs, *graph.weights))
    outputs = executor.run(graph, bind_arrays(graph, dict(zip(names, arrays, strict=True))))
    return [output.data for output in outputs], executor.index_checks


_IN_USE: WeakValueDictionary[tuple[Graph, Numerics], SegmentCode] = WeakValueDictionary()


@lru_cache(maxsize=16)
def code_for(graph: Graph, numerics: Numerics) -> SegmentCode:
    """Equal segments share their code while any program holds it, and the latest few for longer."""
    return _IN_USE.setdefault((graph, numerics), SegmentCode(graph, numerics))

"""The growing graph of device ops on origin layouts, for one set of input shapes."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npu_emu._base import limits
from npu_emu.compiler.graph import Control, Graph, Names, Node, Value
from npu_emu.compiler.graph.analysis import ancestry
from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.ops import Op
from npu_emu.ops.core.folding import fold

StageRunner = Callable[[Graph], np.ndarray | None]
"""Runs a stage of the model, and gives its one output; None if that is not known yet."""


class Builder:
    """Records nodes, folds those on constants, and cuts the graph into stages.

    When a parser needs the contents of a tensor that depends on the model's inputs, all that
    is recorded so far becomes a stage, and `run_stage` runs it.

    Attributes:
        open_bodies: how many loop bodies are being parsed once for all their trips.
        draws: how often each random node has drawn, as it does on each trip of an unrolled loop.
    """

    def __init__(self, names: Names, run_stage: StageRunner) -> None:
        self.names = names
        self.nodes: list[Node] = []
        self.open_bodies = 0
        self.draws: Counter[str] = Counter()
        self._run_stage = run_stage
        self._position: dict[str, int] = {}
        self._stored: dict[str, np.ndarray] = {}
        self._params: set[str] = set()
        self._answers: dict[str, np.ndarray | None] = {}
        self._computed: set[str] = set()
        self._per_iteration: set[str] = set()

    def constant(self, array: np.ndarray, name: str = "constant") -> Value:
        value = Value(self.names.claim(name), TensorDesc(array.shape, array.dtype), True)
        self._stored[value.name] = array
        return value

    def param(self, array: np.ndarray, name: str) -> Value:
        """A weight under its own name, which the caller may replace, and so is never folded."""
        self._params.add(name)
        self._stored[name] = array
        return Value(name, TensorDesc(array.shape, array.dtype), True)

    def placeholder(self, desc: TensorDesc) -> Value:
        """An input of a loop's body."""
        value = Value(self.names.claim("state"), desc)
        self._per_iteration.add(value.name)
        return value

    def known(self, value: Value) -> np.ndarray | None:
        return None if value.name in self._params else self._stored.get(value.name)

    def add(self, op: Op, sources: Sequence[Value | None], origin: tuple[str, str]) -> list[Value]:
        """Apply `op`, for the ONNX node whose name and type are `origin`."""
        outputs = op.infer(*(value.desc if value else None for value in sources)).outputs
        for desc in outputs:
            limits.check_fits_memory(f"its result {desc.plain()}", desc.nbytes)
        present = [value for value in sources if value]
        if all(self.known(value) is not None for value in present):
            arrays = fold(op, [self._stored[value.name] if value else None for value in sources])
            return [self.constant(array, f"{origin[0]}:0") for array in arrays]
        descs = [desc.plain() for desc in outputs]
        return self.record(op, sources, descs, origin, all(value.is_weight for value in present))

    def record(
        self,
        op: Op | Control,
        sources: Sequence[Value | None],
        descs: Sequence[TensorDesc],
        origin: tuple[str, str],
        is_weight: bool = False,
    ) -> list[Value]:
        require(len(self.nodes) < limits.NODES, f"the model grows past {limits.NODES:,} nodes")
        results = [
            Value(self.names.claim(f"{origin[0]}:{index}"), desc, is_weight)
            for index, desc in enumerate(descs)
        ]
        name = self.names.claim(f"{origin[0]}/{type(op).__name__}")
        self._position |= {value.name: len(self.nodes) for value in results}
        if any(value and value.name in self._per_iteration for value in sources):
            self._per_iteration.update(value.name for value in results)
        self.nodes.append(Node(name, op, tuple(sources), tuple(results), origin[:1], origin[1:]))
        return results

    def amend(self, position: int, **changes: Any) -> None:
        self.nodes[position] = replace(self.nodes[position], **changes)

    def contents(self, value: Value, live: Callable[[], Iterable[Value]]) -> np.ndarray | None:
        """What `value` holds; None if it is traced, or changes from one iteration to the next.

        `live` lists the values that may be read later. One that it misses is computed again.
        """
        if (array := self.known(value)) is not None or value.name in self._per_iteration:
            return array
        if value.name not in self._answers:
            carried = {
                v.name: v
                for v in (value, *live())
                if v.name in self._position
                and not (v.is_weight or v.name in self._computed or v.name in self._per_iteration)
            }
            self._answers[value.name] = self._run_stage(self.stage([value], [*carried.values()]))
            self._computed.update(carried)
        return self._answers[value.name]

    def stage(self, outputs: Sequence[Value], carried: Sequence[Value] = ()) -> Graph:
        """The part of the model that no earlier stage has run, up to these values."""
        steps, leaves = self._ancestry([*outputs, *carried], lambda v: v.name in self._computed)
        weights = tuple(value for value in leaves if value.is_weight)
        return Graph(
            tuple(value for value in leaves if not value.is_weight),
            weights,
            tuple(steps),
            tuple(outputs),
            tuple(carried),
            {value.name: self._stored[value.name] for value in weights},
        )

    def bodies(
        self, start: int, placeholders: Sequence[Value], *outputs: Sequence[Value]
    ) -> tuple[list[Graph], list[Value]]:
        """The nodes from position `start` on as subgraphs, and the values that these capture."""

        def is_outside(value: Value) -> bool:
            return value.is_weight or self._position[value.name] < start

        parts = [self._ancestry(values, is_outside) for values in outputs]
        leaves = dict.fromkeys(value for _, values in parts for value in values)
        captured = [value for value in leaves if value not in placeholders]
        inputs = (*placeholders, *captured)
        graphs = [Graph(inputs, (), (*steps,), (*o,)) for (steps, _), o in zip(parts, outputs)]
        return graphs, captured

    def _ancestry(
        self, wanted: Iterable[Value], is_given: Callable[[Value], bool]
    ) -> tuple[list[Node], list[Value]]:
        def producer(value: Value) -> tuple[int, Node] | None:
            if value.name not in self._position or is_given(value):
                return None
            return self._position[value.name], self.nodes[self._position[value.name]]

        return ancestry(wanted, producer)

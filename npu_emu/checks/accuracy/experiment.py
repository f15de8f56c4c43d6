"""A model and its wide reference, and variants of the model judged on samples that it fails on."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npu_emu._base.arguments import require_type
from npu_emu.checks.accuracy.judge.decisions import Decisions
from npu_emu.checks.accuracy.judge.sample import Arrays, Reference, Run
from npu_emu.checks.accuracy.judge.verdict import OutputVerdict
from npu_emu.checks.data.datasets import Sample
from npu_emu.checks.distances import epsilon
from npu_emu.checks.metrics import as_numbers
from npu_emu.compiler.graph import FusionNote, Graph, Node
from npu_emu.compiler.graph.analysis import nested
from npu_emu.compiler.passes import Target
from npu_emu.compiler.passes.kernel_forms import open_readings
from npu_emu.errors import NpuEmuError
from npu_emu.runtime import Model
from npu_emu.runtime.compiler import Compiler
from npu_emu.runtime.program import Program
from npu_emu.runtime.stepping import PreparedWeights, Step, Stepper
from npu_emu.target.numerics import REFERENCE
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from npu_emu.target.readings import Reading

Loss = Callable[[Arrays, Reference], float]


@dataclass(frozen=True)
class Witness:
    """Samples on which the model does not pass, for trying variants of it.

    Attributes:
        shortfall: how far the model is from passing on them; below 1 it would pass.
        readings: the other readings of the device under which that is so.
        loss: where a metric decides, the share of what it allows that some outputs use up.
    """

    references: Sequence[Reference]
    shortfall: float
    readings: tuple[Reading, ...] = ()
    loss: Loss | None = None

    @property
    def sample(self) -> Sample:
        """The worst one."""
        return self.references[0].sample


class Experiment:
    """Runs a model, its reference and its variants, on shared kernels and weights.

    Attributes:
        roundoff: that of the narrow dtype in which the model computes.
        nodes: the lowered nodes of each ONNX node that has run, in the model's order.
        unconverted: for the result of each conversion, the name of the value that it stems from.
        fusions: what fusion did to the model, and nearly did, in order.
        open_readings: the other readings that would change the model, each with its ONNX nodes,
            and for those the name of the node that they are fused into.
        checkpoint: called after each node. It may raise to end the work.
    """

    def __init__(self, model: Model) -> None:
        require_type("model", model, Model, "a model from npu_emu.load")
        self.model, self.target = model, model.compiler.options.target
        self.references = {
            dtype: model.compiler.retarget(Target(REFERENCE, all_exact=True, exact_dtype=dtype))
            for dtype in (FLOAT32, FLOAT64)
        }
        self.roundoff = epsilon(FLOAT16) / 2
        self.nodes: dict[str, dict[str, Node]] = {}
        self.unconverted: dict[str, str] = {}
        self.fusions: dict[FusionNote, None] = {}
        self.open_readings: dict[Reading, dict[str, str]] = {}
        self._noted: list[Graph] = []
        self.checkpoint: Callable[[], None] = lambda: None
        self._weights: PreparedWeights | None = None

    def keep_weights(self) -> None:
        """From now on, keep prepared weights. A single run is not worth their memory."""
        self._weights = self._weights or PreparedWeights(self.model.compiler)

    def stepper(self, compiler: Compiler, sample: Sample, **options: bool) -> Stepper:
        return Stepper(compiler, sample.feeds, weights=self._weights, **options)

    def note_nodes(self, graph: Graph, is_emulation: bool) -> None:
        if any(graph is noted for noted in self._noted):
            return
        self._noted = [*self._noted[-1:], graph]
        self.fusions |= dict.fromkeys(graph.fusions)
        for reading, nodes in open_readings(graph, self.target).items() if is_emulation else ():
            touched = {origin: node.onnx_name for node in nodes for origin in node.origins}
            self.open_readings[reading] = self.open_readings.get(reading, {}) | touched
        for node in nested(graph.nodes):
            if any(desc.dtype == BFLOAT16 for desc in node.outputs):
                self.roundoff = epsilon(BFLOAT16) / 2
            if node.inserted:
                source = node.reads[0].name
                self.unconverted[node.results[0].name] = self.unconverted.get(source, source)
            elif not node.is_weight:
                for origin in node.origins:
                    self.nodes.setdefault(origin, {})[node.name] = node

    def op_type(self, name: str) -> str:
        """The type of the ONNX node called `name`."""
        node = next(iter(self.nodes[name].values()))
        return node.origin_types[node.origins.index(name)]

    def variant(self, dtype: np.dtype = FLOAT32, **changes: Collection[str]) -> Compiler:
        """The model with other sets of nodes in its target, of which exact ones run in `dtype`."""
        sets: dict[str, Any] = {name: frozenset(names) for name, names in changes.items()}
        return self.model.compiler.retarget(replace(self.target, exact_dtype=dtype, **sets))

    def run_whole(self, compiler: Compiler, sample: Sample) -> tuple[Run, Graph]:
        """Compiled, as a call of the model is. It raises on an index out of range."""
        self.checkpoint()
        at_limit: list[Node] = []

        def run(program: Program, env: dict[str, Any]) -> None:
            at_limit.extend(program.run(env))

        specialization, env = compiler.specialize(sample.feeds, run)
        run(last := specialization.stages[-1], env)
        arrays = (np.asarray(env[value.name]) for value in last.graph.outputs)
        overflowing = frozenset(name for node in at_limit for name in node.origins)
        outputs = dict(zip(compiler.output_names, arrays))
        return Run(compiler, outputs, None, overflowing), specialization.graph

    def run_stepwise(
        self, compiler: Compiler, sample: Sample, stepper: type[Stepper] = Stepper
    ) -> Run:
        """On kernels that all variants share. A wrong size or a missing kernel is its result."""
        self.keep_weights()
        decisions = Decisions()

        def observe(step: Step) -> None:
            self.checkpoint()
            decisions(step)

        try:
            outputs = stepper(compiler, sample.feeds, weights=self._weights).finish(observe)
        except NpuEmuError as error:
            return Run(compiler, error)
        return Run(compiler, outputs, decisions)

    def judge(self, run: Run, reference: Reference) -> list[OutputVerdict]:
        return reference.judge(run, self._weights)

    def shortfall(self, variant: Compiler, witness: Witness) -> float:
        """How far a variant is from passing on the samples of `witness`; below 1 it passes."""
        if witness.readings:
            variant = variant.retarget(variant.options.target.under(*witness.readings))
        total = 0.0
        for reference in witness.references:
            run = self.run_stepwise(variant, reference.sample)
            if witness.loss is None:
                total = max(total, reference.shortfall(self.judge(run, reference)))
            elif isinstance(run.outputs, NpuEmuError) or any(
                verdict.fails for verdict in reference.for_a_task(run)
            ):
                return math.inf
            else:
                total += witness.loss(run.outputs, reference)
        return total


def is_finite(outputs: Mapping[str, np.ndarray]) -> bool:
    return all(np.isfinite(as_numbers(x)).all() for x in outputs.values())

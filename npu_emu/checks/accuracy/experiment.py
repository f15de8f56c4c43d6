"""A model and its wide reference, and variants of the model judged on samples that it fails on."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from npu_emu._base.arguments import require_type
from npu_emu.checks.accuracy.ranking import Choice, Choices, choices_of
from npu_emu.checks.accuracy.verdict import Criterion, OutputVerdict
from npu_emu.checks.data.datasets import Sample
from npu_emu.checks.metrics import as_numbers
from npu_emu.compiler.graph import FusionNote, Graph, Node
from npu_emu.compiler.graph.analysis import nested
from npu_emu.compiler.passes import Target
from npu_emu.errors import NpuEmuError
from npu_emu.runtime import Model
from npu_emu.runtime.compiler import Compiler
from npu_emu.runtime.stepping import PreparedWeights, Stepper
from npu_emu.target.numerics import REFERENCE
from npu_emu.target.numerics.dtypes import FLOAT32, FLOAT64

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Reference:
    """One sample, with all that the reference run gave on it and that a verdict needs.

    Attributes:
        dtype: what it computed in: float32, or float64 where float32 overflowed.
        overflowed: the outputs to which even this run brought an inf or a NaN, each with a node.
    """

    sample: Sample
    outputs: Arrays
    criteria: Mapping[str, Criterion]
    choices: Choices
    dtype: np.dtype = FLOAT32
    overflowed: Mapping[str, str] = field(default_factory=dict)

    def judge(
        self, actual: Arrays, choices: Choices, expected: Arrays | None = None
    ) -> list[OutputVerdict]:
        """Each output against the reference's, or against those in `expected`."""
        swaps = {
            name: self.choices[name].swaps(choices[name]) for name in choices.keys() & self.choices
        }
        judgements = []
        for name, wanted in (self.outputs if expected is None else expected).items():
            criterion = self.criteria[name]
            own = [found for node in criterion.path.choices if (found := swaps.get(node))]
            ruling, metrics = criterion.judge(actual[name], wanted, own)
            severity, remark, doubt, excuse = ruling
            if expected is None and name in self.overflowed:
                doubt = f"node {self.overflowed[name]!r} gives inf or NaN in the reference too"
            sample = self.sample
            judgements.append(
                OutputVerdict(
                    name, sample.index, severity, remark, metrics, sample.name, doubt, excuse
                )
            )
        return judgements

    def shortfall(self, judgements: Sequence[OutputVerdict]) -> float:
        """The worst severity, in which a doubt that more precision could lift counts as failing."""
        return max(
            max(j.severity, float(bool(j.doubt) and j.output not in self.overflowed))
            for j in judgements
        )


class Experiment:
    """Runs a model, its reference and its variants node by node, on shared kernels and weights.

    Attributes:
        nodes: the lowered nodes of each ONNX node that has run, in the model's order.
        unconverted: for the result of each conversion, the name of the value that it stems from.
        fusions: what fusion did to the model, and nearly did, in order.
        checkpoint: called after each node. It may raise to end the work.
    """

    def __init__(self, model: Model) -> None:
        require_type("model", model, Model, "a model from npu_emu.load")
        self.model, self.target = model, model.compiler.options.target
        self.references = {
            dtype: model.compiler.retarget(Target(REFERENCE, all_exact=True, exact_dtype=dtype))
            for dtype in (FLOAT32, FLOAT64)
        }
        self.nodes: dict[str, dict[str, Node]] = {}
        self.unconverted: dict[str, str] = {}
        self.fusions: dict[FusionNote, None] = {}
        self._noted: list[Graph] = []
        self.checkpoint: Callable[[], None] = lambda: None
        self._weights: PreparedWeights | None = None

    def keep_weights(self) -> None:
        """From now on, keep prepared weights. A single run is not worth their memory."""
        self._weights = self._weights or PreparedWeights(self.model.compiler)

    def stepper(self, compiler: Compiler, sample: Sample, **options: bool) -> Stepper:
        return Stepper(compiler, sample.feeds, weights=self._weights, **options)

    def note_nodes(self, graph: Graph) -> None:
        if any(graph is noted for noted in self._noted):
            return
        self._noted = [*self._noted[-1:], graph]
        self.fusions |= dict.fromkeys(graph.fusions)
        for node in nested(graph.nodes):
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

    def judge(
        self, variant: Compiler, reference: Reference, stepper: type[Stepper] = Stepper
    ) -> list[OutputVerdict] | None:
        """A variant's outputs on one sample; None if it meets a wrong size or index."""
        self.keep_weights()
        choices: dict[str, Choice] = {}
        try:
            run = stepper(variant, reference.sample.feeds, weights=self._weights)
            for step in run.steps():
                self.checkpoint()
                choices |= choices_of(step)
        except NpuEmuError:
            return None
        return reference.judge(run.outputs(), choices)

    def shortfall(self, variant: Compiler, reference: Reference) -> float:
        """How far a variant is from passing on one sample; below 1 it passes."""
        judgements = self.judge(variant, reference)
        return math.inf if judgements is None else reference.shortfall(judgements)


def is_finite(outputs: Mapping[str, np.ndarray]) -> bool:
    return all(np.isfinite(as_numbers(x)).all() for x in outputs.values())

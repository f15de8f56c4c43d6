"""A deploy model against its float model: its outputs, each layer, and the layers to leave out."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npu_emu._base.reporting.reports import Command
from npu_emu._base.storage import shell_word
from npu_emu.checks.accuracy.experiment import Experiment, Witness
from npu_emu.checks.accuracy.int8.findings import Int8Findings, Int8Layer
from npu_emu.checks.accuracy.int8.graphs import (
    LayerPair,
    bare_pairs,
    pair_layers,
    side_by_side,
    with_float_layers,
)
from npu_emu.checks.accuracy.judge.sample import Reference
from npu_emu.checks.accuracy.survey import Survey
from npu_emu.compiler.passes import Target
from npu_emu.errors import blame, require, require_known
from npu_emu.frontend.onnx_io.file import ModelLike
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.frontend.refusals import is_deploy_model
from npu_emu.frontend.source import OnnxGraph
from npu_emu.runtime import Model, load
from npu_emu.runtime.compiler import Compiler
from npu_emu.target.numerics import REFERENCE

_WITNESSES, _MOST_TRIALS = 4, 48
_INT8_ROUNDOFF = 1 / 32  # Half a step is about this share of a typical value.
_SPREAD = (
    "In int8, any rounding moves some values by a whole step, and later layers spread that, so "
    "this may be int8's own noise. Next: --float_model (float_model=) finds the layers to blame."
)

Runner = Callable[[Mapping[str, Any]], list[np.ndarray]]


class Int8Check:
    """Sees every sample of a comparison. With no float model, it only says that there was none.

    Attributes:
        notes: for the report, once `findings` has been called.
    """

    def __init__(self, experiment: Experiment, float_model: Model | ModelLike | None) -> None:
        self._experiment, self._deploy = experiment, experiment.model.compiler
        self._measured: set[int] = set()
        self.notes: list[str] = []
        self._floats = None if float_model is None else self._loaded(float_model)
        if self._floats:
            graphs = self._deploy.source.graph, self._floats.source.graph
            self._pairs, self._unpaired = pair_layers(*graphs)
            probe = side_by_side(*graphs, self._pairs)
            self._probe = _exact(self._floats, probe, (*graphs[1].outputs, *probe.outputs))
            self._exact = self._floats.retarget(Target(REFERENCE, all_exact=True))
            self._totals = np.zeros((len(self._pairs), 4))

    def with_float_outputs(self, reference: Reference) -> Reference:
        """What a sample is judged by. It also adds the sample to each layer's totals."""
        if self._floats is None:
            return reference
        with blame("the float model"):
            arrays = self._probe(reference.sample.feeds)
        by_name = dict(zip(self._floats.output_names, arrays))
        results = iter(arrays[len(by_name) :])
        if reference.sample.index not in self._measured:
            self._measured.add(reference.sample.index)
            for totals, pair, *tensors in zip(self._totals, self._pairs, results, results, results):
                totals += _measured(pair, *tensors)
        outputs = {name: by_name[name] for name in reference.outputs}
        return replace(reference, outputs=outputs, exact=self._exact, roundoff=_INT8_ROUNDOFF)

    def findings(self, survey: Survey) -> Int8Findings | None:
        if self._floats is None:
            if not is_deploy_model(self._deploy.source.graph):
                return None
            self.notes += [_SPREAD] if survey.witness else []
            return Int8Findings()
        layers = [
            Int8Layer(
                pair.floats[0].name, pair.layer.op_type, _ratio(lost, held), clipped / max(size, 1)
            )
            for pair, (lost, held, clipped, size) in zip(self._pairs, self._totals.tolist())
        ]
        if self._unpaired:
            self.notes.append(
                f"{len(self._unpaired):,} int8 layer(s), such as that of {self._unpaired[0]!r}, "
                "match no node of the float model's main graph, and are not measured singly."
            )
        worst_first = sorted(zip(layers, self._pairs), key=lambda both: -both[0].own_error)
        if not (witness := survey.tally.witness(_WITNESSES)):
            return Int8Findings(layers, [], measured=True)
        bare = bare_pairs(self._deploy.source.graph)
        left = self._search([*(pair for _, pair in worst_first), *bare], witness)
        names = None if left is None else [p.floats[0].name for p in self._pairs if p in left]
        between = [pair.int8[0].name for pair in bare if pair in (left or ())]
        self.notes += self._advice(names, between, len(witness.references))
        return Int8Findings(layers, None if names is None else names + between, measured=True)

    def _loaded(self, model: Model | ModelLike) -> Compiler:
        require(
            is_deploy_model(self._deploy.source.graph),
            "a float model is compared with a deploy model, and this one has no AscendQuant",
        )
        with blame("the float model"):
            if not isinstance(model, Model):
                cut = self._deploy.output_names if self._deploy.options.outputs else None
                model = load(model, precision="reference", outputs=cut)
            graph = model.compiler.source.graph
            require(not is_deploy_model(graph), "it is a deploy model itself")
            require_known("output", self._deploy.output_names, model.output_names)
            own, other = (
                {x.name: x.dtype for x in xs} for xs in (graph.inputs, self._deploy.inputs)
            )
            require(
                own == other,
                "its inputs differ from the deploy model's in name or dtype; if that is because "
                "of AIPP or fp16 inputs, load it with the same options and give the Model",
            )
        return model.compiler

    def _search(self, candidates: list[LayerPair], witness: Witness) -> list[LayerPair] | None:
        """Bisects for the last of the worst layers that is needed, keeps it, and starts again."""
        needed: list[LayerPair] = []
        if not (candidates and self._passes(candidates, witness)):
            return None
        trials = 0
        while candidates and trials < _MOST_TRIALS:
            # `needed` passes with the first `high` candidates, and fails with the first `low`.
            low, high = -1 if needed else 0, len(candidates)
            while high - low > 1:
                middle, trials = 0 if low < 0 else (low + high) // 2, trials + 1
                passes = self._passes([*needed, *candidates[:middle]], witness)
                low, high = (low, middle) if passes else (middle, high)
            needed, candidates = [*needed, *candidates[:high][-1:]], candidates[:high][:-1]
        if candidates:
            self.notes.append(f"The search ended after {trials} runs, so fewer layers may do.")
        return [*needed, *candidates]

    def _passes(self, in_float: Sequence[LayerPair], witness: Witness) -> bool:
        assert self._floats is not None
        source = self._deploy.source
        graph = with_float_layers(source.graph, self._floats.source.graph, in_float)
        variant = Compiler(replace(source, graph=graph), self._deploy.options)
        return self._experiment.shortfall(variant, witness) < 1

    def _advice(
        self, names: Sequence[str] | None, between: Sequence[str], samples: int
    ) -> Iterator[str]:
        if names is None:
            yield (
                "It does not pass with every matched layer in float either: compare the float "
                "model by itself, and check that the deploy model was made of it."
            )
        if between:
            yield (
                f"The loss arises between layers, at {', '.join(map(repr, between))}: one scale "
                "does not suit that tensor. Next: remove that quantising pair from the model."
            )
        if names:
            flags = " ".join(shell_word(f"--skip={name}") for name in names)
            yield Command(
                f"With {len(names):,} of {len(self._pairs):,} layers in float, a rerun passes on "
                f"the worst {samples} sample(s). Next: quantise again with {flags}"
            )


def _exact(compiler: Compiler, graph: OnnxGraph, outputs: Sequence[Declared]) -> Runner:
    """Runs `graph` in float32, and gives `outputs` as a list, in which a tensor may repeat."""
    graph = replace(graph, outputs=tuple({y.name: y for y in outputs}.values()))
    options = replace(compiler.options, target=Target(REFERENCE, all_exact=True))
    model = Model(Compiler(replace(compiler.source, graph=graph), options))

    def run(feeds: Mapping[str, Any]) -> list[np.ndarray]:
        arrays = model(feeds)
        return [arrays[y.name] for y in outputs]

    return run


@np.errstate(all="ignore")
def _measured(
    pair: LayerPair, x: np.ndarray, wanted: np.ndarray, actual: np.ndarray
) -> list[float]:
    """The squared error and norm of a layer's result, and its data's clipped values and size."""
    require(
        actual.shape == wanted.shape,
        f"layer {pair.layer.name!r} gives the shape {list(actual.shape)}, but "
        f"{list(wanted.shape)} in the float model; was the deploy model made of it?",
    )
    given = pair.int8[0].attributes
    factor = given.get("scale", 0.0) ** (2 if given.get("sqrt_mode") else 1)
    steps = np.rint(x.astype(np.float32) * factor + given.get("offset", 0.0))
    clipped = int(np.count_nonzero((steps < -128) | (steps > 127)))
    y = wanted.astype(np.float64)
    return [np.square(actual - y).sum(), np.square(y).sum(), clipped, x.size]


def _ratio(squared_error: float, squared_norm: float) -> float:
    if not (squared_norm and math.isfinite(squared_error + squared_norm)):
        return math.inf if squared_error else 0.0
    return math.sqrt(squared_error / squared_norm)

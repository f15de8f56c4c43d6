"""Finds what a model needs to pass `compare`: edits, sounder kernels, and nodes to keep."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npu_emu.checks.accuracy import Comparison
from npu_emu.checks.accuracy.comparison import run_comparison
from npu_emu.checks.accuracy.experiment import Experiment
from npu_emu.checks.accuracy.keep_dtype import NoRemedy, search
from npu_emu.checks.accuracy.locating import damaging_stretch
from npu_emu.checks.accuracy.nodes.ranges import Ranges, ValueRange
from npu_emu.checks.accuracy.suspects import Suspects
from npu_emu.checks.accuracy.task import Task
from npu_emu.checks.data.datasets import Dataset, Sample, Unusable
from npu_emu.compiler.passes.target import OP_TYPE_PREFIX, Target
from npu_emu.editing.drafting.draft import Draft
from npu_emu.editing.precision.products import multiply_outer_products, remove_key_biases
from npu_emu.editing.precision.rescaling import range_of, rescale_kernels, rescale_products
from npu_emu.runtime import Model
from npu_emu.target.atc.implementation_modes import high_precision_is_sounder
from npu_emu.target.numerics.dtypes import FLOAT32

Samples = Iterable[Sample | Unusable]

_PRECISE = "high_precision"


@dataclass(frozen=True)
class Tuning:
    """`comparison` is for `target`. `obstacle` says why none passes, if that is known.

    `reasons` says why each node that the user did not name is kept.
    """

    target: Target | None = None
    comparison: Comparison | None = None
    obstacle: str = ""
    reasons: Mapping[str, str] = field(default_factory=dict)


class Tuner:
    """Holds the latest `comparison` of a model on the samples, and mends what that shows."""

    def __init__(self, model: Model, dataset: Dataset, samples: Samples, task: Task) -> None:
        self._dataset, self._samples, self._task = dataset, samples, task
        self._reasons: dict[str, str] = {}
        self.compare(model)

    @property
    def tuning(self) -> Tuning:
        return Tuning(self._survey.experiment.target, self.comparison, reasons=self._reasons)

    def compare(self, model: Model, target: Target | None = None) -> None:
        """With the nodes kept that the edits so far need."""
        target = target or model.compiler.options.target
        target = replace(target, keep_dtype=target.keep_dtype.union(self._reasons))
        experiment = Experiment(Model(model.compiler.retarget(target)))
        self.comparison, self._survey = run_comparison(
            experiment, self._dataset, self._samples, self._task
        )

    def rewrite_products(self, draft: Draft) -> None:
        """If the outputs do not pass, spare the products that the chip cannot keep their work."""
        if self._survey.witness:
            names = _tensor_names(draft)
            shapes = self._survey.layers.ranges.shapes.items()
            by_name = {names[output]: shape for output, shape in shapes if output in names}
            remove_key_biases(draft, self._narrow(), by_name)
            multiply_outer_products(draft, self._narrow())

    def rescale(self, draft: Draft) -> None:
        """If the outputs do not pass, bring what the chip cannot keep into fp16's range."""
        if self._survey.witness:
            ranges = self._ranges(draft)
            rescale_kernels(draft, ranges, self._stretch())
            undoing = rescale_products(draft, ranges, self._narrow())
            self._reasons |= dict.fromkeys(undoing, "it scales a value that does not fit fp16")

    def choose_sounder_kernels(self, draft: Draft) -> None:
        """Sets high_precision for the op types that need it, with or without kept nodes."""
        experiment, witness = self._survey.experiment, self._survey.witness
        if witness is None:
            return
        given = experiment.target
        lowered = (node for name in self._stretch() for node in experiment.nodes[name].values())
        types = {
            n.op_type for n in lowered if high_precision_is_sounder(n.op_type, given.numerics.chip)
        }

        def precise(op_types: Collection[str], kept: Collection[str] = ()) -> Target:
            modes = dict(given.implementation_modes) | {
                OP_TYPE_PREFIX + t: _PRECISE for t in op_types
            }
            return replace(
                given,
                implementation_modes=frozenset(modes.items()),
                keep_dtype=given.keep_dtype.union(kept),
            )

        def shortfall(op_types: Collection[str], kept: Collection[str]) -> float:
            variant = experiment.model.compiler.retarget(precise(op_types, kept))
            return experiment.shortfall(variant, witness)

        for kept in ((), Suspects(self._survey.layers).keepable) if types else ():
            if shortfall(types, kept) < 1:
                for op_type in sorted(types):
                    types -= {op_type} if shortfall(types - {op_type}, kept) < 1 else set()
                for op_type in sorted(types):
                    draft.note("mode", "", f"{op_type} takes its {_PRECISE} kernel")
                if types:
                    self.compare(experiment.model, precise(types))
                return

    def find_kept_nodes(self, seconds: float | None) -> Tuning:
        survey = self._survey
        if not survey.witness:
            return self.tuning
        try:
            kept = search(survey, self._samples, seconds)
        except NoRemedy as error:
            searched = replace(self.comparison, searched=True)
            return replace(self.tuning, comparison=searched, obstacle=str(error))
        self._reasons |= kept.reasons
        target = replace(survey.experiment.target, keep_dtype=frozenset(kept))
        self.compare(survey.experiment.model, target)
        last = replace(self.comparison, searched=True, search_stopped=not kept.complete)
        return replace(self.tuning, comparison=last, obstacle="" if last.ok else kept.caveat)

    def _narrow(self) -> set[str]:
        return self._survey.experiment.nodes.keys() - Suspects(self._survey.layers).keepable

    def _stretch(self) -> Sequence[str]:
        experiment, witness = self._survey.experiment, self._survey.witness
        assert witness
        kept = experiment.target.keep_dtype
        return self.comparison.stretch or damaging_stretch(experiment, witness, kept)

    def _ranges(self, draft: Draft) -> dict[str, ValueRange]:
        """Of each float tensor in the reference, over all samples."""
        experiment, names = self._survey.experiment, _tensor_names(draft)
        observed, ranges = Ranges(), dict[str, ValueRange]()
        unusable = {each.sample for each in self._survey.unusable}
        for sample in self._samples:
            if isinstance(sample, Unusable) or sample.index in unusable:
                continue
            experiment.stepper(experiment.references[FLOAT32], sample).finish(observed)
            for name, array in sample.feeds.items():
                if array.dtype == FLOAT32:
                    seen, own = ranges.get(name, ValueRange()), range_of(np.asarray(array))
                    ranges[name] = ValueRange(
                        max(seen.peak, own.peak), min(seen.typical, own.typical)
                    )
        return ranges | {names[y]: each for y, each in observed.of_outputs.items() if y in names}


def _tensor_names(draft: Draft) -> dict[tuple[str, int], str]:
    outputs = ((node, *each) for node in draft.nodes() for each in enumerate(node.outputs))
    return {(node.name or "", at): value.name or "" for node, at, value in outputs}

"""Finds what a model needs to pass `compare`: rescaled products, and nodes to keep in float32."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from npu_emu.checks.accuracy import Comparison
from npu_emu.checks.accuracy.comparison import run_comparison
from npu_emu.checks.accuracy.experiment import Experiment
from npu_emu.checks.accuracy.keep_dtype import NoRemedy, search
from npu_emu.checks.accuracy.ranges import ValueRange
from npu_emu.checks.accuracy.survey import Survey
from npu_emu.checks.accuracy.suspects import Suspects
from npu_emu.checks.data.datasets import Dataset, Sample, Unusable
from npu_emu.editing.drafting.draft import Draft
from npu_emu.editing.precision.rescaling import range_of, rescale_products
from npu_emu.runtime import Model
from npu_emu.target.numerics.dtypes import FLOAT32

Samples = Iterable[Sample | Unusable]


@dataclass(frozen=True)
class Tuning:
    """`comparison` is with `keep_dtype`. `obstacle` says why no list passes, if that is known."""

    keep_dtype: Sequence[str] = ()
    comparison: Comparison | None = None
    obstacle: str = ""


def compared(
    model: Model, kept: Iterable[str], dataset: Dataset, samples: Samples
) -> tuple[Comparison, Survey]:
    experiment = Experiment(model)
    variant = experiment.variant(keep_dtype=[*experiment.target.keep_dtype, *kept])
    return run_comparison(Experiment(Model(variant)), dataset, samples)


def rescale_overflows(draft: Draft, survey: Survey, samples: Samples) -> list[str]:
    """If the outputs fail, rescale the products that the chip cannot keep in float32.

    Gives the new nodes that must be kept.
    """
    if not survey.witness:
        return []
    nodes = {node.name: node for node in draft.nodes()}
    ranges = {
        nodes[output.node].outputs[output.output].name or "": values
        for output, values in survey.layers.ranges.of_outputs.items()
        if output.node in nodes
    }
    for sample in samples:
        for name, array in sample.feeds.items() if isinstance(sample, Sample) else ():
            if array.dtype == FLOAT32:
                seen, own = ranges.get(name, ValueRange()), range_of(np.asarray(array))
                ranges[name] = ValueRange(max(seen.peak, own.peak), min(seen.typical, own.typical))
    narrow = survey.experiment.nodes.keys() - Suspects(survey.layers).keepable
    return rescale_products(draft, ranges, narrow)


def find_kept_nodes(
    first: Comparison, survey: Survey, dataset: Dataset, samples: Samples, seconds: float | None
) -> Tuning:
    """`first` and `survey` are of the model with the nodes that are kept so far."""
    given = sorted(survey.experiment.target.keep_dtype)
    if not survey.witness:
        return Tuning(given, first)
    try:
        kept = search(survey, samples, seconds)
    except NoRemedy as error:
        return Tuning(given, replace(first, searched=True), str(error))
    last, _ = compared(survey.experiment.model, kept, dataset, samples)
    last = replace(last, searched=True, search_stopped=not kept.complete)
    return Tuning(list(kept), last, "" if last.ok else kept.caveat)

"""Whether two models give the same outputs on the samples, with no chip's rounding."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from npu_emu._base.reporting.progress import track
from npu_emu.checks.accuracy.experiment import Experiment
from npu_emu.checks.accuracy.judge.sample import Arrays
from npu_emu.checks.data.datasets import Sample, Unusable
from npu_emu.editing.int8 import in_step
from npu_emu.errors import NpuEmuError
from npu_emu.runtime import Model
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, is_float

TOLERANCE = 2e-5
# In such a file, the constants of a formula are rounded too.
_NARROW_TOLERANCES = {FLOAT16: 4e-3, BFLOAT16: 3e-2}


@dataclass(frozen=True)
class Proof:
    """The new model against the original.

    Attributes:
        samples: how many both have run on.
        difference: the largest of any element, over its own size plus its output's median size.
        fault: how they differ beyond the tolerance; empty if they do not.
    """

    samples: int
    difference: float
    fault: str = ""

    @property
    def ok(self) -> bool:
        return self.samples > 0 and not self.fault


def prove(original: Model, adapted: Model, samples: Iterable[Sample | Unusable]) -> Proof:
    """Samples that the original cannot run are left out. Raises if that leaves none."""
    old, new, tolerance = Experiment(original), Experiment(adapted), _tolerance(adapted)
    count, largest, first_error = 0, 0.0, ""
    is_qdq = in_step.is_converted(original, adapted)
    tolerance = max(tolerance, in_step.TOLERANCE * is_qdq)
    for sample in track(samples, "Proving the new file equal", None):
        integers: in_step.Integers | None = {} if is_qdq else None
        try:
            if isinstance(sample, Unusable):
                raise NpuEmuError(sample.cause)
            wanted = _outputs(old, sample, FLOAT32, integers)
        except NpuEmuError as error:
            first_error = first_error or f"{sample.name}: {error}"
            continue
        count += 1
        if defaults := sample.feeds.keys() - adapted.input_names:
            raise NpuEmuError(
                f"{sample.name} gives {min(defaults)!r}, which has a default and so is a constant "
                "to ATC; leave it out, or remove its initializer from the file"
            )
        try:
            difference, output = _worst(_outputs(new, sample, FLOAT32, integers), wanted)
            # A deep model magnifies float32's own rounding.
            if difference > tolerance and not is_qdq:
                wide = _worst(_outputs(new, sample, FLOAT64), _outputs(old, sample, FLOAT64))
                difference, output = min(wide, (difference, output))
        except NpuEmuError as error:
            return Proof(count, math.inf, f"the new model fails on {sample.name}: {error}")
        if difference > tolerance:
            fault = f"output {output!r} differs by {difference:.3g} on {sample.name}"
            return Proof(count, difference, fault)
        largest = max(largest, difference)
    if not count:
        raise NpuEmuError(
            f"no sample can be used; {first_error}" if first_error else "inputs holds no sample"
        )
    return Proof(count, largest)


def _tolerance(model: Model) -> float:
    graph = model.compiler.source.graph
    dtypes = [entry.dtype for entry in (*graph.inputs, *graph.outputs)]
    dtypes += [array.dtype for array in graph.constants.values()]
    return max([TOLERANCE, *(_NARROW_TOLERANCES.get(dtype, 0) for dtype in dtypes if dtype)])


def _outputs(
    experiment: Experiment,
    sample: Sample,
    dtype: np.dtype,
    integers: in_step.Integers | None = None,
) -> Arrays:
    if integers is None:
        stepper = experiment.stepper(experiment.references[dtype], sample, checks_indices=True)
    else:
        stepper = in_step.InStep(experiment.references[dtype], sample.feeds, integers)
    return stepper.finish()


def _worst(actual: Arrays, wanted: Arrays) -> tuple[float, str]:
    if list(actual) != list(wanted):
        raise NpuEmuError(f"its outputs are {list(actual)}, and not {list(wanted)}")
    return max((_difference(actual[name], array), name) for name, array in wanted.items())


@np.errstate(all="ignore")
def _difference(actual: np.ndarray, wanted: np.ndarray) -> float:
    if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
        return math.inf
    if not is_float(wanted.dtype):
        return 0.0 if np.array_equal(actual, wanted) else math.inf
    x, y = actual.astype(np.float64).ravel(), wanted.astype(np.float64).ravel()
    finite = np.isfinite(y)
    if not np.array_equal(x[~finite], y[~finite], equal_nan=True):
        return math.inf
    gaps, sizes = np.abs(x[finite] - y[finite]), np.abs(y[finite])
    # Masks of the lowest float may be most of an output, and must not excuse the rest.
    ordinary = sizes[(sizes > 0) & (sizes < math.sqrt(np.finfo(np.float32).max))]
    typical = np.median(ordinary) if ordinary.size else np.finfo(np.float32).tiny
    return float(np.nan_to_num(gaps / (sizes + typical), nan=np.inf, posinf=np.inf).max(initial=0))

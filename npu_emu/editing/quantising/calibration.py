"""Runs the float model over a data set, and chooses the scales of its layers."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

from npu_emu._base.reporting.progress import track
from npu_emu.checks.accuracy.experiment import Experiment
from npu_emu.checks.data.datasets import Sample, Unusable
from npu_emu.checks.data.records import Record
from npu_emu.editing.int8.layers import Layer, is_a
from npu_emu.editing.quantising.scales import Ifmr, arq
from npu_emu.editing.quantising.statistics import DataStatistics
from npu_emu.errors import NpuEmuError, blame, require
from npu_emu.layout.tensor import to_numpy
from npu_emu.ops import Op
from npu_emu.runtime import Model
from npu_emu.runtime.stepping import Step
from npu_emu.target.numerics.dtypes import FLOAT32


def calibrate(
    model: Model,
    layers: Mapping[str, Layer],
    samples: Iterable[Sample | Unusable],
    batch_num: int | None,
    symmetric: bool,
) -> tuple[dict[str, Record], int]:
    """The records of the layers that data reaches, and the number of samples that were used."""
    experiment, searches = Experiment(model), {name: Ifmr(symmetric) for name in layers}
    experiment.keep_weights()
    count = 0
    for title, see in ("Finding ranges", Ifmr.see_range), ("Trying scales", Ifmr.see_errors):
        count = 0
        for sample in track(islice(samples, batch_num), title, None):
            count += 1
            with blame(sample.name):
                if isinstance(sample, Unusable):
                    raise NpuEmuError(sample.cause)
                for name, step in _steps_of(experiment, sample, layers):
                    assert step.sources[0]
                    x = to_numpy(step.sources[0]).astype(FLOAT32, copy=False)
                    require(np.isfinite(x).all(), f"the data of layer {name!r} holds inf or NaN")
                    see(searches[name], x)
        require(count, "inputs holds no sample")
    records = {
        name: Record(*search.best(), tuple(_weight_scales(layers[name]).tolist()))
        for name, search in searches.items()
        if search.count
    }
    return records, count


def _weight_scales(layer: Layer) -> np.ndarray:
    if is_a(layer.node, "Gemm", "MatMul"):
        return arq(layer.weights.reshape(1, -1))
    return arq(layer.by_channel(layer.weights))


def gather_statistics(
    model: Model, seen: Mapping[str, DataStatistics], samples: Iterable[Sample]
) -> None:
    """Add the data of these samples to what each layer has `seen`."""
    experiment = Experiment(model)
    experiment.keep_weights()
    for sample in track(samples, "Watching the layers' data", None):
        for name, step in _steps_of(experiment, sample, seen):
            seen[name].see(step)


def _steps_of(
    experiment: Experiment, sample: Sample, names: Collection[str]
) -> Iterator[tuple[str, Step]]:
    stepper = experiment.stepper(experiment.references[FLOAT32], sample, checks_indices=True)
    for step in stepper.steps():
        op, name = step.node.op, step.node.onnx_name
        if name in names and isinstance(op, Op) and op.unit == "cube":
            yield name, step

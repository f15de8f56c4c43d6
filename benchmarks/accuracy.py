"""What `compare` costs on a data set, and `suggest_keep_dtype` against `compare`."""

import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import npu_emu as npu
from benchmarks.models import export_at, networks
from benchmarks.processes import child, megabytes
from benchmarks.timing import Row, duration, row
from benchmarks.workloads import measured
from tests.support.data import data_path

_WARM_UP = 3


def further_sample() -> Iterator[Row]:
    """From the fourth sample to the end of the comparison, so after all compilation."""
    counts = {"UltraFace": 200, "ResNet-50, batch 1": 40, "MiniLM 8x128": 40}
    for title, (network, inputs) in networks():
        if title in counts:
            model = npu.load(network)
            each = _seconds_a_sample(model, inputs, counts[title])
            call = measured(partial(partial, model, inputs))["call"]
            yield row(f"A further sample of {title}, CPU time", each, "a call", call)


def _seconds_a_sample(model: npu.Model, inputs: dict[str, np.ndarray], count: int) -> float:
    starts = []

    def shifted() -> Iterator[dict[str, np.ndarray]]:
        for at in range(_WARM_UP + count):
            starts.append(time.process_time())
            yield {name: np.roll(x, at, -1) for name, x in inputs.items()}

    if not npu.compare(model, shifted()).ok:
        sys.exit("a healthy model did not pass")
    return (time.process_time() - starts[_WARM_UP]) / count


def data_set() -> Iterator[Row]:
    folder = data_path("models", "ultraface")
    if folder is None:
        print("UltraFace is left out: NPU_EMU_TEST_DATA is not set", file=sys.stderr)
        return
    files = folder / "version-RFB-320.onnx", folder / "astronaut.npy"
    costs = {count: child("compare_shifted", *files, count) for count in (10, 100, 1000)}
    few = costs[10]
    for count, cost in costs.items():
        each = (cost.seconds - few.seconds) / (count - 10) if count > 10 else None
        yield {
            "`compare` on UltraFace": f"{count:,} samples",
            "Time": duration(cost.seconds),
            "For each sample past 10": duration(each) if each else "",
            "Peak memory": megabytes(cost.peak_bytes),
            "Against 10": f"{cost.peak_bytes / few.peak_bytes:.2f}",
        }


def search() -> Iterator[Row]:
    if not (model := export_at("NPU_EMU_FLAN_T5")):
        return
    searching, comparing = (
        child("accuracy", function, model, model.with_suffix(".npz")).seconds
        for function in ("suggest_keep_dtype", "compare")
    )
    yield row("`suggest_keep_dtype` on flan-t5-small", searching, "`compare`", comparing)

"""What `compare` costs on a data set, and `suggest_keep_dtype` against `compare`."""

import sys
from collections.abc import Iterator

from benchmarks.models import export_at
from benchmarks.processes import child, megabytes
from benchmarks.timing import Row, duration, row
from tests.support.data import data_path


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

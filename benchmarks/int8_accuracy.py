"""What tuning gains over calibration, and over onnxruntime's own quantiser."""

import os
import resource
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

import npu_emu as npu
from benchmarks.processes import megabytes
from benchmarks.timing import Row, duration, session
from npu_emu.editing.opsets.raising import standard_opset

_UNSEEN = 6

Feeds = Mapping[str, np.ndarray]


def against_peers() -> Iterator[Row]:
    """NPU_EMU_INT8_MODELS lists float models, each beside a folder of .npz samples of its name."""
    paths = list(filter(None, os.environ.get("NPU_EMU_INT8_MODELS", "").split(os.pathsep)))
    if not paths:
        print("NPU_EMU_INT8_MODELS is not set", file=sys.stderr)
    for path in map(Path, paths):
        with TemporaryDirectory() as scratch:
            yield _measured(path, Path(scratch, "int8.onnx"))


def _measured(path: Path, output: Path) -> Row:
    samples = [dict(np.load(file)) for file in sorted(path.with_suffix("").glob("*.npz"))]
    seen, unseen = samples[:-_UNSEEN], samples[-_UNSEEN:]
    wanted = _outputs(_in_onnxruntime(path), unseen)

    def distance(run: Callable[[Feeds], Any]) -> str:
        return f"{np.linalg.norm(_outputs(run, unseen) - wanted) / np.linalg.norm(wanted):.4f}"

    def emulated() -> Callable[[Feeds], Any]:
        model = npu.load(output)
        return lambda feeds: model(feeds).values()

    start = time.process_time()
    # Not even the float model reaches 1, so no layer is left in float for it.
    layers = npu.quantise(path, seen, output, metric="cosine", accept=1).layers
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    tuned = distance(emulated())
    assert npu.quantise(path, seen, output).layers.keys() == layers.keys()
    calibrated, remaining = distance(emulated()), iter(seen)
    quantization.quantize_static(
        path,
        output,
        SimpleNamespace(get_next=lambda: next(remaining, None)),
        per_channel=standard_opset(onnx.load(path)) >= 13,
        nodes_to_quantize=list(layers),
        extra_options={"OpTypesToExcludeOutputQuantization": ["Conv", "Gemm", "MatMul"]},
    )
    return {
        "Model": path.stem,
        "Calibrated": calibrated,
        "onnxruntime": distance(_in_onnxruntime(output)),
        "Tuned": tuned,
        "Its CPU time": duration(seconds),
        "Peak so far": megabytes(1024 * peak),
    }


def _in_onnxruntime(path: Path) -> Callable[[Feeds], Any]:
    runner = session(onnx.load(path))
    return lambda feeds: runner.run(None, feeds)


def _outputs(run: Callable[[Feeds], Any], samples: Sequence[Feeds]) -> np.ndarray:
    return np.concatenate([y.ravel() for feeds in samples for y in run(feeds)])

"""What a process holds after a decoder has seen ever more lengths."""

from collections.abc import Iterator

import numpy as np
import onnx
import psutil

import npu_emu as npu
from benchmarks.models import export_at
from benchmarks.processes import megabytes
from benchmarks.timing import Row, session

_REPORTED = (100, 250, 500, 750, 1000)


def decoding() -> Iterator[Row]:
    """Seeded tokens in float32. Both sides take onnxruntime's cache, so errors do not add up."""
    if not (path := export_at("NPU_EMU_DISTILGPT2")):
        return
    ours, peer = npu.load(path, precision="reference"), session(onnx.load(path))
    cache = {name: x for name, x in np.load(path.with_suffix(".npz")).items() if "past" in name}
    tokens, process, worst = np.random.default_rng(0), psutil.Process(), 0.0
    for length in range(1, max(_REPORTED) + 1):
        inputs = cache | {
            "input_ids": tokens.integers(50_000, size=(1, 1)),
            "position_ids": np.array([[length]]),
            "attention_mask": np.ones((1, length + 1), int),
        }
        expected, *present = peer.run(None, inputs)
        error = np.abs(ours(inputs)["logits"] - expected).max() / np.abs(expected).max()
        worst, cache = np.maximum(worst, error), dict(zip(cache, present, strict=True))
        if length in _REPORTED:
            yield {
                "Lengths of distilgpt2": f"{length:,}",
                "Largest error against onnxruntime": f"{worst:.1e}",
                "Memory of the process": megabytes(process.memory_info().rss),
                "Memory maps": f"{len(process.memory_maps(grouped=False)):,}",
            }

"""The sizes of the reference's values, node by node: what a narrower dtype would have to hold."""

import math
from dataclasses import dataclass

import numpy as np

from npu_emu.compiler.graph import OnnxOutput
from npu_emu.layout import Tensor
from npu_emu.ops import Add
from npu_emu.runtime.stepping import Step
from npu_emu.target.numerics.dtypes import is_float


@dataclass
class ValueRange:
    """Over all samples: the largest finite magnitude, and the least root mean square above 0."""

    peak: float = 0.0
    typical: float = math.inf


class Ranges:
    """Observes the reference run.

    Attributes:
        of_outputs: the range of each float output of an ONNX node.
        shapes: the shape of each of those, on the latest sample.
        peaks: for each ONNX node, the largest finite magnitude that it reads or writes.
        overflowing: the nodes that made an inf or a NaN of finite values, on the latest sample.
    """

    def __init__(self) -> None:
        self.of_outputs: dict[OnnxOutput, ValueRange] = {}
        self.shapes: dict[OnnxOutput, tuple[int, ...]] = {}
        self.peaks: dict[str, float] = {}
        self.overflowing: set[str] = set()
        self._weight_sizes: dict[tuple[str, int], tuple[float, bool]] = {}

    def too_large_for_fp16(self) -> set[str]:
        largest = float(np.finfo(np.float16).max)
        return {name for name, peak in self.peaks.items() if peak > largest}

    def __call__(self, step: Step) -> None:
        node, read = step.node, []
        for at, (value, tensor) in enumerate(zip(node.sources, step.inputs)):
            if value and tensor and value.is_weight:
                if (node.name, at) not in self._weight_sizes:
                    self._weight_sizes[node.name, at] = _peak(tensor)
                read.append(self._weight_sizes[node.name, at])
            elif tensor:
                read.append(_peak(tensor))
        written = list(map(_peak, step.outputs))
        for held, tensor, (peak, _) in zip(node.onnx_outputs, step.outputs, written):
            if held and is_float(tensor.desc.dtype):
                self.shapes[held] = tensor.desc.origin_shape
                seen = self.of_outputs.setdefault(held, ValueRange())
                seen.peak = max(seen.peak, peak)
                seen.typical = min(seen.typical, min(_root_mean_square(tensor), peak) or math.inf)
        peak = max(peak for peak, _ in (*read, *written))
        for origin in node.origins:
            self.peaks[origin] = max(self.peaks.get(origin, 0), peak)
        made = all(finite for _, finite in read) and not all(finite for _, finite in written)
        if made and not _adds_masks(step):
            self.overflowing.update(node.origins)


def _peak(tensor: Tensor) -> tuple[float, bool]:
    """The largest finite magnitude of a float tensor, and whether all of it is finite."""
    if not (is_float(tensor.desc.dtype) and tensor.desc.size):
        return 0.0, True
    data = np.asarray(tensor.data)
    peak = max(abs(float(data.max())), abs(float(data.min())))
    if math.isfinite(peak):
        return peak, True
    return float(np.abs(data[np.isfinite(data)]).max(initial=0)), False


@np.errstate(all="ignore")
def _root_mean_square(tensor: Tensor) -> float:
    flat = np.asarray(tensor.data).ravel()
    flat = flat.astype(np.promote_types(flat.dtype, np.float32), copy=False)
    squares = float(np.einsum("i,i", flat, flat))
    return math.sqrt(squares / max(tensor.desc.size, 1)) if squares < math.inf else math.inf


def _adds_masks(step: Step) -> bool:
    """Attention adds masks that hold the lowest float, and means the -inf that this gives."""
    return isinstance(step.node.op, Add) and bool(np.asarray(step.outputs[0].data).max() < math.inf)

"""How far rounding the data alone moves each element of the outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from npu_emu.checks.accuracy.judge.decisions import Follower
from npu_emu.checks.distances import gap
from npu_emu.compiler.graph import Graph, Node
from npu_emu.compiler.graph.walk import Env, Visit
from npu_emu.layout import Tensor
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Tensors
from npu_emu.runtime.stepping import Stepper
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32, is_float

NOISE_FACTOR = 7
"""A chip also rounds each result, and a few runs see only some of what rounding can do."""
_RUNS = 8
_HASHES = np.random.default_rng(0).integers(1 << 31, size=_RUNS, dtype=np.uint32) * 2 + 1


class Noise:
    """The largest change of each element so far. Runs are added only while they are needed.

    `run` gives the outputs of one `Nudged` run by its number. `roundoff` is that of the chip.
    """

    def __init__(
        self,
        outputs: Mapping[str, np.ndarray],
        run: Callable[[int], Mapping[str, np.ndarray]],
        roundoff: float,
    ) -> None:
        self._outputs, self._run, self._runs = outputs, run, 0
        self._largest = {
            name: roundoff * np.abs(y.astype(np.float64))
            for name, y in outputs.items()
            if is_float(y.dtype)
        }

    def beyond(self, name: str, errors: np.ndarray) -> np.ndarray:
        """Which of the `errors` of an output are more than rounding explains."""
        while (left := errors > NOISE_FACTOR * self._largest[name]).any() and self._runs < _RUNS:
            for each, x in self._run(self._runs).items():
                if each in self._largest and x.shape == self._outputs[each].shape:
                    change = np.nan_to_num(gap(x, self._outputs[each]), posinf=0)
                    self._largest[each] = np.maximum(self._largest[each], change)
            self._runs += 1
        return left


class Nudged(Follower):
    """A reference whose inputs and weights are each moved up or down by `roundoff`.

    As in rounding, equal values move alike, and whole numbers stay.
    """

    def __init__(self, *arguments: Any, number: int, roundoff: float) -> None:
        self._hash, self._roundoff = _HASHES[number], roundoff
        super().__init__(*arguments)

    def walk(self, graph: Graph, env: Env) -> Iterator[Visit]:
        given = {*self.feeds, *graph.arrays}
        env |= {name: self._nudged(x) for name, x in env.items() if name in given}
        return super().walk(graph, env)

    @np.errstate(all="ignore")
    def _nudged(self, tensor: Tensor) -> Tensor:
        if not is_float(tensor.desc.dtype):
            return tensor
        x = np.asarray(tensor.data)
        wide = x.astype(np.promote_types(x.dtype, FLOAT32) if x.itemsize >= 4 else FLOAT32)
        bits = np.abs(wide).astype(FLOAT32).view(np.uint32)
        # A step of its own dtype is the least by which a narrow file's value can move.
        step = FLOAT32.type(self._roundoff * (1 if x.itemsize >= 4 else 2))
        factors = np.where((bits ^ (bits >> 13)) * self._hash >> 31, 1 + step, 1 - step)
        nudged = np.where(np.rint(wide) == wide, x, (wide * factors).astype(x.dtype))
        return Tensor(nudged, tensor.desc)  # type: ignore[arg-type]


class UnlimitedRange(Stepper):
    """Its exact nodes read and write numbers with fp16's digits, but any exponent.

    So it rounds as the chip does and cannot overflow, which shows what an overflow costs.
    """

    def apply(self, op: Op, node: Node, inputs: Tensors) -> Sequence[Tensor]:
        if node.is_weight or not self.compiler.options.target.is_exact(node):
            return super().apply(op, node, inputs)
        operands = tuple(tensor and _with_fp16_digits(tensor) for tensor in inputs)
        return list(map(_with_fp16_digits, super().apply(op, node, operands)))


@np.errstate(all="ignore")
def _with_fp16_digits(tensor: Tensor) -> Tensor:
    data = np.asarray(tensor.data)
    if not is_float(data.dtype) or data.itemsize < 4:
        return tensor
    digits, (fraction, exponent) = np.finfo(FLOAT16).nmant + 1, np.frexp(data)
    rounded = np.ldexp(np.rint(np.ldexp(fraction, digits)), exponent - digits)
    return Tensor(np.where(np.isfinite(rounded), rounded, data), tensor.desc)  # type: ignore[arg-type]

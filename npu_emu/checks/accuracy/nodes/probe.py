"""What each node does to its own tensors: the error that it adds, and the values that it loses."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from npu_emu.checks.accuracy.judge.masks import without_masked
from npu_emu.checks.metrics import as_numbers, distance
from npu_emu.layout import Tensor
from npu_emu.layout.tensor import to_numpy
from npu_emu.ops import Cast, Op, TransData
from npu_emu.runtime.eager import run_eagerly, widened
from npu_emu.runtime.stepping import Step
from npu_emu.target.numerics import REFERENCE
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, is_float


@dataclass
class Losses:
    """What narrowing does to values, counted before saturation hides it.

    `headroom` is the dtype's largest value over the largest finite value that it was given.
    """

    overflowed: int = 0
    became_nan: int = 0
    flushed: int = 0
    headroom: float = math.inf

    def count(self, wide: np.ndarray, dtype: np.dtype, inherited: tuple[bool, bool]) -> None:
        """`inherited` says whether an inf, and a NaN, came in and so is not this node's doing."""
        values, info = as_numbers(wide), jnp.finfo(dtype)
        sizes, largest = np.abs(values), float(info.max)
        peak = float(sizes.max(initial=0))
        if not peak < largest:
            finite = np.isfinite(sizes)
            peak = float(sizes.max(initial=0, where=finite))
            with np.errstate(over="ignore"):
                lost = np.isinf(values.astype(dtype))
            self.overflowed += int(np.count_nonzero(lost & finite if inherited[0] else lost))
            self.became_nan += 0 if inherited[1] else int(np.count_nonzero(np.isnan(sizes)))
        if dtype.itemsize < values.itemsize:
            vanishing = np.count_nonzero(sizes <= float(info.smallest_subnormal) / 2)
            self.flushed += int(vanishing - np.count_nonzero(sizes == 0))
        self.headroom = min(self.headroom, largest / peak if peak else math.inf)


@dataclass
class Effect(Losses):
    """Of one ONNX node. `own_error` is its distance from the reference on the same inputs."""

    own_error: float = 0.0
    lost_weights: int = 0


@dataclass(frozen=True)
class LostWeight:
    """A weight of `node` that has values beyond, or below, the range of `dtype`."""

    node: str
    input: int
    dtype: str
    size: int
    clipped: int
    flushed: int
    largest: float


class Probe:
    """An observer of a `Stepper`, which adds up over runs and over the trips of a loop.

    `overflowing` has the nodes in which values overflowed or became NaN since it was last cleared.
    """

    def __init__(self) -> None:
        self.effects: dict[str, Effect] = {}
        self.weights: dict[tuple[str, int], LostWeight | None] = {}
        self.overflowing: set[str] = set()

    def __call__(self, step: Step) -> None:
        """A node that stands for several ONNX nodes has one effect for them all."""
        effect = self.effects.setdefault(step.node.onnx_name, Effect())
        for origin in step.node.origins[1:]:
            self.effects[origin] = effect
        before = effect.overflowed + effect.became_nan
        if isinstance(step.node.op, Op):
            self._count(effect, step.node.op, step)
        if effect.overflowed + effect.became_nan > before:
            self.overflowing.update(step.node.origins)

    def _count(self, effect: Effect, op: Op, step: Step) -> None:
        for index, (value, source) in enumerate(zip(step.node.sources, step.sources)):
            if not (value and source) or value.dtype == source.desc.dtype:
                continue
            if not value.is_weight:
                effect.count(np.asarray(source.data), value.dtype, inherited=(True, True))
            elif (key := (step.node.name, index)) not in self.weights:
                lost = self.weights[key] = _lost_weight(step, index, source, value.dtype)
                effect.lost_weights += lost.clipped + lost.flushed if lost else 0
        if not any(x and is_float(x.desc.dtype) for x in (*step.inputs, *step.outputs)):
            return
        for output, exact, used in zip(step.outputs, _exact_outputs(op, step), step.used):
            if used and output.desc.size and output.desc.origin_shape == exact.desc.origin_shape:
                actual, wanted = paired(output, exact)
                effect.own_error = max(effect.own_error, distance(*without_masked(actual, wanted)))
                if is_float(output.desc.dtype):
                    healthy = np.isfinite(as_numbers(wanted)).all()
                    inherited = (False, False) if healthy else _nonfinite_inputs(step)
                    effect.count(wanted, output.desc.dtype, inherited)


def paired(a: Tensor, b: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The elements of both in one order, without padding."""
    if a.desc.same_layout(b.desc) and not a.desc.padding:
        return np.asarray(a.data), np.asarray(b.data)
    return to_numpy(a), to_numpy(b)


def _lost_weight(step: Step, index: int, weight: Tensor, dtype: np.dtype) -> LostWeight | None:
    losses = Losses()
    losses.count(np.asarray(weight.data), dtype, inherited=(False, True))
    if not (losses.overflowed or losses.flushed):
        return None
    largest = float(jnp.finfo(dtype).max) / losses.headroom
    counts = weight.desc.size, losses.overflowed, losses.flushed
    return LostWeight(step.node.onnx_name, index, str(dtype), *counts, largest)


def _nonfinite_inputs(step: Step) -> tuple[bool, bool]:
    arrays = [as_numbers(np.asarray(x.data)) for x in step.sources if x]
    return any(np.isinf(x).any() for x in arrays), any(np.isnan(x).any() for x in arrays)


def _exact_outputs(op: Op, step: Step) -> tuple[Tensor, ...]:
    """The node in float32 on its unrounded inputs, by the kernels of the reference run."""
    if not any(desc.size for desc in step.node.outputs):
        return ()
    wide = [widened(x) if x else None for x in step.sources]
    if isinstance(op, Cast) and is_float(op.dst_type) and wide[0]:
        return (wide[0],)
    wanted = [
        read.desc.replace(dtype=x.desc.dtype) if x and read else None
        for x, read in zip(wide, step.inputs)
    ]
    inputs = tuple(
        run_eagerly(TransData.to(desc), (x,), (desc.dtype,), REFERENCE)[0]
        if x and desc and desc != x.desc
        else x
        for x, desc in zip(wide, wanted)
    )
    dtypes = (FLOAT32 if d.dtype in (FLOAT16, BFLOAT16) else d.dtype for d in step.node.outputs)
    return run_eagerly(op, inputs, tuple(dtypes), REFERENCE)

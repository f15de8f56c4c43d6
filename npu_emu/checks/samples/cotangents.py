"""Seeded cotangents that make every term of a backward large."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from npu_emu.ops import Op
from npu_emu.ops.core.operands import Descs


def draw_cotangent(y: np.ndarray, inputs: Sequence[np.ndarray], rng: Generator) -> np.ndarray:
    """A dy for the origin array `y`. No element is near zero, so every output has its share.

    Under random signs, a sum such as a norm's mean(dy * y) shrinks with the root of its length,
    and a kernel that lacks it is hardly wrong. So most signs follow y, a constant, or the weights
    among `inputs`. Which way they follow changes from row to row, so that sums across rows stay
    small, and show a row that is lost.
    """
    shape = y.shape
    weights = [x for x in inputs if 1 < x.size < y.size and x.shape == shape[len(shape) - x.ndim :]]
    axis = {0: None, 1: None, 2: 0}.get(y.ndim, 1)
    rows = [extent if at == axis else 1 for at, extent in enumerate(shape)]
    signs = rng.choice([-1.0, 1.0], shape)
    leader = rng.choice(4, shape, p=[0.4, 0.2, 0.15, 0.25])
    for number, values in enumerate([y, np.ones(()), *weights[:1]]):
        led = np.sign(np.nan_to_num(values)) * rng.choice([-1.0, 1.0], rows)
        signs = np.where((leader == number) & (led != 0), led, signs)
    return signs * rng.uniform(0.5, 1.5, shape)


def saved_statistics(op: Op, inputs: Descs) -> list[int]:
    """The outputs, such as a mean or rstd, that a device's backward reads but takes no dy for."""
    if len(op.fp32_outputs) == len(outputs := op.infer(*inputs).outputs):
        return []
    read = {name for link in op.backward(*inputs) for name in link.reads}
    saved = (at for at in range(len(outputs)) if at in op.fp32_outputs or f"y{at}" in read)
    return [at for at in saved if f"dy{at}" not in read]

"""Batch normalisation, for inference and for training."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.forms import WithForms, by_steps
from npu_emu.ops.core.lanes import (
    addressable,
    promoted,
    reduced_tensor,
)
from npu_emu.ops.core.op import Op, ResultDtype
from npu_emu.ops.core.operands import Descs, descs_of
from npu_emu.ops.nn.norm_base import (
    Norm,
    channel_axis,
    channel_cut,
    dtype_following,
    first_float_dtype,
    moments,
    per_channel,
    scale_and_shift,
    spatial_axes,
)
from npu_emu.ops.steps.norms import BATCH_NORM
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.chips import Chip
from npu_emu.target.kernel_steps import FORMULA
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import FLOAT32


@dataclass(frozen=True)
class BNFold(Op):
    """Folds gamma, beta, mean and variance into the scale and shift of BNInference, in float32.

    scale = gamma / sqrt(variance + epsilon), and shift = beta - mean * scale.
    """

    epsilon: float = 1e-5

    def dtypes(self, chip: Chip) -> Collection[np.dtype]:
        return (FLOAT32,)

    def result_dtype(self, *inputs: TensorDesc) -> None:
        return None

    def compute(self, gamma: Array, beta: Array, mean: Array, variance: Array) -> list[Array]:
        scale = jnp.divide(*promoted(gamma, jnp.sqrt(variance + self.epsilon)))
        return [scale, jnp.subtract(*promoted(beta, jnp.multiply(*promoted(mean, scale))))]


@dataclass(frozen=True)
class BNInference(WithForms):
    """x * scale + shift, with one scale and shift (C,) for each channel.

    If the statistics are `constant`, ATC works out two fp16 vectors of its own from them.
    """

    constant: bool = True

    forms = BATCH_NORM
    fp32_inputs = (1, 2)

    def fp16_form(self, inputs: Descs, numerics: Numerics) -> str:
        return self.listed_form(numerics) if self.constant else FORMULA

    def layouts(self, x: TensorDesc, scale: TensorDesc, shift: TensorDesc) -> Descs:
        return addressable(x), scale.plain(), shift.plain()

    def kernel(self, *inputs: Tensor, numerics: Numerics) -> Tensor:
        (data, scale, shift), x = self.arrays(inputs, numerics), inputs[0].desc
        y = scale_and_shift(data, per_channel(scale, x), per_channel(shift, x))
        if steps := self.steps(descs_of(inputs), numerics):
            stepped = partial(steps, lambda vector: per_channel(vector, x))
            y = by_steps(y, stepped, *promoted(data, scale, shift))
        return Tensor.like(x, y)

    def cuts(self, x: TensorDesc, *_: TensorDesc) -> list[Cut]:
        axis = channel_axis(x)
        by_channel = Cut(AxisType.ELEMENTWISE, {0: (axis,), 1: (0,), 2: (0,)}, {0: (axis,)})
        return [*free_cuts(other for other in range(x.rank) if other != axis), by_channel]


@dataclass(frozen=True)
class BatchNorm(Norm):
    """Batch normalisation in training mode. Variances divide by the count.

    x, gamma, beta and the running mean and variance (C,) give y, the updated running mean and
    variance, and those of the batch. Each statistic has the dtype of the running one.
    """

    epsilon: float = 1e-5
    momentum: float = 0.9

    transcendental = True

    def kernel(self, *inputs: Tensor, numerics: Numerics) -> list[Tensor]:
        (data, gamma, beta, *running), x = self.arrays(inputs, numerics), inputs[0].desc
        axes = [0, *spatial_axes(x)]
        mean, centred, variance = moments(data, x, axes)
        standard = centred * lax.rsqrt(variance + self.epsilon)
        y = scale_and_shift(standard, per_channel(gamma, x), per_channel(beta, x))
        batch = [reduced_tensor(value, x, axes, keep_dims=False) for value in (mean, variance)]
        updated = (
            jnp.add(*promoted(old * self.momentum, new.data * (1 - self.momentum)))
            for old, new in zip(running, batch)
        )
        return [Tensor.like(x, y), *map(as_tensor, updated), *batch]

    def result_dtype(self, *inputs: TensorDesc) -> tuple[ResultDtype, ...]:
        y = first_float_dtype(inputs)
        statistics = [dtype_following(running, y) for running in inputs[3:]]
        return y, *statistics, *statistics

    def cuts(self, x: TensorDesc, *_: TensorDesc) -> list[Cut]:
        return [channel_cut(x, weights=4, statistics=4)]

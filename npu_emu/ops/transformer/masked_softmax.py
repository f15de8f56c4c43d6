"""The softmax of scaled and masked attention scores, and its gradient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from npu_emu._base.arguments import wrong_argument
from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.cuts import broadcast_cuts
from npu_emu.ops.core.op import Backward
from npu_emu.ops.transformer.base import TransformerOp
from npu_emu.ops.transformer.derivatives import with_backward
from npu_emu.ops.transformer.operands import (
    normalise_flags,
    require_dtype,
    require_floats,
    require_rank,
    require_shape,
)
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import FLOAT16

_FILL, _WIDEST = -10000.0, 4096


@dataclass(frozen=True)
class _Masked(TransformerOp):
    scale: float = 1.0
    fixed_triu_mask: bool = False

    has_fixed_mask = False

    def validate(self) -> None:
        if not (isinstance(self.scale, int | float) and math.isfinite(self.scale)):
            raise wrong_argument("scale", "a finite number", self.scale)
        normalise_flags(self, "fixed_triu_mask")
        require(
            self.has_fixed_mask or not self.fixed_triu_mask,
            "fixed_triu_mask must be false; only ScaledMaskedSoftmax has that mask",
        )

    def cuts(self, *inputs: TensorDesc) -> Sequence[Cut]:
        # A tile of rows would not know where the diagonal of a fixed mask lies.
        axes = range(2 if self.fixed_triu_mask else 3)
        return broadcast_cuts(inputs, inputs[0].origin_shape, axes)


@dataclass(frozen=True)
class ScaledMaskedSoftmaxV2(_Masked):
    """Scale and mask attention scores, and take their softmax.

    x (B, N, S, W) and a bool mask give y = T(softmax(z)) on the last axis, for W up to 4096.

    z is -10000 where the mask is true, so a fully masked row is uniform. Elsewhere it is
    x * scale, or in fp16 T(x * T(scale)). The first two axes of the mask may be 1.

    T(v) rounds v to the dtype of the first float input.
    """

    transcendental = True

    def check(self, x: TensorDesc, mask: TensorDesc) -> None:
        _check(mask, x=x)

    def kernel(self, x: Tensor, mask: Tensor, *, numerics: Numerics) -> Tensor:
        return _softmax(x, mask.data, self.scale, numerics)

    def backward(self, x: TensorDesc, mask: TensorDesc) -> list[Backward]:
        return _links(self.scale)


@dataclass(frozen=True)
class ScaledMaskedSoftmax(_Masked):
    """This is the older form of ScaledMaskedSoftmaxV2, with the same shapes and formula.

    With `fixed_triu_mask` it masks all above the diagonal instead, and the mask may be left out.
    """

    has_fixed_mask = True
    transcendental = True

    def check(self, x: TensorDesc, mask: TensorDesc | None = None) -> None:
        require(mask or self.fixed_triu_mask, "it lacks the input 'mask'")
        _check(mask, x=x)

    def kernel(self, x: Tensor, mask: Tensor | None = None, *, numerics: Numerics) -> Tensor:
        if mask and not self.fixed_triu_mask:
            return _softmax(x, mask.data, self.scale, numerics)
        rows, width = x.desc.origin_shape[2:]
        above = ~jnp.tri(rows, width, dtype=bool)
        return _softmax(x, above[None, None], self.scale, numerics)

    def backward(self, *inputs: TensorDesc) -> list[Backward]:
        return [] if self.fixed_triu_mask else _links(self.scale)


@dataclass(frozen=True)
class ScaledMaskedSoftmaxGradV2(_Masked):
    """Compute the gradient of ScaledMaskedSoftmaxV2.

    y_grad, y and mask give T(scale * y * (y_grad - rowsum(y_grad * y))), and 0 where masked.

    T(v) rounds v to the dtype of the first float input.
    """

    def check(self, y_grad: TensorDesc, y: TensorDesc, mask: TensorDesc) -> None:
        _check(mask, y=y, y_grad=y_grad)

    def compute(self, y_grad: Array, y: Array, mask: Array) -> Array:
        centred = y_grad - (y_grad * y).sum(-1, keepdims=True)
        return jnp.where(mask, 0, self.scale * y * centred)


def _softmax(scores: Tensor, mask: Array, scale: float, numerics: Numerics) -> Tensor:
    dtype = scores.desc.dtype

    def formula(x: Array, mask: Array) -> Array:
        z = x * scale
        if dtype == FLOAT16:
            z = numerics.step(x * numerics.step(jnp.float32(scale), dtype), dtype)
        return jax.nn.softmax(jnp.where(mask, _FILL, z))

    def backward(dy: Array, y: Array, _: Array, mask: Array) -> list[Array]:
        return [ScaledMaskedSoftmaxGradV2(scale).compute(dy, numerics.step(y, dtype), mask)]

    return as_tensor(with_backward(formula, backward, numerics.widen(scores.data), mask))


def _check(mask: TensorDesc | None, **scores: TensorDesc) -> None:
    require_floats(**scores)
    require_rank(range(4, 5), **scores)
    name, first = next(iter(scores.items()))
    batch, heads, rows, width = first.origin_shape
    require(width <= _WIDEST, f"the last axis of {name} goes up to {_WIDEST}, not {width}")
    require_shape([first.origin_shape], **scores)
    require_dtype([bool], mask=mask)
    require_shape([(b, n, rows, width) for b in (batch, 1) for n in (heads, 1)], mask=mask)


def _links(scale: float) -> list[Backward]:
    return [Backward(ScaledMaskedSoftmaxGradV2(scale), ("dy0", "y0", "x1"), (0,))]

"""Rotary position embedding, and its gradient."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from npu_emu._base.arguments import require_choice
from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.cuts import broadcast_cuts
from npu_emu.ops.core.mixins import WithUnusedOutputs
from npu_emu.ops.core.op import Backward
from npu_emu.ops.core.operands import Descs
from npu_emu.ops.transformer.base import TransformerOp
from npu_emu.ops.transformer.derivatives import with_backward
from npu_emu.ops.transformer.operands import (
    require_floats,
    require_rank,
    require_shape,
)
from npu_emu.slicing import AxisType, Cut

HALF, INTERLEAVE = 0, 1

_DEPTH_LIMIT = 896


@dataclass(frozen=True)
class _Rotary(TransformerOp):
    mode: int = HALF

    def validate(self) -> None:
        require_choice("mode", self.mode, (HALF, INTERLEAVE))

    def grain(self, cut: Cut, inputs: Descs) -> int:
        return 2 if cut.inputs[0] == (3,) else 1


@dataclass(frozen=True)
class RotaryPositionEmbedding(_Rotary):
    """Rotate pairs of elements by angles that encode their position.

    x, cos and sin, all of rank 4, give y = T(x * cos + R(x) * sin).

    cos and sin have the whole last axis D of x, and broadcast on the others. D is even and below
    896. R turns each pair (a, b) into (-b, a). In `mode` 0 the pairs are elements i and i + D/2,
    and in mode 1 they are neighbours.

    T(v) rounds v to the dtype of the first float input.
    """

    def check(self, x: TensorDesc, cos: TensorDesc, sin: TensorDesc) -> None:
        _check(x=x, cos=cos, sin=sin)

    def compute(self, x: Array, cos: Array, sin: Array) -> Array:
        return _embed(x, cos, sin, self.mode)

    def backward(self, *inputs: TensorDesc) -> list[Backward]:
        return _links(self.mode)

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        return _cuts(inputs, self.mode)


@dataclass(frozen=True)
class RotaryMul(TransformerOp):
    """Apply a rotary position embedding, under the operator's older name.

    x, r1 and r2 give RotaryPositionEmbedding in mode 0, with r1 for cos and r2 for sin.
    """

    def check(self, x: TensorDesc, r1: TensorDesc, r2: TensorDesc) -> None:
        _check(x=x, r1=r1, r2=r2)

    def compute(self, x: Array, r1: Array, r2: Array) -> Array:
        return _embed(x, r1, r2, HALF)

    def backward(self, *inputs: TensorDesc) -> list[Backward]:
        return _links(HALF)

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        return _cuts(inputs, HALF)


@dataclass(frozen=True)
class RotaryPositionEmbeddingGrad(_Rotary, WithUnusedOutputs):
    """Compute the gradients of RotaryPositionEmbedding.

    dy, cos, sin and x give dx = T(dy * cos - R(dy * sin)), dcos and dsin.

    dcos sums dy * x, and dsin sums dy * R(x), over the axes on which they are broadcast. Without
    x, which is optional, both are None.

    T(v) rounds v to the dtype of the first float input.
    """

    def check(
        self, dy: TensorDesc, cos: TensorDesc, sin: TensorDesc, x: TensorDesc | None = None
    ) -> None:
        _check(dy=dy, cos=cos, sin=sin)
        require_floats(dy=dy, x=x)
        require_shape([dy.origin_shape], x=x)

    def compute(self, dy: Array, cos: Array, sin: Array, x: Array | None = None) -> list[Array]:
        dx = dy * cos - _turn(dy * sin, self.mode)
        if x is None:
            return [dx]
        shared = tuple(axis for axis, extent in enumerate(cos.shape) if extent == 1)
        return [dx, *((dy * part).sum(shared, keepdims=True) for part in (x, _turn(x, self.mode)))]

    def unused_outputs(self, *inputs: TensorDesc | None) -> tuple[int, ...]:
        return () if any(inputs[3:]) else (1, 2)

    def cuts(self, *inputs: TensorDesc) -> list[Cut]:
        def with_tables(cut: Cut) -> Cut:
            axes = cut.inputs.get(1, ())
            types = () if axes else (AxisType.ELEMENTWISE, AxisType.REDUCESUM)
            return Cut(cut.type, cut.inputs, {**cut.outputs, 1: axes, 2: axes}, types)

        cuts = _cuts(inputs, self.mode)
        return list(map(with_tables, cuts)) if any(inputs[3:]) else cuts


def _turn(x: Array, mode: int) -> Array:
    """R(x), a quarter turn of each pair."""
    *rows, depth = x.shape
    pairs, axis = ((depth // 2, 2), -1) if mode == INTERLEAVE else ((2, depth // 2), -2)
    first, second = jnp.split(x.reshape(*rows, *pairs), 2, axis)
    return jnp.concatenate([-second, first], axis).reshape(x.shape)


def _embed(x: Array, cos: Array, sin: Array, mode: int) -> Array:
    def formula(x: Array, cos: Array, sin: Array) -> Array:
        return x * cos + _turn(x, mode) * sin

    def backward(dy: Array, _: Array, x: Array, cos: Array, sin: Array) -> list[Array]:
        return RotaryPositionEmbeddingGrad(mode).compute(dy, cos, sin, x)

    return with_backward(formula, backward, x, cos, sin)


def _check(**operands: TensorDesc) -> None:
    require_floats(**operands)
    require_rank(range(4, 5), **operands)
    (x_name, x), (cos_name, cos), (sin_name, sin) = operands.items()
    depth = x.origin_shape[3]
    require(
        depth % 2 == 0 and depth < _DEPTH_LIMIT,
        f"the last axis of {x_name} must be even and below {_DEPTH_LIMIT}, not {depth}",
    )
    fits = (extent in (1, whole) for extent, whole in zip(cos.origin_shape, x.origin_shape))
    require(
        all(fits) and cos.origin_shape[3] == depth,
        f"{cos_name} {cos.origin_shape} must have the whole last axis of {x_name} "
        f"{x.origin_shape}, and broadcast on the others",
    )
    require_shape([cos.origin_shape], **{sin_name: sin})


def _links(mode: int) -> list[Backward]:
    return [Backward(RotaryPositionEmbeddingGrad(mode), ("dy0", "x1", "x2", "x0"), (0, 1, 2))]


def _cuts(inputs: tuple[TensorDesc, ...], mode: int) -> list[Cut]:
    """Only where the pairs are neighbours can the last axis be cut."""
    return broadcast_cuts(inputs, inputs[0].origin_shape, range(4 if mode == INTERLEAVE else 3))

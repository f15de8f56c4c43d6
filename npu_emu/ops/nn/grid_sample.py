"""GridSample, which interpolates at positions given as a tensor, and AffineGrid. Both are ND."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.forms import Forms, WithForms
from npu_emu.ops.core.lanes import promoted
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import Descs, Signature
from npu_emu.ops.nn import interpolation
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.kernel_steps import FORMULA
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import FLOAT32

PaddingMode = Literal["zeros", "border", "reflection"]

_FARTHEST = 2.0**30  # Pixel numbers must fit int32.


@dataclass(frozen=True)
class GridSample(WithForms):
    """x (N, C, *extents) read at grid (N, *outputs, rank) gives (N, C, *outputs).

    A position lists the last axis first. -1 and 1 are the outer edges of x, or the centres of its
    outer pixels with `align_corners`.
    """

    interpolation_mode: Literal["nearest", "linear", "cubic"] = "linear"
    padding_mode: PaddingMode = "zeros"
    align_corners: bool = False

    forms = Forms("grid_sample", {}, in_float32=["float32"])

    def fp16_form(self, inputs: Descs, numerics: Numerics) -> str:
        return self.listed_form(numerics) if inputs[0] and inputs[0].rank == 4 else FORMULA

    def signature(self, inputs: Descs, numerics: Numerics, **context: Any) -> Signature:
        """Where the only kernel is float32, no precision mode narrows the grid."""
        if self.form(inputs, numerics) == FORMULA:
            return super().signature(inputs, numerics, **context)
        reads, writes = self.infer(*inputs)
        return Signature(
            tuple(desc and desc.with_dtype(FLOAT32) for desc in reads),
            tuple(desc.with_dtype(FLOAT32) for desc in writes),
        )

    def compute(self, x: Array, grid: Array) -> Array:
        rank = x.ndim - 2
        require(
            rank > 0 and (grid.ndim, len(grid), grid.shape[-1]) == (x.ndim, len(x), rank),
            f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}",
        )
        pixels = jnp.moveaxis(x, 1, -1)
        batch = lax.broadcasted_iota(np.int32, grid.shape[:-1], 0)

        def term(corner: Sequence[tuple[Array, Array, Array]]) -> Array:
            indices, weights, inside = zip(*corner)
            is_read = functools.reduce(jnp.logical_and, inside)[..., None]
            weight = functools.reduce(jnp.multiply, weights)[..., None]
            return jnp.multiply(*promoted(jnp.where(is_read, pixels[batch, *indices], 0), weight))

        by_axis = map(self._taps, jnp.unstack(grid, axis=-1)[::-1], x.shape[2:])
        y = functools.reduce(jnp.add, map(term, itertools.product(*by_axis)))
        return jnp.moveaxis(y, -1, 1).astype(x.dtype)

    def _taps(self, position: Array, extent: int) -> list[tuple[Array, Array, Array]]:
        """Give the index, the weight and the in-bounds mask of each neighbour on one axis."""
        span, shift = (extent - 1, 0) if self.align_corners else (extent, 1)
        at = jnp.clip(((position + 1) * span - shift) / 2, -_FARTHEST, _FARTHEST)
        if self.interpolation_mode == "nearest":
            taps = [(jnp.rint(at), jnp.ones_like(at))]
        elif self.interpolation_mode == "linear":
            low = jnp.floor(at)
            taps = [(low, 1 - (at - low)), (low + 1, at - low)]
        else:
            low = jnp.floor(at)
            taps = [(low + step, interpolation.cubic(at - low - step)) for step in (-1, 0, 1, 2)]

        def resolved(index: Array, weight: Array) -> tuple[Array, Array, Array]:
            index = index.astype(np.int32)
            inside = ((index >= 0) & (index < extent)) | (self.padding_mode != "zeros")
            if self.padding_mode == "reflection":
                index %= max(2 * span, 1)
                index = jnp.minimum(index, 2 * span - shift - index)
            return index.clip(0, extent - 1), weight, inside

        return [resolved(*tap) for tap in taps]

    def cuts(self, x: TensorDesc, grid: TensorDesc) -> list[Cut]:
        by_output = (Cut(AxisType.ELEMENTWISE, {1: (a - 1,)}, {0: (a,)}) for a in range(2, x.rank))
        return [*free_cuts([0], inputs=(0, 1)), *free_cuts([1]), *by_output]


@dataclass(frozen=True)
class AffineGrid(Op):
    """theta (N, rank, rank + 1) applied to each pixel's position gives (N, *extents, rank)."""

    extents: Sequence[int]
    align_corners: bool = False

    linear = True

    def compute(self, theta: Array) -> Array:
        rank = len(self.extents)
        require(
            theta.shape[1:] == (rank, rank + 1), f"theta {theta.shape} does not map {rank} axes"
        )
        edges = (1 if self.align_corners else 1 - 1 / max(n, 1) for n in self.extents)
        axes = (
            np.linspace(-edge, edge, n, dtype=theta.dtype) for edge, n in zip(edges, self.extents)
        )
        coordinates = jnp.meshgrid(*axes, indexing="ij")[::-1]
        points = jnp.stack([*coordinates, jnp.ones(self.extents, theta.dtype)], -1)
        return jnp.einsum("...k,nik->n...i", points, theta, precision=lax.Precision.HIGHEST)

    def cuts(self, theta: TensorDesc) -> list[Cut]:
        return free_cuts([0])

"""The forms of the operators that interpolate."""

import functools
import itertools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu._base.jax_internals import materialised
from npu_emu.ops.core.forms import Forms
from npu_emu.ops.core.vector_unit import VectorUnit

AxisTaps = tuple[int, np.ndarray, np.ndarray]
"""A device axis, and for each output on it the indices and the weights (n, 2) of its neighbours."""


def blend_by_fp16_weights(unit: VectorUnit, taps: Sequence[AxisTaps], x: Array) -> Array:
    """Each of the four pixels has one rounded weight, so the two axes do not separate."""
    x = materialised(x)  # Or XLA recomputes the producer once for each pixel.

    def term(*sides: int) -> Array:
        seen, weight = x, np.ones([1] * x.ndim)
        for (axis, indices, weights), side in zip(taps, sides):
            seen = jnp.take(seen, indices[:, side], axis, mode="clip")
            weight = weight * weights[:, side].reshape(-1, *[1] * (x.ndim - axis - 1))
        return jnp.where(weight != 0, seen, 0) * unit.constant(weight)

    corners = itertools.product((0, 1), repeat=len(taps))
    return functools.reduce(jnp.add, itertools.starmap(term, corners))


BILINEAR_RESIZE = Forms("bilinear_resize", {"fp16_weights": blend_by_fp16_weights})

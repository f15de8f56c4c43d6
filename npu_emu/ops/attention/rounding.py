"""The roundings inside an attention kernel."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.casts import CastMode, round_by_mode


@dataclass(frozen=True)
class Rounding:
    """Rounds to the operands' dtype T. Values stay wide, and gradients pass unrounded."""

    dtype: np.dtype
    numerics: Numerics

    def to_even(self, x: Array) -> Array:
        return _step(x, self, "rint")

    def away(self, x: Array) -> Array:
        return _step(x, self, "round")

    def settle_ties(self, x: Array) -> Array:
        """A result that `Op.run` will round as `away` does.

        Only ties move, so that partial sums over tiles are still rounded once.
        """
        away = self.away(x)
        return jnp.where(away == self.to_even(x), x, away)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _step(x: Array, rounding: Rounding, mode: CastMode) -> Array:
    return round_by_mode(x, rounding.dtype, mode, rounding.numerics.saturate).astype(x.dtype)


_step.defjvp(lambda rounding, mode, x, tangent: (_step(x[0], rounding, mode), tangent[0]))

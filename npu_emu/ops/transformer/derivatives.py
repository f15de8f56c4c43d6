"""Makes JAX differentiate a formula by the device's backward operator."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from npu_emu._base.jax_internals import LinearFunction, linear_map
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import is_float


def with_backward(
    formula: Callable[..., Any], backward: Callable[..., Sequence[Array]], *inputs: Array
) -> Any:
    """`formula(*inputs)`, whose gradients are `backward(dy, y, *inputs)`, one for each float input.

    `backward` must be linear in dy. Its transpose serves as the derivative, and reverse mode
    transposes that back. Unlike a `custom_vjp`, this leaves `jax.jvp` and higher orders working.
    """
    function = jax.custom_jvp(formula)

    @function.defjvp
    def push_forward(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Any]:
        y = function(*primals)
        moving = [tangent for x, tangent in zip(primals, tangents) if is_float(x.dtype)]
        [dy] = jax.linear_transpose(lambda dy: list(backward(dy, y, *primals)), y)(moving)
        return y, dy

    return function(*inputs)


def linear_step(x: Array, dtype: np.dtype, numerics: Numerics) -> Array:
    """`numerics.step` as a linear function that is its own transpose, for use in a backward."""
    step = LinearFunction(lambda x, _: numerics.step(x, dtype), x.shape)
    return linear_map(step, step, x, ())

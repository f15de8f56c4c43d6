import jax
import numpy as np

from npu_emu._base import jax_internals


def test_calls_and_broadcasts_are_recognised_in_a_jaxpr():
    """If JAX renamed one of them, weights would silently be prepared on every call."""
    with_vjp = jax.custom_vjp(lambda x: x)
    with_vjp.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent,))

    def function(x):
        return jax.lax.broadcast(with_vjp(jax.nn.relu(jax.jit(abs)(x))), (2,))

    *calls, last = jax.make_jaxpr(function)(np.float32(1)).eqns
    assert [jax_internals.called_jaxpr(equation) is not None for equation in calls] == [True] * 3
    assert jax_internals.is_broadcast(last)

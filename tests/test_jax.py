import jax
import numpy as np
import pytest

from npu_emu import _jax


def test_this_xla_takes_every_option():
    assert _jax.accepted_options(_jax.CPU_OPTIONS) == _jax.CPU_OPTIONS


@pytest.mark.parametrize("refused", [{"xla_no_such_option": 1}, {"xla_cpu_use_acl": "a word"}])
def test_an_option_that_xla_refuses_is_dropped_and_the_rest_stay(refused, monkeypatch):
    known = dict(_jax.CPU_OPTIONS)
    monkeypatch.setattr(_jax, "CPU_OPTIONS", known | refused)
    assert _jax.accepted_options(_jax.CPU_OPTIONS) == known
    assert _jax.tuned_jit(lambda x: x + 1)(np.float32(1)) == 2


def test_calls_and_broadcasts_are_recognised_in_a_jaxpr():
    """If JAX renamed one of them, weights would silently be prepared on every call."""
    with_vjp = jax.custom_vjp(lambda x: x)
    with_vjp.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent,))

    def function(x):
        return jax.lax.broadcast(with_vjp(jax.nn.relu(jax.jit(abs)(x))), (2,))

    *calls, last = jax.make_jaxpr(function)(np.float32(1)).eqns
    assert [_jax.called_jaxpr(equation) is not None for equation in calls] == [True] * 3
    assert _jax.is_broadcast(last)


def test_a_materialised_array_keeps_its_bits_and_its_derivatives():
    x = np.float16([[0, -0.0, 6e-8], [np.inf, np.nan, -65504]])
    for run in _jax.materialised, jax.jit(_jax.materialised), jax.jit(jax.vmap(_jax.materialised)):
        np.testing.assert_array_equal(np.asarray(run(x)).view(np.uint16), x.view(np.uint16))
    slope = jax.jit(jax.grad(lambda x: (_jax.materialised(x) ** 2).sum()))
    assert slope(np.float32([1, 3])).tolist() == [2, 6]


def test_xla_does_not_fuse_a_materialised_array_into_its_broadcast():
    def temporary_bytes(keep):
        scaled = jax.jit(lambda x, scale: x * keep(scale + 1)[None])
        compiled = scaled.lower(np.ones((64, 32), "f4"), np.ones(32, "f4")).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporary_bytes(lambda scale: scale) == 0
    assert temporary_bytes(_jax.materialised) >= 4 * 32

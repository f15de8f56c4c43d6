import jax
import numpy as np

from npu_emu._base import jax_internals


def test_a_materialised_array_keeps_its_bits_and_its_derivatives():
    x = np.float16([[0, -0.0, 6e-8], [np.inf, np.nan, -65504]])
    for run in (
        jax_internals.materialised,
        jax.jit(jax_internals.materialised),
        jax.jit(jax.vmap(jax_internals.materialised)),
    ):
        np.testing.assert_array_equal(np.asarray(run(x)).view(np.uint16), x.view(np.uint16))
    slope = jax.jit(jax.grad(lambda x: (jax_internals.materialised(x) ** 2).sum()))
    assert slope(np.float32([1, 3])).tolist() == [2, 6]


def test_xla_does_not_fuse_a_materialised_array_into_its_broadcast():
    def temporary_bytes(keep):
        scaled = jax.jit(lambda x, scale: x * keep(scale + 1)[None])
        compiled = scaled.lower(np.ones((64, 32), "f4"), np.ones(32, "f4")).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporary_bytes(lambda scale: scale) == 0
    assert temporary_bytes(jax_internals.materialised) >= 4 * 32


def test_a_materialised_array_is_stored_once_under_a_jit_with_no_options():
    def temporary_bytes(keep):
        def neighbours(x):
            y = keep(x * x + 1)
            return y[1:] + y[:-1]

        compiled = jax.jit(neighbours).lower(np.ones(4096, "f4")).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporary_bytes(lambda y: y) == 0
    assert 4 * 4096 <= temporary_bytes(jax_internals.materialised) < 2 * 4 * 4096

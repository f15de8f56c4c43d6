"""Each rule against XLA's own answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from npu_emu._base.host import flatten, on_host, primitives
from npu_emu._base.jax_internals import materialised
from tests.support.compilations import count_compilations

RNG = np.random.default_rng(0)
X = RNG.standard_normal((3, 4, 5)).astype("f")
ODD = np.float32([0, -0.0, 0.5, -0.5, 1.5, 2.5, -7.7, 3e9, -3e9, 1e30, np.inf, -np.inf, np.nan])
INTEGERS = np.int32([7, -7, 7, -7, 0, 5, -(2**31)]), np.int32([2, 2, -2, -2, 0, 0, -1])
ROWS = np.int32([[2, -1, 9], [0, 1, 3], [-9, 2, 2]])

EXACT = {
    "arithmetic": (lambda x: [x + x[::-1], x - 1, x * 3, -x, abs(x), jnp.square(x)], ODD),
    "extremes": (lambda x: [jnp.maximum(x, 1), jnp.minimum(x, 1), lax.clamp(-x[4], x, x[5])], ODD),
    "comparisons": (lambda x: [x < 1, x <= 0, x > 0, x >= 0.5, x == 0, x != x], ODD),
    "rounding": (
        lambda x: [jnp.floor(x), jnp.ceil(x), jnp.rint(x), lax.round(x), lax.sign(x)],
        ODD,
    ),
    "roots": (lambda x: [jnp.sqrt(x), jnp.isfinite(x), lax.div(x, x[::-1])], ODD),
    "casts": (
        lambda x: [x.astype(t) for t in ("i1", "u1", "i4", "u4", "i8", "u8", "?", "f2")],
        ODD,
    ),
    "bfloat16": (lambda x: x.astype(jnp.bfloat16).astype("f"), X),
    "integers": (lambda a, b: [lax.div(a, b), lax.rem(a, b), a // 3, a % 3], *INTEGERS),
    "bits": (lambda a, b: [a & b, a | b, a ^ b, ~a, ~(a > b), a.astype("u1")], *INTEGERS),
    "reductions": (lambda a, b: [a.sum(), b.prod(), a.max(), a.min(), b.all(), b.any()], *INTEGERS),
    "float extremes": (lambda x: [x.max((0, 2)), x.min(1), x[:0].max(0, initial=-np.inf)], X),
    "select": (
        lambda a, b: [jnp.where(a > b, a, b), lax.select_n(abs(b) % 3, a, b, -a)],
        *INTEGERS,
    ),
    "shapes": (
        lambda x: [x.T.reshape(-1), x[None].squeeze(0), lax.reshape(x, (60,), (2, 0, 1))],
        X,
    ),
    "joins": (lambda x: [jnp.concatenate([x, x], 1), jnp.stack([x, -x], 2), jnp.tile(x, 2)], X),
    "parts": (lambda x: [*jnp.split(x, [1, 3], 1), *jnp.unstack(x, axis=1), x[1:, ::2, ::-1]], X),
    "fills": (lambda x: [jnp.broadcast_to(x[:, :1], (2, 3, 7, 5)), jnp.indices((2, 3))], X),
    "pads": (lambda x: lax.pad(x, x[0, 0, 0], [(1, 2, 1), (-1, 2, 0), (2, -3, 2)]), X),
    "windows": (lambda x, at: lax.dynamic_slice(x, at[0], (2, 2, 2)), X, ROWS),
    "take": (lambda x, at: [jnp.take(x, at, 1, mode=mode) for mode in ("clip", "fill")], X, ROWS),
    "take along": (lambda x, at: jnp.take_along_axis(x, at[..., None], 1, mode="clip"), X, ROWS),
    "points": (lambda x, at: [x[at[0], :, at[1]], jax.vmap(lambda x, at: x[at])(x, at)], X, ROWS),
    "no-ops": (lambda x: [lax.stop_gradient(x), jnp.copy(x), materialised(x)], X),
}
CLOSE = [jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.sin, jnp.cos, jnp.tanh, lax.rsqrt]


def call(function, *arrays):
    return function(*arrays)


def transcendentals(x):
    return [*(function(x) for function in CLOSE), x ** x[::-1]]


@pytest.mark.parametrize("name", EXACT)
def test_numpy_gives_what_xla_gives_and_compiles_nothing(name):
    function, *arrays = EXACT[name]
    with count_compilations() as compiled:
        actual = on_host(call, function, arrays)
    assert not compiled
    with jax.enable_x64(True):
        expected = jax.jit(function)(*arrays)
    for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_array_equal(ours, np.asarray(theirs), strict=True)


def test_transcendental_functions_are_within_xlas_own_error():
    for ours, theirs in zip(on_host(call, transcendentals, [abs(X)]), transcendentals(abs(X))):
        np.testing.assert_allclose(ours, theirs, rtol=5e-7, strict=True)


def test_the_cases_reach_every_rule_that_this_jax_has_a_primitive_for():
    with jax.enable_x64(True):
        programs = [flatten(*case) for case in (*EXACT.values(), (transcendentals, X))]
    reached = {step.source.primitive.name for program in programs for step in program.steps}
    assert {name for name in primitives._RULES if hasattr(lax, f"{name}_p")} <= reached


def test_any_other_primitive_or_dtype_runs_in_xla():
    def function(x):
        return jnp.sort(x) + 1, x.astype(jnp.float8_e4m3fn).astype("f")

    ordered, narrowed = on_host(call, function, [np.float32([3, 1.1])])
    assert (ordered.tolist(), narrowed.tolist()) == ([np.float32(1.1) + 1, 4], [3, 1.125])

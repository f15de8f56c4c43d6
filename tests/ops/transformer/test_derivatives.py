"""`jax.grad` goes through the backward operators that the forward ones name."""

import jax
import numpy as np
import pytest

import npu_emu as npu
from npu_emu import ops
from npu_emu.checks.samples import example_operands, sample_operands
from npu_emu.layout import Tensor
from npu_emu.ops.core.operands import descs_of, used_outputs
from npu_emu.target.numerics import REFERENCE
from tests.support.oracle import normal
from tests.support.transformer import complex_slope, sigmoid, wide

SATURATING = npu.Numerics("Ascend310P3")


def pull_back(op, inputs, positions, dy, numerics=REFERENCE):
    """JAX's gradients of the first output."""

    def first(*changed):
        row = [dict(zip(positions, changed)).get(at, x) for at, x in enumerate(inputs)]
        return used_outputs(op(*row, numerics=numerics))[0]

    return jax.vjp(first, *(inputs[at] for at in positions))[1](dy)


@pytest.mark.parametrize(
    ("op", "numerics"),
    [
        (ops.RmsNorm(), REFERENCE),
        (ops.FastGelu(), REFERENCE),
        (ops.SwiGlu(), REFERENCE),
        (ops.GeGluV2(), REFERENCE),
        pytest.param(ops.GeGluV2(), SATURATING, marks=pytest.mark.slow),
        (ops.RotaryMul(), REFERENCE),
        pytest.param(ops.RotaryPositionEmbedding(1), REFERENCE, marks=pytest.mark.slow),
        (ops.ScaledMaskedSoftmaxV2(0.9), REFERENCE),
        pytest.param(ops.GroupedMatmul(3, 0), REFERENCE, marks=pytest.mark.slow),
        pytest.param(
            ops.GroupedMatmul(3, 0, transpose_weight=True), REFERENCE, marks=pytest.mark.slow
        ),
    ],
    ids=lambda each: getattr(each, "op_type", str(each)),
)
def test_in_fp16_the_gradient_has_the_bits_of_the_backward_operator(op, numerics):
    inputs = sample_operands(op, example_operands(op, "float16"))
    links, y = op.backward(*descs_of(inputs)), op.infer(*descs_of(inputs)).outputs[0]
    positions = [at for link in links for at in link.gives]
    # On the chip that saturates, dy is large enough for products to overflow.
    dy = normal(*y.shape).clip(-2, 2) * (1 if numerics.is_reference else 30000)

    @jax.jit
    def both(dy):
        outputs = used_outputs(op(*inputs, numerics=numerics))
        named = {f"x{at}": x for at, x in enumerate(inputs)} | {"dy0": dy, "": None}
        named |= {f"y{at}": output for at, output in enumerate(outputs)}
        linked = [
            link.op(*(named[name] for name in link.reads), numerics=numerics) for link in links
        ]
        gradients = [gradient for returned in linked for gradient in used_outputs(returned)]
        return gradients, pull_back(op, inputs, positions, dy, numerics)

    with jax.enable_x64(True):
        linked, derived = both(Tensor(dy.astype(np.float16), y))
    assert positions
    for expected, actual in zip(linked, derived, strict=True):
        assert wide(actual).any()
        np.testing.assert_array_equal(actual.data, np.asarray(expected.data).astype(np.float16))


def test_a_change_to_the_backward_operator_changes_the_gradient(monkeypatch):
    x, gamma = normal(2, 3), normal(3)
    monkeypatch.setattr(ops.RmsNormGrad, "compute", lambda _, dy, x, rstd, gamma: (7 * dy, dy[0]))

    def loss(x1, x2):
        y, _, total = ops.AddRmsNorm(epsilon=0.125)(x1, x2, gamma)
        return y.data.sum() + total.data.sum()

    np.testing.assert_array_equal(jax.jit(jax.grad(loss, (0, 1)))(x, x), np.full((2, 2, 3), 8))


def test_forward_mode_batches_and_second_derivatives_work():
    def scalar(x):
        return ops.FastGelu()(x).data

    def slope(x):
        s = sigmoid(1.702 * x)
        return s * (1 + 1.702 * x * (1 - s))

    x = normal(5)
    first, second = jax.jit(jax.vmap(lambda x: (jax.jacfwd(scalar)(x), jax.hessian(scalar)(x))))(x)
    np.testing.assert_allclose(first, slope(wide(x)), atol=1e-6)
    np.testing.assert_allclose(second, complex_slope(slope, wide(x)), atol=1e-6)

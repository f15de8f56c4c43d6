"""A kernel under `jax.jit`, in the checks, and in a model."""

import jax
import numpy as np
import pytest
from onnx import helper

import npu_emu as npu
from examples.kernels import elementwise, rows
from npu_emu import aicore, ops
from npu_emu.aicore import language as asc
from npu_emu.layout import TensorDesc
from tests.support.oracle import make_model, normal

X, Y = normal(2, 8, 48).astype("float16")


def like(x):
    return TensorDesc(x.shape, x.dtype)


def adder(skipped=0):
    return aicore.function(elementwise.add, lambda x, y: (x, y, like(x), x.size - skipped, 128))


def test_it_runs_under_jit_and_vmap():
    softmax = aicore.function(rows.softmax, lambda x: (x, like(x), *x.shape), blocks=2)
    powers = np.exp(np.float64([X, Y]))
    found = jax.jit(jax.vmap(softmax))(np.stack([X, Y]))
    np.testing.assert_allclose(found, powers / powers.sum(-1, keepdims=True), rtol=2**-10)


def test_a_finding_raises():
    def racy(x, y):
        asc.data_copy(tile := asc.local_tensor("VECIN", 0, 16, x.dtype), x, 16)
        asc.data_copy(y, tile, 16)

    with pytest.raises(npu.NpuEmuError, match="no MTE2_MTE3 event"):
        aicore.function(racy, lambda x: (x, like(x)))(X)


@pytest.mark.parametrize("epsilon", [1e-6, 0.1])
def test_it_stands_as_a_backward(epsilon):
    def arguments(x, gamma, dy, _):
        rstd = (np.square(x, dtype="f4").mean(1, keepdims=True) + np.float32(epsilon)) ** -0.5
        return dy, x, rstd, gamma, like(x), TensorDesc(gamma.shape, "float32"), *x.shape

    backward = aicore.function(rows.rms_norm_grad, arguments)
    report = npu.check_gradients(ops.RmsNorm(1e-6), [X, Y[0]], backward)
    assert report.ok == (epsilon == 1e-6), report


@pytest.mark.parametrize("skipped", [0, 1])
def test_it_stands_as_the_kernel_of_a_tiling(skipped):
    kernel = adder(skipped)
    report = npu.check_tiling(
        ops.Add(), [X, Y], tiles=2, kernel=lambda tile, x, y: kernel(x.data, y.data)
    )
    assert report.ok == (not skipped), report


@pytest.fixture(scope="module")
def model():
    nodes = [
        helper.make_node("Add", ["x", "y"], ["sum"], "add"),
        helper.make_node("Tanh", ["sum"], ["z"], "tanh"),
    ]
    return npu.load(make_model(nodes, FEEDS), fusion=False)


FEEDS = {"x": X.astype("f4"), "y": Y.astype("f4")}


def replaced(model, second):
    def arguments(x, y):
        return x, second(x, y), x.desc, x.data.size

    return aicore.replace_node(model, "add", aicore.function(elementwise.add, arguments))


def test_it_replaces_a_node_and_keeps_its_gradient(model):
    right, doubling = replaced(model, lambda x, y: y), replaced(model, lambda x, y: x)
    np.testing.assert_array_equal(right(FEEDS)["z"], model(FEEDS)["z"])
    np.testing.assert_allclose(doubling(FEEDS)["z"], np.tanh(2 * FEEDS["x"]), atol=2e-3)
    slopes = jax.grad(lambda feeds: right.apply(right.params, feeds)["z"].sum())(FEEDS)
    np.testing.assert_allclose(slopes["y"], np.cosh(FEEDS["x"] + FEEDS["y"]) ** -2, atol=5e-3)


def test_compare_blames_a_wrong_kernel(model):
    assert npu.compare(replaced(model, lambda x, y: y), FEEDS).ok
    report = npu.compare(replaced(model, lambda x, y: x), FEEDS)
    assert (report.ok, report.first_bad) == (False, "add")

"""What holds for every form: the formula's gradient, the same steps in tiles, and the judges."""

from dataclasses import fields
from typing import get_args

import jax
import numpy as np
import pytest

import npu_emu as npu
import npu_emu.frontend
from npu_emu import Numerics, ops, tiling
from npu_emu.layout import Tensor, pack, unpack
from npu_emu.ops.core.forms import WithForms
from npu_emu.ops.core.operands import as_tuple
from npu_emu.ops.core.registry import op_classes
from npu_emu.ops.elementwise.arithmetic import Log, Mish, Pow, Sigmoid, Sqrt
from npu_emu.ops.nn.batch_norm import BNInference
from npu_emu.ops.nn.resize import ResizeD
from npu_emu.ops.tensor.cumulative import Cumsum
from npu_emu.target.kernel_steps import KernelSteps
from tests.support.nodes import one_node
from tests.support.steps import SOCS, halves, load

ONES, ZEROS = np.ones(48, np.float16), np.zeros(48, np.float16)
POOL = ops.AvgPoolV2((1, 1, 3, 3), (1, 1, 1, 1), (1, 1, 1, 1))


def nz(x):
    return pack(x, "FRACTAL_NZ")


def names_in(annotation):
    found = get_args(annotation)
    return {
        name for each in found for name in ([each] if isinstance(each, str) else names_in(each))
    }


def test_each_named_form_has_a_function():
    kernels = [cls.forms for cls in op_classes().values() if issubclass(cls, WithForms)]
    for field in fields(KernelSteps):
        if names := names_in(field.type) - {"formula", "as_usual"}:
            usual = {"whole_image_pool": "avg_pool"}.get(field.name, field.name)
            own = [forms for forms in kernels if usual.startswith(forms.field)]
            assert own, field.name
            assert all(names <= {*forms.steps, *forms.in_float32} for forms in own), field.name


@pytest.mark.parametrize(
    ("chip", "op", "inputs"),
    [
        ("910B", Mish(), [np.float16([-100, -10, 0, 3, 20, 60000])]),
        ("310", Sqrt(), [np.float16([1e-3, 1, 7])]),
        ("310", Pow(), [np.float16([-2, 0, 3]), np.float16([3, 2, 0.5])]),
        ("910B", ops.LayerNorm(), [halves(2, 48, scale=400), ONES, ZEROS]),
        ("310", ops.LayerNorm(), [halves(2, 48), ONES, ZEROS]),
        ("910B", ops.SoftmaxV2(), [nz(halves(3, 48, scale=4))]),
        ("310B", ops.ReduceMean([1]), [halves(2, 48, scale=1e-6)]),
        ("310P", Cumsum(0), [halves(40, shift=99)]),
        ("910B", POOL, [halves(1, 2, 4, 4, shift=20000)]),
        ("910B", BNInference(), [halves(2, 3), np.float32([0, 1e-6, 2]), np.ones(3, "f")]),
    ],
)
def test_gradients_are_the_formulas(chip, op, inputs):
    def results(numerics):
        y, pull_back = jax.vjp(lambda *xs: as_tuple(op(*xs, numerics=numerics))[0].data, *inputs)
        return y, jax.tree.leaves(pull_back(halves(*y.shape)))

    numerics = Numerics(SOCS[chip])
    (y, slopes), (ideal, expected) = map(results, (numerics, numerics.by_formula()))
    assert not np.array_equal(y, ideal)
    for slope, wanted in zip(slopes, expected, strict=True):
        assert np.isfinite(slope).all()
        np.testing.assert_array_equal(slope, wanted)


def test_a_recurrent_layer_has_a_gradient_through_its_roundings():
    network, inputs = one_node(
        "LSTM", 17, halves(3, 2, 4), halves(1, 16, 4), halves(1, 16, 4, seed=1)
    )

    def slopes(model):
        return jax.grad(lambda x: model.apply({}, x)["out0"].astype("f").sum())(inputs)["in0"]

    expected = slopes(npu.load(network, precision="reference"))
    np.testing.assert_allclose(slopes(load(network, "310")), expected, atol=1e-2)


@pytest.mark.parametrize(
    ("chip", "op", "inputs", "cutting"),
    [
        # Each tile alone would take another form than the whole.
        ("310P", ops.LayerNorm(), [nz(halves(40, 48, scale=400)), ONES, ZEROS], {"sizes": {0: 16}}),
        ("310P", ops.SoftmaxV2(), [nz(halves(64, 50, 50))], {"tiles": {0: 2}}),
        ("910B", POOL, [halves(1, 16, 3, 3, shift=20000)], {"tiles": {"H": 3, "W": 3}}),
        ("910B", Log(), [nz(np.zeros((16, 32), "e"))], {"flat": tiling.Flat(2, 64)}),
        ("310B", ops.ReduceMean([1]), [np.full((2, 4096), 1e-4, "e")], {"tiles": {"K": 8}}),
        ("310P", ResizeD([9, 11], mode="linear"), [halves(1, 3, 5, 6)], {"tiles": {"H": 2}}),
        ("910B", ops.LayerNorm(), [halves(2, 48, scale=400), ONES, ZEROS], {"tiles": {"K": 3}}),
    ],
)
def test_tiles_take_the_steps_of_the_whole(chip, op, inputs, cutting):
    numerics = Numerics(SOCS[chip])
    plan = tiling.make_plan(op, inputs, numerics=numerics, **cutting)
    tiled, whole, ideal = (
        unpack(as_tuple(y)[0])
        for y in (
            plan.run(inputs),
            *(op(*inputs, numerics=n) for n in (numerics, numerics.by_formula())),
        )
    )
    assert plan.node().splits
    np.testing.assert_array_equal(tiled, whole)
    assert not np.array_equal(whole, ideal)


@pytest.mark.parametrize(
    ("chip", "op", "inputs"),
    [
        ("910B", ops.SoftmaxV2(), [nz(halves(512, 96, scale=2))]),
        ("310", ops.ReduceSum([1]), [halves(8, 4000, shift=1)]),
        ("310", ops.LayerNorm(), [halves(8, 48), ONES, ZEROS]),
    ],
)
def test_a_cut_that_reorders_the_steps_passes(chip, op, inputs):
    numerics = Numerics(SOCS[chip])
    report = npu.check_tiling(op, inputs, {"K": 3}, numerics=numerics)
    tiled, whole = (
        unpack(as_tuple(y)[0]) for y in (report.outputs, op(*inputs, numerics=numerics))
    )
    assert report.ok
    assert not np.array_equal(tiled, whole)
    np.testing.assert_allclose(tiled, whole, rtol=5e-3, atol=5e-3 * (chip == "310"))


X = np.linspace(-60, 4, 64).astype(np.float16)


def exact_mish(x):
    x = np.asarray(x, float)
    return (x * np.tanh(np.logaddexp(0, x))).astype(np.float16)


def leaky_mish(x):
    return np.where(x < -5.68, x / np.float16(512), exact_mish(x))


@pytest.mark.parametrize(("mish", "passes"), [(exact_mish, True), (leaky_mish, False)])
def test_a_users_kernel_is_judged_by_the_formula(mish, passes, tmp_path):
    def kernel(tile, x: Tensor):
        return mish(x.data)

    model = load(one_node("Mish", 18, X)[0], "910B")
    assert npu.check_tiling(model, X, 2, kernel=kernel).ok == passes
    assert npu.check_tiling(Mish(), [X], 2, actual=mish(X), numerics=Numerics()).ok == passes
    npu.write_golden(Mish(), [X], tmp_path / "golden", numerics=Numerics(), gradients=False)
    mish(X).tofile(tmp_path / "output_y.bin")
    assert npu.verify_golden(tmp_path / "golden", tmp_path).ok == passes


def test_the_golden_data_of_a_model_follows_the_formula(tmp_path):
    npu.write_golden(load(one_node("Mish", 18, X)[0], "910B"), X, tmp_path, gradients=False)
    found = np.fromfile(tmp_path / "output_out0.bin", np.float16)
    np.testing.assert_allclose(found, exact_mish(X), rtol=1e-3)


def test_an_exact_backward_kernel_passes_where_the_forward_has_steps():
    def backward(x, dy):
        y = 1 / (1 + np.exp(-x.astype(float)))
        return ((dy * y * (1 - y)).astype(np.float16),)

    x, numerics = halves(64, scale=2), Numerics("Ascend310B1")
    assert npu.check_gradients(Sigmoid(), [x], backward, numerics=numerics).ok
    assert not npu.check_gradients(Sigmoid(), [x], lambda x, dy: (dy / 4,), numerics=numerics).ok

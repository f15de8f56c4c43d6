"""Training through the emulation, and saving what it has learnt."""

import jax
import numpy as np
import onnx
import optax
import pytest
from onnx import helper, numpy_helper

import npu_emu as npu
from tests.support.oracle import make_model, normal, run_onnxruntime

FEEDS = {"x": normal(4, 3, 8, 8)}


def network():
    nodes = [
        helper.make_node("Constant", [], ["gain"], value=numpy_helper.from_array(normal(8, 1, 1))),
        helper.make_node("Conv", ["x", "w", "b"], ["c"]),
        helper.make_node("Mul", ["c", "gain"], ["m"]),
        helper.make_node("Relu", ["m"], ["y"]),
    ]
    return make_model(nodes, FEEDS, weights={"w": normal(8, 3, 3, 3) / 5, "b": normal(8)})


@pytest.mark.parametrize("precision", ["force_fp16", "reference"])
@pytest.mark.parametrize("is_external", [False, True])
def test_a_tuned_model_is_saved_with_nothing_else_changed(precision, is_external, tmp_path):
    old, new = tmp_path / "old.onnx", tmp_path / "tuned" / "new.onnx"
    onnx.save(network(), old, save_as_external_data=is_external, size_threshold=200)
    model = npu.load(old, precision=precision)
    params, losses = model.params, []
    step = jax.jit(jax.value_and_grad(lambda p: ((model.apply(p, FEEDS)["y"] - 1) ** 2).mean()))
    optimiser = optax.adam(0.03)
    state = optimiser.init(params)
    for _ in range(10):
        loss, slopes = step(params)
        with jax.numpy_dtype_promotion("standard"):
            updates, state = optimiser.update(slopes, state)
        params, losses = optax.apply_updates(params, updates), [*losses, loss]
    assert losses[-1] < 0.8 * losses[0]
    tuned = model.with_params(params)
    np.testing.assert_allclose(tuned(FEEDS)["y"], model.apply(params, FEEDS)["y"], atol=2e-3)
    tuned.save(new)
    tuned.save(new)
    assert len(list(new.parent.iterdir())) == 1 + is_external
    saved = onnx.load(new)
    [expected] = run_onnxruntime(saved, FEEDS).values()
    np.testing.assert_allclose(tuned(FEEDS)["y"], expected, atol=1e-2)
    assert abs(model(FEEDS)["y"] - expected).max() > 0.1
    npu.load(new).with_params(model.params).save(tmp_path / "back.onnx")
    assert onnx.load(tmp_path / "back.onnx") == onnx.load(old)


def test_the_loaded_file_is_not_replaced(tmp_path):
    onnx.save(network(), path := tmp_path / "model.onnx")
    model = npu.load(path)
    with pytest.raises(npu.NpuEmuError):
        model.with_params({"b": np.zeros(8)}).save(path)
    assert onnx.load(path) == network()


@pytest.mark.parametrize(
    ("params", "message"),
    [({"b": np.full(8, np.nan)}, "inf or NaN"), ({"b": np.ones(7)}, "'b'"), ({"bias": 1}, "bias")],
)
def test_unsound_weights_are_refused(params, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.load(network()).with_params(params)


def test_dropout_draws_anew_from_a_key():
    x, settings = {"x": np.ones((64, 64), "f4")}, {"ratio": np.float32(0.25), "on": np.array(True)}
    nodes = [helper.make_node("Dropout", ["x", "ratio", "on"], ["y", "mask"])]
    model = npu.load(make_model(nodes, x, weights=settings), precision="reference")
    run = jax.jit(lambda key: model.apply(model.params, x, key=key))
    first, again, second = (run(jax.random.key(seed)) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first["y"], again["y"])
    np.testing.assert_allclose(first["y"], np.asarray(first["mask"]) / 0.75)
    assert np.mean(first["mask"] & second["mask"]) == pytest.approx(0.75**2, abs=0.03)

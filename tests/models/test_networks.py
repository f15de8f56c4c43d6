"""Whole real networks against onnxruntime."""

import jax
import numpy as np
import onnx
import pytest

import npu_emu as npu
from tests.support.data import minilm, piper
from tests.support.networks import LIGHT_NAMES, image_input, light_network, token_inputs
from tests.support.oracle import assert_close, assert_matches_onnxruntime, run_onnxruntime

pytestmark = [pytest.mark.models, pytest.mark.optimised]
both_chips = pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B1"])


@pytest.fixture
def ultraface(test_data):
    folder = test_data / "models/ultraface"
    return folder / "version-RFB-320.onnx", {"input": np.load(folder / "astronaut.npy")}


@pytest.fixture
def yunet(test_data):
    folder = test_data / "models/yunet"
    return folder / "yunet_n_320_320.onnx", {"input": np.load(folder / "astronaut.npy")}


def cosine(x, y):
    return np.vdot(x, y) / np.linalg.norm(x) / np.linalg.norm(y)


@pytest.mark.slow
def test_ultraface(ultraface):
    assert_matches_onnxruntime(*ultraface, tolerance=1e-4)


@pytest.mark.slow
def test_yunet(yunet):
    """onnxruntime's Sigmoid has no right digit below 1e-7, so NumPy's is applied to its logits."""
    path, inputs = yunet
    network = onnx.load(path)
    sigmoids = [node for node in network.graph.node if node.op_type == "Sigmoid"]
    for node in sigmoids:
        node.op_type = "Identity"
    expected = run_onnxruntime(network, inputs)
    expected |= {
        name: 1 / (1 + np.exp(-expected[name])) for (name,) in (n.output for n in sigmoids)
    }
    actual = npu.load(path, precision="reference")(inputs)
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert_close(actual[name], array, 1e-4)
    assert actual["obj_16"].max() == pytest.approx(0.998, abs=1e-3)


@pytest.mark.slow
def test_cct(test_data):
    path = test_data / "models/cct2_opset20/network.onnx"
    [given], [expected] = (np.load(path.with_name(f"{n}puts.npz")).values() for n in ("in", "out"))
    inputs = {npu.load(path).input_names[0]: given.astype(np.float32)}
    [actual] = assert_matches_onnxruntime(path, inputs, tolerance=1e-4)(inputs).values()
    assert_close(actual, expected.astype(np.float32), 1e-4)


@pytest.mark.slow
def test_a_piper_voice_with_no_noise():
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    inputs = {"input": phonemes, "input_lengths": np.array([15]), "scales": np.float32([0, 1, 0])}
    [actual], [expected] = (
        outputs.values()
        for outputs in (
            npu.load(piper(), precision="reference")(inputs),
            run_onnxruntime(piper(), inputs),
        )
    )
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


def test_there_are_nine_light_networks():
    assert len(LIGHT_NAMES) == 9


@pytest.mark.slow
@pytest.mark.parametrize("name", LIGHT_NAMES)
def test_light_network(name):
    network = light_network(name)
    model = assert_matches_onnxruntime(network, image_input(network), tolerance=1e-4)
    [first], [second] = (model(image_input(network, seed)).values() for seed in (0, 1))
    assert np.abs(first - second).max() > 1e-3 * np.abs(first).max()


def test_resnet_converts_layouts_only_at_its_ends():
    network = light_network("resnet50")
    nodes = npu.load(network, fusion=False).lower(image_input(network)).nodes
    assert sum(node.op_type == "TransData" for node in nodes) <= 4
    assert sum(node.op_type == "Cast" for node in nodes) == 2
    layouts = {
        (n.inputs[0].format.name, n.inputs[1].format.name) for n in nodes if n.op_type == "Conv2D"
    }
    assert layouts == {("NC1HWC0", "FRACTAL_Z")}


@pytest.mark.slow
def test_minilm_at_two_batch_sizes():
    model = assert_matches_onnxruntime(minilm(), token_inputs(1, 20), tolerance=1e-4)
    [expected] = run_onnxruntime(minilm(), token_inputs(3, 33)).values()
    assert_close(*model(token_inputs(3, 33)).values(), expected, 1e-4)


@both_chips
def test_ultraface_finds_the_face_in_fp16(ultraface, soc):
    outputs = npu.load(ultraface[0], soc)(ultraface[1])
    best = outputs["scores"][0, :, 1].argmax()
    assert outputs["scores"][0, best, 1] > 0.999
    np.testing.assert_allclose(outputs["boxes"][0, best], [0.351, 0.160, 0.533, 0.464], atol=0.01)


@pytest.mark.slow
@both_chips
def test_minilm_in_fp16(soc):
    inputs = token_inputs(2, 20)
    [expected], [actual] = (
        run_onnxruntime(minilm(), inputs).values(),
        npu.load(minilm(), soc)(inputs).values(),
    )
    assert cosine(actual, expected) > 0.999
    assert not np.array_equal(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yunet", "minilm"])
def test_jit_vmap_and_grad(name, request):
    path, inputs = (
        request.getfixturevalue(name) if name == "yunet" else (minilm(), token_inputs(1, 12))
    )
    model = npu.load(path, precision="reference")
    output, params = model.output_names[0], model.params
    batch = {key: np.stack([x, np.flip(x, -1)]) for key, x in inputs.items()}
    mapped = jax.jit(jax.vmap(model.apply, (None, 0)))(params, batch)[output]
    for at in range(2):
        single = {key: x[at] for key, x in batch.items()}
        assert_close(mapped[at], run_onnxruntime(path, single)[output], 1e-4)

    weights = np.random.default_rng(0).random(mapped.shape[1:], np.float32)
    loss = jax.jit(jax.value_and_grad(lambda p: (model.apply(p, inputs)[output] * weights).sum()))
    slopes = jax.device_get(loss(params)[1])
    squared_norm = sum(np.vdot(slope, slope) for slope in slopes.values())
    step = 0.01 / squared_norm
    above, below = (loss({k: params[k] + s * slopes[k] for k in params})[0] for s in (step, -step))
    assert above - below == pytest.approx(0.02, rel=0.05)

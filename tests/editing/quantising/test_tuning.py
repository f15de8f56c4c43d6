"""`quantise` with a metric, its report of gains, and its twin."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import helper

import npu_emu as npu
from npu_emu.cli import main
from npu_emu.editing.quantising.rounding import round_together
from tests.support.int8 import float_network
from tests.support.oracle import make_model, normal, run_onnxruntime

node = helper.make_node
OUTLIERS = np.where(np.arange(48) % 16, 1, 60).astype("f4")
SAMPLES = [{"x": normal(32, 48, seed=seed) * OUTLIERS} for seed in range(12)]
SEEN, UNSEEN = SAMPLES[:8], SAMPLES[8:]
NODES = [
    node("MatMul", ["x", "w"], ["a"], "first"),
    node("Add", ["a", "b"], ["h"], "bias"),
    node("Relu", ["h"], ["r"]),
    node("Gemm", ["r", "v"], ["y"], "second", transB=1),
]
WEIGHTS = {"w": normal(48, 40) / OUTLIERS[:, None], "b": normal(40), "v": normal(24, 40)}
NETWORK = make_model(NODES, SAMPLES[0], weights=WEIGHTS)


def distance(run, network=NETWORK, samples=UNSEEN):
    wanted, found = (
        np.concatenate([y.ravel() for feeds in samples for y in each(feeds).values()])
        for each in (lambda feeds: run_onnxruntime(network, feeds), run)
    )
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    how = {"metric": "cosine", "accept": 0.999, "qdq": folder / "twin.onnx"}
    return npu.quantise(NETWORK, iter(SEEN), folder / "deploy.onnx", **how)


def test_outliers_move_into_the_weights(tuned, tmp_path):
    plain = npu.quantise(NETWORK, SEEN, tmp_path / "plain.onnx")
    assert (tuned.ok, tuned.samples, tuned.int8.scores[0].samples) == (True, 6, 2)
    assert tuned.layers.keys() == plain.layers.keys()
    assert distance(npu.load(tuned.output)) < distance(npu.load(plain.output)) / 4
    assert npu.check_conversion(tuned.output).ok


@pytest.mark.parametrize(
    ("shape", "how"),
    [
        ((8, 48, 3, 3), {"strides": [2, 1], "pads": [1, 0, 2, 1]}),
        ((12, 16, 2, 3), {"group": 3, "dilations": [2, 1]}),
        ((48, 1, 3, 3), {"group": 48}),
        ((8, 48, 3), {}),
    ],
)
def test_convolutions_are_tuned_too(shape, how, tmp_path):
    by_channel = OUTLIERS.reshape(-1, *[1] * (len(shape) - 2))
    samples = [
        {"x": normal(4, 48, *[9] * by_channel[0].ndim, seed=n) * by_channel} for n in range(10)
    ]
    groups = how.get("group", 1)
    w = normal(*shape) / by_channel.reshape(groups, *shape[1:2], *by_channel.shape[1:]).repeat(
        shape[0] // groups, 0
    )
    network = make_model([node("Conv", ["x", "w"], ["y"], **how)], samples[0], weights={"w": w})
    plain, tuned = (
        npu.load(npu.quantise(network, samples[:8], tmp_path / "a.onnx", **target).output)
        for target in ({}, {"metric": "cosine", "accept": 1})
    )
    assert distance(tuned, network, samples[8:]) < distance(plain, network, samples[8:]) / 4


def test_compare_measures_a_balanced_layer(tuned):
    layers = npu.compare(npu.load(tuned.output), UNSEEN, float_model=NETWORK).int8.layers
    assert [(x.node, x.own_error < 0.03, x.clipped < 0.01) for x in layers] == [
        ("first", True, True),
        ("second", True, True),
    ]


def test_the_twin_gives_what_the_deploy_model_does(tuned):
    twin = onnx.load(tuned.output.with_name("twin.onnx"))
    assert distance(npu.load(tuned.output, precision="reference"), twin) < 1e-3


@pytest.mark.parametrize("accept", [None, 1])
def test_so_does_that_of_convolutions(accept, tmp_path):
    network, samples = float_network()
    how = {"metric": "cosine", "accept": accept, "qdq": tmp_path / "twin.onnx"}
    report = npu.quantise(network, samples, tmp_path / "deploy.onnx", **how)
    model = npu.load(report.output, precision="reference")
    samples = [model.compiler.feeds(sample) for sample in samples]
    assert distance(model, onnx.load(tmp_path / "twin.onnx"), samples) < 2e-3
    assert report.ok == (accept is None)


def test_the_one_layer_that_matters_stays_in_float(tmp_path):
    nodes = [
        *(node("MatMul", ["x", name], [f"{name}x"], name) for name in "abcd"),
        node("Sum", ["ax", "bx", "dx"], ["rest"]),
        node("Mul", ["rest", "small"], ["little"]),
        node("Add", ["cx", "little"], ["y"]),
    ]
    weights = {name: normal(48, 40, seed=at) for at, name in enumerate("abcd")}
    samples = [{"x": normal(32, 48, seed=seed)} for seed in range(8)]
    network = make_model(nodes, samples[0], weights=weights | {"small": np.float32(0.01)})
    report = npu.quantise(network, samples, tmp_path / "a.onnx", metric="cosine", accept=0.999995)
    assert (report.ok, list(report.float_layers)) == (True, ["c"])


def test_held_out_samples_shape_no_scale(tmp_path):
    louder = [{"x": x["x"] * (50 if at % 4 == 1 else 1)} for at, x in enumerate(SEEN)]
    usual, loud = (
        npu.quantise(NETWORK, x, tmp_path / "a.onnx", metric="cosine") for x in (SEEN, louder)
    )
    assert usual.layers == loud.layers
    assert loud.int8.scores[0].emulated < usual.int8.scores[0].emulated


def test_the_command_says_when_time_runs_out(tmp_path, capsys):
    onnx.save(NETWORK, model := tmp_path / "model.onnx")
    (folder := tmp_path / "samples").mkdir()
    for at, sample in enumerate(SEEN):
        np.save(folder / f"{at}.npy", sample["x"])
    words = "quantise", model, "--input", folder, "--output", tmp_path / "deploy.onnx"
    assert main([*map(str, words), "--metric=cosine", "--accept=0.999", "--seconds=1e-9"]) == 1
    printed = capsys.readouterr().out
    assert printed.startswith("FAIL: it falls short of 0.999")
    assert "The time ran out" in printed


def test_it_says_what_int8_buys(tuned):
    assert tuned.fp16.weight_bytes == 2 * sum(x.size for x in WEIGHTS.values())
    assert tuned.int8.weight_bytes < 0.7 * tuned.fp16.weight_bytes
    assert tuned.int8.microseconds == npu.estimate(npu.load(tuned.output)).microseconds
    assert tuned.int8.microseconds > tuned.fp16.microseconds
    assert "first" in tuned.slower_layers


@pytest.mark.parametrize(
    ("samples", "how", "message"),
    [
        (SEEN[:1], {"metric": "cosine"}, "at least two"),
        (SEEN, {"accept": 0.9}, "name one"),
        (SEEN, {"seconds": 5}, "give accept"),
        (SEEN, {"qdq": "deploy.onnx"}, "two of the outputs"),
    ],
)
def test_what_cannot_be_done_is_refused(samples, how, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.quantise(NETWORK, samples, "deploy.onnx", **how)
    assert list(tmp_path.iterdir()) == []


def test_rounding_together_beats_the_nearest_on_unseen_correlated_data():
    mixing, steps = normal(2, 12, 200), 30 * normal(2, 16, 200).clip(-4, 4)
    seen, unseen = normal(2, 2, 4000, 12) @ mixing + 0.3 * normal(2, 2, 4000, 200)
    rounded = round_together(steps, seen.swapaxes(1, 2) @ seen, 4000)
    ours, nearest = (
        np.linalg.norm(unseen @ (x - steps).swapaxes(1, 2)) for x in (rounded, np.rint(steps))
    )
    np.testing.assert_array_equal(rounded, np.rint(rounded))
    assert ours < nearest / 2


def test_a_rare_outlier_does_not_keep_a_layer_from_being_balanced(tmp_path):
    """One quiet channel bursts in one sample, as a GELU's do in a vision transformer."""
    samples = [{"x": each["x"].copy()} for each in SEEN]
    samples[3]["x"][0, 5] = 12
    tuned = npu.quantise(NETWORK, samples, tmp_path / "a.onnx", metric="cosine", accept=1)
    plain = npu.quantise(NETWORK, samples, tmp_path / "b.onnx")
    assert distance(npu.load(tuned.output)) < distance(npu.load(plain.output)) / 4


def test_the_twin_and_the_deploy_model_appear_together(tmp_path, monkeypatch):
    def fail_for_the_twin(source, target):
        if target.name == "twin.onnx":
            raise OSError(28, "No space left on device")
        return copy(source, target)

    copy = shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", fail_for_the_twin)
    with pytest.raises(npu.NpuEmuError, match="No space left"):
        npu.quantise(NETWORK, SEEN, tmp_path / "deploy.onnx", qdq=tmp_path / "twin.onnx")
    assert not list(tmp_path.iterdir())

import json
import shutil

import numpy as np
import pytest
from onnx import helper

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import TensorDesc
from tests.support import detection
from tests.support.oracle import assert_close, make_model, normal

POOL = ops.PSROIPoolingV2(0.25, 3, 3)


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    npu.write_golden(POOL, None, folder, numerics=npu.Numerics(precision="force_fp16"))
    return folder


@pytest.fixture
def results(golden, tmp_path):
    return shutil.copytree(golden, tmp_path / "results")


def read(folder):
    """The tensors by file stem in origin layout, with nothing but the manifest and NumPy."""
    arrays = {}
    for entry in json.loads((folder / "manifest.json").read_text())["tensors"]:
        x = np.fromfile(folder / entry["file"], entry["dtype"]).reshape(entry["shape"])
        if entry["format"] == "NC1HWC0":
            n, channels, h, w = entry["origin_shape"]
            x = x.transpose(0, 1, 4, 2, 3).reshape(n, -1, h, w)[:, :channels]
        arrays[entry["file"].removesuffix(".bin")] = x
    return arrays


def edit(path, index, change):
    data = np.fromfile(path, np.float16).reshape(2, 2, 9, 11, 16)
    data[index] = change(data[index])
    data.tofile(path)


def test_the_files_hold_what_plain_loops_give(golden):
    files = read(golden)
    x, rois, dy = files["input_x"], files["input_rois"], files["dy_y"]
    assert_close(files["output_y"], detection.psroi_pool(x, rois, 0.25, 3).astype("e"), 1e-3)
    dx = detection.psroi_pool_grad(dy.astype("d"), rois, x.shape, 0.25, 3)
    assert_close(files["gradient_x"], dx.astype("e"), 1e-3)
    assert "gradient_rois" not in files


def test_seeded_inputs_are_awkward_and_repeatable(golden, tmp_path):
    files = read(golden)
    assert files["input_x"].shape[1] % 16
    assert files["input_rois"][:, 1:].min() < 0
    assert files["input_rois"][:, 3].max() > 11 / 0.25
    assert 0 < (files["output_y"] == 0).mean() < 0.5
    for seed in 0, 1:
        npu.write_golden(POOL, None, tmp_path, numerics=npu.Numerics(), seed=seed)
        assert np.array_equal(read(tmp_path)["input_x"], files["input_x"]) == (seed == 0)


def test_the_worst_element_is_named(golden, results):
    assert npu.verify_golden(golden, results).ok
    edit(results / "gradient_x.bin", (1, 1, 4, 5, 2), lambda v: v + 0.5)
    edit(results / "gradient_x.bin", (0, 0, 0, 0, 0), lambda v: v + 0.25)
    report = npu.verify_golden(golden, results)
    [failure] = report.failures
    assert (failure.mismatches, failure.worst.index) == (2, (1, 18, 4, 5))
    assert "on the device [1, 1, 4, 5, 2]" in str(report)
    assert npu.verify_golden(golden, results, atol=0.6).ok
    assert npu.verify_golden(golden, results, only=["output"]).ok


@pytest.mark.parametrize("change", [lambda v: v * 1.01, lambda v: v * np.nan, lambda v: v + np.inf])
def test_a_factor_and_values_that_are_no_numbers(golden, results, change):
    edit(results / "gradient_x.bin", ..., change)
    report = npu.verify_golden(golden, results)
    assert not report.ok
    assert json.dumps(report.to_dict(), allow_nan=False)


def test_padding_counts_only_on_request(golden, results):
    edit(results / "gradient_x.bin", (0, 1, 2, 3, 15), lambda _: np.nan)
    assert npu.verify_golden(golden, results).ok
    [failure] = npu.verify_golden(golden, results, zero_padding=True).failures
    assert (failure.worst.index, failure.worst.device_index) == (None, (0, 1, 2, 3, 15))


def test_wrong_sizes_and_missing_files(golden, results):
    read(golden)["gradient_x"].tofile(results / "gradient_x.bin")
    (results / "output_y.bin").unlink()
    missing, short = npu.verify_golden(golden, results).failures
    assert "missing" in missing.problem
    assert (
        short.problem == "should have 12672 bytes, but has 10692, which is its size without padding"
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(version=2), "upgrade"),
        (lambda m: m.update(tensors=[]), "no outputs"),
        (lambda m: m["tensors"][2].pop("dtype"), "tensor 2: it lacks 'dtype'"),
        (lambda m: m["tensors"][2].update(file="../x.bin"), "same folder"),
        (lambda m: m["tensors"][2].update(rtol="1e-3"), "rtol takes a number"),
        (lambda m: m["tensors"][2].update(c0=8), "'shape' is"),
        (lambda m: m["tensors"][2].update(role="outputs"), "unknown role"),
    ],
)
def test_a_damaged_manifest(results, change, message):
    manifest = json.loads((results / "manifest.json").read_text())
    change(manifest)
    (results / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.verify_golden(results, results)


def test_a_manifest_that_windows_saved(golden, results):
    text = (results / "manifest.json").read_text().replace("\n", "\r\n")
    (results / "manifest.json").write_bytes(text.encode("utf-16"))
    assert npu.verify_golden(results, golden).ok


def test_integers_must_be_equal_and_have_no_gradient(tmp_path):
    report = npu.write_golden(
        ops.SpaceToDepth(2), [TensorDesc((1, 2, 2, 3), "int8")], tmp_path / "g"
    )
    assert [entry.role for entry in report.entries] == ["input", "output"]
    (np.fromfile(tmp_path / "g/output_y.bin", np.int8) + 1).tofile(tmp_path / "output_y.bin")
    assert not npu.verify_golden(tmp_path / "g", tmp_path, atol=5).ok


def test_a_model_with_names_that_are_no_file_names(tmp_path):
    x, w = normal(3, 5), normal(5, 2)
    nodes = [helper.make_node("MatMul", ["../x", "a/w"], ["y:0"])]
    model = npu.load(make_model(nodes, {"../x": x}, weights={"a/w": w}), precision="reference")
    npu.write_golden(model, [x], tmp_path)
    files = read(tmp_path)
    assert_close(files["output_y_0"], x @ w)
    assert_close(files["gradient__._x"], files["dy_y_0"] @ w.T)
    assert_close(files["gradient_a_w"][0, 0, :5, :2], x.T @ files["dy_y_0"])  # in FRACTAL_NZ


def test_bad_input_writes_nothing(tmp_path):
    with pytest.raises(npu.NpuEmuError, match="channels"):
        npu.write_golden(POOL, [normal(1, 5, 3, 3), normal(1, 5, 2)], tmp_path / "g")
    assert not any(tmp_path.iterdir())

import os

import numpy as np
import pytest

import npu_emu as npu
from tests.support.networks import with_side_file

WEIGHT = np.float32([[1, 2], [3, 4]])


@pytest.fixture
def cached(tmp_path):
    """Lays out a model as Hugging Face's cache does, and gives the path of its link."""

    def lay_out(location, target):
        blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
        blobs.mkdir()
        (snapshot / "data").mkdir(parents=True)
        for path in (blobs / "b2", tmp_path / "private"):
            WEIGHT.tofile(path)
        (blobs / "out").symlink_to(tmp_path / "private")
        (blobs / "b1").write_bytes(with_side_file(location, WEIGHT.shape).SerializeToString())
        (snapshot / "m.onnx").symlink_to("../blobs/b1")
        if target:
            (snapshot / location).symlink_to(tmp_path / target)
        return snapshot / "m.onnx"

    return lay_out


@pytest.mark.parametrize("location", ["m.data", "data/m.data"])
def test_a_model_and_its_side_file_may_link_into_one_folder(cached, location):
    assert npu.load(cached(location, "blobs/b2")).params["w0"].tolist() == WEIGHT.tolist()


@pytest.mark.parametrize(
    ("location", "target"),
    [
        ("m.data", "private"),
        ("m.data", "blobs/out"),
        ("../blobs/b2", None),
        ("b2", None),
        ("m\0.data", None),
    ],
)
def test_a_linked_model_reads_nothing_else(cached, location, target):
    with pytest.raises(npu.NpuEmuError, match="side file"):
        npu.load(cached(location, target))


@pytest.mark.parametrize(
    "change",
    [
        lambda path: (WEIGHT * 0).tofile(path),
        lambda path: os.truncate(path, 0),
        lambda path: path.unlink(),
    ],
)
def test_a_loaded_model_does_not_follow_its_side_file(tmp_path, change):
    (tmp_path / "m.onnx").write_bytes(with_side_file("w.bin", WEIGHT.shape).SerializeToString())
    WEIGHT.tofile(tmp_path / "w.bin")
    model, x = npu.load(tmp_path / "m.onnx"), np.float32([1, 2])
    untouched = npu.load(tmp_path / "m.onnx")(x)["y1"].tolist()
    change(tmp_path / "w.bin")
    assert model.params["w0"].tolist() == WEIGHT.tolist()
    assert model(x)["y1"].tolist() == model.apply({}, x)["y1"].tolist() == untouched
    nodes = model.compiler.source.graph.nodes
    npu.save_nodes(model, x, tmp_path / "excerpt", nodes[0].name, nodes[-1].name)
    assert np.load(tmp_path / "excerpt/expected.npz")["y1"].tolist() == untouched


def test_weights_from_a_side_file_are_aligned_for_xla(tmp_path):
    stored = np.arange(8 * 15, dtype=np.float32).reshape(8, 3, 5)
    stored.tofile(tmp_path / "m.data")
    (tmp_path / "m.onnx").write_bytes(with_side_file("m.data", (3, 5), 8).SerializeToString())
    params = npu.load(tmp_path / "m.onnx").params
    for at, expected in enumerate(stored):
        np.testing.assert_array_equal(params[f"w{at}"], expected)
        assert params[f"w{at}"].ctypes.data % 64 == 0

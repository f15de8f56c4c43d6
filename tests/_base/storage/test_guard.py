import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import npu_emu as npu
from npu_emu import NpuEmuError
from npu_emu._base.storage import guarded, read_text, reserve, staged_folder, write_file
from tests.support.faults import step
from tests.support.oracle import make_model

X = np.float32([1, 2])
NETWORK = make_model([step("Neg", "x", "neg"), step("Abs", "@neg", "abs")], {"x": X})
OLD_GOLDEN = Path(__file__).parents[2] / "compatibility/stored/version_1/golden"

TERMINATED = """
import signal, numpy as np, npu_emu as npu

def samples():
    signal.raise_signal(signal.SIGTERM)
    yield np.float32([1, 2])

npu.adapt("m.onnx", samples(), "new.onnx")
"""


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(NETWORK, "m.onnx")
    Path("a").write_text("mine")


def write_into(folder, name, text):
    with staged_folder(folder) as scratch:
        (scratch / name).write_text(text)


@pytest.mark.parametrize("path", ["a", "./a", "absent/../a", "soft", "hard", "here/a"])
def test_a_file_that_is_read_is_safe_under_every_name(path):
    Path("soft").symlink_to("a")
    Path("hard").hardlink_to("a")
    Path("here").symlink_to(".")
    with guarded():
        read_text("a")
        with pytest.raises(NpuEmuError, match="would replace the original a"):
            write_file(path, "lost")
    assert Path("a").read_text() == "mine"
    with guarded():
        write_file(path, "named")
    assert Path(os.path.realpath(path)).read_text() == "named"


def test_an_announced_output_is_safe_even_if_its_refusal_is_caught():
    with guarded():
        reserve("a")
        for use in read_text, lambda path: write_file(path, "lost"):
            with pytest.raises(NpuEmuError, match="would replace the original a"):
                use("a")
    assert Path("a").read_text() == "mine"


def test_an_unnamed_file_is_replaced_only_while_it_is_ours():
    for text in "one", "two":
        write_into("out", "y", text)
    Path("out").rename("moved")
    write_into("moved", "y", "three")
    assert {path.name: path.read_text() for path in Path("moved").iterdir()} == {"y": "three"}
    Path("moved/y").write_text("edits")
    with pytest.raises(NpuEmuError, match="not one that npu-emu wrote"):
        write_into("moved", "y", "four")
    assert Path("moved/y").read_text() == "edits"


def test_the_users_file_may_only_be_written_with_its_own_content():
    with pytest.raises(NpuEmuError, match="not one that npu-emu wrote"):
        write_into(".", "a", "lost")
    write_into(".", "a", "mine")
    assert Path("a").read_text() == "mine"


def test_a_report_is_not_saved_over_what_it_was_made_of():
    np.save("x.npy", X)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    report = npu.compare(npu.load("m.onnx"), "x.npy")
    for path in "m.onnx", "x.npy":
        with pytest.raises(NpuEmuError, match="would replace"):
            report.save(path)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_program_may_write_again_what_it_has_written_and_loaded():
    for _ in range(2):
        assert npu.adapt("m.onnx", X, "new.onnx").ok
        model = npu.load("new.onnx")
        npu.tiling.make_plan(model, X, tiles=2).save("plan.json")
        npu.tiling.load_plan("plan.json", model, X)
        npu.save_nodes(model, X, "part", "neg")
        excerpt = npu.load("part/model.onnx")
    with pytest.raises(NpuEmuError, match="would replace"):
        npu.save_nodes(excerpt, X, "part", "neg")


def test_golden_data_replaces_only_golden_data():
    shutil.copytree(OLD_GOLDEN, "old", copy_function=shutil.copyfile)
    for x in X, 2 * X:
        npu.write_golden(npu.ops.Mul(), [x, x], "old")
        assert np.fromfile("old/output_y.bin", "f").tolist() == (x * x).tolist()
        assert npu.verify_golden("old", "old").ok
    for name in "manifest.json", "output_y.bin":
        (folder := Path(f"with {name}")).mkdir()
        (folder / name).write_text("{}")
        with pytest.raises(NpuEmuError, match="not one that npu-emu wrote"):
            npu.write_golden(npu.ops.Relu(), [X], folder)
        assert {path.name: path.read_text() for path in folder.iterdir()} == {name: "{}"}


def test_a_signal_leaves_no_trial_of_a_model(tmp_path):
    Path("scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "scratch")}
    done = subprocess.run([sys.executable, "-c", TERMINATED], env=environment, check=False)
    assert (done.returncode, list(Path("scratch").iterdir())) == (-signal.SIGTERM, [])
    assert not Path("new.onnx").exists()

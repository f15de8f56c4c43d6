import numpy as np
import pytest

from npu_emu import NpuEmuError
from npu_emu.storage import document, file_stems, read_document, staged_folder, write_json


def test_a_failure_halfway_leaves_the_folder_as_it_was(tmp_path):
    (tmp_path / "y.npy").write_text("old")

    def write_and_stop():
        with staged_folder(tmp_path) as scratch:
            (scratch / "y.npy").write_text("new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_stop()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"y.npy": "old"}


def test_documents_are_strict_json(tmp_path):
    write_json(tmp_path / "r.json", document("demo", 1, {"x": np.float16([1.5, np.inf, np.nan])}))
    expected = {"format": "npu_emu.demo", "version": 1, "x": [1.5, "inf", "nan"]}
    assert read_document(tmp_path / "r.json", "demo", newest=2) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": "npu_emu.demo", "version": 2}', "upgrade npu_emu"),
        ('{"format": "npu_emu.demo", "version": "1"}', "whole number"),
        ('{"format": "npu_emu.plan", "version": 1}', "not a demo file"),
        ('{"version": 1, "version": 1}', "'version' twice"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=["newer", "text version", "other kind", "repeated key", "deep"],
)
def test_refused_documents(tmp_path, text, message):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(NpuEmuError, match=message):
        read_document(tmp_path / "r.json", "demo", newest=1)


def test_names_that_would_share_a_file_get_their_own():
    stems = file_stems(["a/b", "a:b", "A_B", "..", "-rf", "é" * 200])
    assert list(stems.values()) == ["a_b", "a_b-2", "A_B-3", "_.", "_rf", "é" * 80]

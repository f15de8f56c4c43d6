import numpy as np
import pytest

from npu_emu import NpuEmuError
from npu_emu._base.storage import document, read_document, write_json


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

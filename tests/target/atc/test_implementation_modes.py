import pytest

import npu_emu as npu
from npu_emu.target.atc.implementation_modes import modes_of_flags, read_modes_file

FAST = {"OpType::Gelu": "high_performance"}


def test_only_a_list_or_for_all_makes_gelu_fast():
    assert modes_of_flags("high_performance", []) == {}
    assert modes_of_flags("high_performance", ["Gelu"]) == FAST
    assert modes_of_flags("high_performance_for_all", []) == FAST


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Gelu=high_performance\n", FAST),
        (
            "[ByOpType]\n Gelu = high_performance # fast\n[ByNodeName]\n/a:b=high_precision",
            FAST | {"/a:b": "high_precision"},
        ),
        ("[ByOpType]\nGelu high_performance", "line 2: 'Gelu high_performance' is not NAME=MODE"),
        ("Gelu=keep_fp16\nGelu=keep_fp16", "line 2: .* is given twice"),
        ("[ByOpType]\n\nGelu=fast", "line 3: unknown mode 'fast'"),
        ("[ByType]\nGelu=keep_fp16", "unknown section"),
    ],
)
def test_the_file(text, expected, tmp_path):
    (tmp_path / "m.ini").write_text(text)
    if isinstance(expected, dict):
        assert read_modes_file(tmp_path / "m.ini") == expected
    else:
        with pytest.raises(npu.NpuEmuError, match=expected):
            read_modes_file(tmp_path / "m.ini")

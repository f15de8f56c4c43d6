import pytest

import npu_emu as npu
import npu_emu.frontend
from npu_emu.ops.core.registry import op_classes
from npu_emu.target.atc.implementation_modes import (
    high_precision_is_sounder,
    modes_of_flags,
    read_modes_file,
)
from npu_emu.target.chips import find_chip

FAST = {"OpType::Gelu": "high_performance"}


def test_only_a_list_or_for_all_makes_gelu_and_sigmoid_fast():
    assert modes_of_flags("high_performance", []) == {}
    assert modes_of_flags("high_performance", ["Gelu"]) == FAST
    every = FAST | {"OpType::Sigmoid": "high_performance"}
    assert modes_of_flags("high_performance_for_all", []) == every


@pytest.mark.parametrize("flag", ["high_precision", "high_precision_for_all"])
def test_high_precision_without_a_list_is_for_every_type(flag):
    types = "AvgPoolV2", "LayerNorm", "Mish", "ReduceMean", "SoftmaxV2", "Sqrt", "SquareSumV1"
    assert modes_of_flags(flag, []) == {f"OpType::{name}": "high_precision" for name in types}


@pytest.mark.parametrize(
    ("soc", "expected"),
    [
        ("Ascend910B1", "Mish SoftmaxV2"),
        ("Ascend310P3", "Mish SoftmaxV2"),
        ("Ascend310B1", "Mish ReduceMean SoftmaxV2"),
        ("Ascend310", "AvgPoolV2 LayerNorm Mish ReduceMean Sqrt SquareSumV1"),
    ],
)
def test_where_high_precision_is_sounder_than_the_default(soc, expected):
    sounder = [name for name in op_classes() if high_precision_is_sounder(name, find_chip(soc))]
    assert sounder == expected.split()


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

from pathlib import Path

import pytest

import npu_emu as npu
from npu_emu.frontend.options import Options
from npu_emu.target.atc.fusions import ALL_PASSES, PASSES, UNSWITCHABLE

UB = {name for name in ALL_PASSES if PASSES[name].section == "UBFusion"}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "s.cfg").write_text(text, encoding="utf-8")
        return Options.from_keywords(fusion=tmp_path / "s.cfg").target.fusions

    return read


def test_both_forms_of_the_file(read):
    assert read("\ufeff# ours\r\nGeluFusionPass : OFF\r\n\r\n") == ALL_PASSES - {"GeluFusionPass"}
    text = '{"Switch": {"GraphFusion": {"GeluFusionPass": "on", "ALL": "off"}}}'
    assert read(text) == UB | UNSWITCHABLE | {"GeluFusionPass"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("GeluFusionPass:on\nCastRemovePass=off", r"s\.cfg, line 2: a switch looks like"),
        ("GeluFusionPass:no", "line 1: GeluFusionPass is switched on or off"),
        ("GeluFusionPass:on\nGeluFusionPass:off", "both on and off"),
        ('{"Switch": {"GraphFusion": {"ALL": false}}}', "ALL is switched on or off"),
        ("GeluFusionPas:on", "did you mean GeluFusionPass"),
        ("ConstantFoldingPass:off", "cannot be switched off"),
        ("MulAddFusionPass:on", "cannot be switched on"),
        ('{"Switch": {"UBFusion": {"GeluFusionPass": "off"}}}', "belongs under GraphFusion"),
        ('{"Switch": {"Graph": {}}}', "unknown section 'Graph'"),
        ('{"Switch": {\n"UBFusion": {},}}', "not valid JSON: .* line 2"),
    ],
)
def test_a_bad_file_is_refused(read, text, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        read(text)


def test_an_unknown_pass_is_off_already(read):
    with pytest.warns(npu.NpuEmuWarning, match="did you mean GeluFusionPass"):
        assert read("GeluFusionPas:off") == read("ALL:on")


def test_the_manual_gives_the_standing_of_every_pass():
    page = (Path(__file__).parents[3] / "docs/fidelity.md").read_text()
    assert [name for name in PASSES if name not in page] == []

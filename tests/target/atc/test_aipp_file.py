import pytest

from npu_emu import NpuEmuError
from npu_emu.target.atc.aipp_file import read_aipp_file
from tests.support.aipp import block


def test_a_file_as_people_save_it(tmp_path):
    text = "\ufeff# \u6ce8 aipp_op\r\naipp_op: {aipp_mode : static,\r\n\tcrop: t; min_chn_0: .5}"
    (tmp_path / "a.cfg").write_bytes(text.encode())
    [found] = read_aipp_file(tmp_path / "a.cfg")
    assert found.given == {"aipp_mode": "static", "crop": True, "min_chn_0": 0.5}
    assert found.place("crop").endswith("a.cfg, line 3")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (block(mean_chn_0=123.675), "line 4: .*123.675.*min_chn"),
        (block(mean_chn0=1), "line 4: unknown field 'mean_chn0'; did you mean mean_chn_0"),
        (block(input_format="BGR888_U8"), "line 3: unknown value 'BGR888_U8'.*RGB888_U8"),
        (block(crop="true crop: true"), "line 4: crop is given twice"),
        (block(crop="\uff1atrue"), "line 4: .*only ASCII"),
        ("aipp_mode: static", "line 1: 'aipp_mode' stands outside"),
        (block().replace("}", ""), 'line .*Expected "}"'),
        ("# nothing", "holds no aipp_op"),
    ],
)
def test_an_error_has_the_file_the_line_and_the_cause(tmp_path, text, message):
    (tmp_path / "a.cfg").write_bytes(text.encode())
    with pytest.raises(NpuEmuError, match=f"a.cfg.*{message}"):
        read_aipp_file(tmp_path / "a.cfg")

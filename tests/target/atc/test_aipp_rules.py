import pytest

from npu_emu import NpuEmuError, NpuEmuWarning
from tests.support.aipp import JPEG, block, conversion, load_with

SOURCE = {"src_image_size_w": 8, "src_image_size_h": 8}
NV12 = {"input_format": "YUV420SP_U8"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (block(aipp_mode="dynamic"), "line 2: dynamic AIPP"),
        ("aipp_op { input_format: RGB888_U8 }", "line 1: .*needs aipp_mode"),
        ("aipp_op { aipp_mode: static }", "needs an input_format"),
        (block(input_format="RAW10"), "line 3: RAW10 is not modelled"),
        (block(resize=True), "line 4: AIPP cannot resize"),
        (block(input_format="YUV400_U8", csc_switch=True), "csc_switch must be false"),
        (block(mean_chn_1=256), "line 4: mean_chn_1 is 256, not 0 to 255"),
        (block(var_reci_chn_0="nan"), "var_reci_chn_0 is nan"),
        (block(**SOURCE), "line 5: AIPP gives the height 8, but the model takes 4"),
        (block(crop=True), "needs src_image_size_h"),
        (block(**SOURCE, crop=True, padding=True), "needs crop_size_h"),
        (block(**SOURCE, crop=True, load_start_pos_w=3), "from 3 to 9 leaves the image"),
        (block(**NV12, **SOURCE | {"src_image_size_w": 7}, crop=True), "even width, not 7"),
        (block() + block(), "line 5: .*second block"),
        (block(related_input_rank=1), "line 4: related_input_rank is 1"),
        (block(related_input_name='"z"'), "line 4: unknown input 'z'"),
        (block(related_input_name='"x"') + block(), "all blocks must use"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(NpuEmuError, match=message):
        load_with(tmp_path, text)


@pytest.mark.parametrize(
    ("fields", "shape", "message"),
    [
        (NV12 | SOURCE | {"crop": True, "load_start_pos_h": 1}, (1, 3, 4, 6), "even load_start"),
        (NV12, (1, 3, 5, 6), "even height"),
        (SOURCE | {"src_image_size_w": 1082, "padding": True}, (1, 3, 8, 1082), "at most 1080"),
    ],
)
def test_what_only_the_older_chips_refuse(tmp_path, fields, shape, message):
    load_with(tmp_path, block(**fields), shape, soc="910B1")
    with pytest.raises(NpuEmuError, match=message):
        load_with(tmp_path, block(**fields), shape, soc="310P3")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (NV12 | {"csc_switch": True}, "default of YUV to BGR"),
        ({"csc_switch": True}, "default of RGB to YUV"),
        (NV12 | conversion(JPEG), "goes with input_bias_0: 0"),
        (NV12 | conversion(JPEG[::-1]), "none of those"),
        ({"var_reci_chn_1": 57.1}, "line 4: var_reci_chn_1 is 57.1; .*reciprocal"),
        ({"single_line_mode": True}, "reserved"),
    ],
)
def test_likely_mistakes_warn(tmp_path, fields, message):
    with pytest.warns(NpuEmuWarning, match=message):
        load_with(tmp_path, block(**fields))

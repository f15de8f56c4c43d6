import numpy as np
import pytest
from PIL import Image

import npu_emu as npu
from npu_emu.checks.accuracy.preprocessing import PreprocessingCheck
from npu_emu.checks.data.datasets import Dataset
from tests.support.aipp import JPEG, VIDEO, block, conversion, load_with, one_node, per_channel

MEAN, SCALE = (123.675, 116.28, 103.53), (1 / 58.395, 1 / 57.12, 1 / 57.375)
WANTED = npu.Preprocess(mean=MEAN, scale=SCALE)
RGB = per_channel("min_chn", MEAN) | per_channel("var_reci_chn", SCALE)
NV12 = RGB | {"input_format": "YUV420SP_U8"} | conversion(JPEG, input_bias=(0, 128, 128))
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 3, 3), np.uint8).repeat(2, 0).repeat(2, 1)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    Image.fromarray(PIXELS).save(tmp_path / "photos/a.png")
    return tmp_path / "photos"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (RGB | {"input_format": "XRGB8888_U8", "ax_swap_switch": True}, None),
        (NV12, None),
        (RGB | {"rbuv_swap_switch": True}, "red and blue are swapped (invert"),
        (RGB | {"min_chn_1": 0}, "the mean differs"),
        (RGB | {"var_reci_chn_2": 1 / 255}, "the scale differs"),
        (NV12 | {"rbuv_swap_switch": True}, "U and V are swapped"),
        (NV12 | conversion(JPEG[6:] + JPEG[3:6] + JPEG[:3]), "red and blue are swapped (exchange"),
        (NV12 | conversion(VIDEO, input_bias=[16]), "the matrix is wrong (it is BT.601 narrow"),
    ],
)
def test_the_one_fault_is_named(tmp_path, photos, fields, cause):
    inputs = load_with(tmp_path, block(**fields)).compiler.inputs
    check = PreprocessingCheck(inputs, WANTED)
    [sample] = Dataset(inputs, photos, WANTED)
    check.add(sample.feeds)
    assert (len(check.notes()), len(check.doubts())) == ((0, 1) if cause else (1, 0))
    assert all(f": {cause}" in doubt and ", and" not in doubt for doubt in check.doubts())


def test_images_reach_aipp_as_they_are(tmp_path, photos):
    inputs = load_with(tmp_path, block(**RGB)).compiler.inputs
    [sample] = Dataset(inputs, photos, WANTED)
    np.testing.assert_array_equal(sample.feeds["x"], PIXELS[None], strict=True)


def test_compare_does_not_pass_swapped_channels(tmp_path, photos):
    (tmp_path / "a.cfg").write_text(block(**RGB, rbuv_swap_switch=True))
    model = npu.load(one_node((1, 3, 4, 6), "Neg"), aipp=tmp_path / "a.cfg")
    for preprocess in None, npu.Preprocess(resize="crop"):
        report = npu.compare(model, photos, preprocess=preprocess)
        assert (report.verdict, report.notes) == ("pass", [])
    report = npu.compare(model, photos, preprocess=WANTED)
    assert report.verdict == "inconclusive"
    assert "red and blue are swapped" in report.doubts[0]

    npu.save_nodes(model, PIXELS, tmp_path / "part", "Neg_0")
    expected = ((PIXELS[..., ::-1] - MEAN) * SCALE).transpose(2, 0, 1)[None]
    np.testing.assert_allclose(np.load(tmp_path / "part/inputs.npz")["x"], expected, atol=1e-5)

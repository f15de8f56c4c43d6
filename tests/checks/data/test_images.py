import numpy as np
import pytest
from PIL import Image

import npu_emu as npu
from npu_emu.checks.data.images import read_image
from npu_emu.frontend.onnx_io.tensors import Declared

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


@pytest.fixture
def read(tmp_path):
    def read(shape, image=None, dtype="float32", saving=None, **preprocess):
        (image or Image.fromarray(PIXELS)).save(tmp_path / "i.png", **saving or {})
        declared = Declared("x", np.dtype(dtype), shape)
        return read_image(tmp_path / "i.png", declared, npu.Preprocess(**{"scale": 1} | preprocess))

    return read


def test_mean_scale_and_channels(read):
    x = read((2, 3, "h", "w"), mean=[10, 20, 30], scale=0.5, channels="BGR")
    assert (x.shape, x.dtype) == ((2, 3, 4, 6), np.float32)
    for channel, row, column in np.ndindex(3, 4, 6):
        pixel = float(PIXELS[row, column, 2 - channel])
        assert x[1, channel, row, column] == (pixel - 10 * (channel + 1)) / 2


def test_channels_last_bytes_and_an_alpha_channel(read):
    with_alpha = Image.fromarray(PIXELS).convert("RGBA")
    np.testing.assert_array_equal(read(("n", 4, 6, 3), with_alpha, "uint8"), PIXELS[None])


def test_the_three_ways_to_resize(read):
    np.testing.assert_array_equal(read((4, 4, 3), resize="crop"), PIXELS[:, 1:5])
    boxed = read((6, 6, 3), resize="letterbox")
    np.testing.assert_array_equal(boxed[1:5], PIXELS)
    assert (boxed[[0, 5]] == 114).all()
    assert read((1, 1, "h", "w"), size=(2, 9)).shape == (1, 1, 2, 9)


def test_a_photo_is_turned_as_its_camera_says(read):
    exif = Image.Exif()
    exif[0x0112] = 3  # Upside down.
    np.testing.assert_array_equal(read((4, 6, 3), saving={"exif": exif}), PIXELS[::-1, ::-1])


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 77), {}, "is an image, but 'x' is"),
        ((1, 5, 4, 6), {}, "without 1 or 3 channels"),
        ((1, 3, 4, 6), {"dtype": "uint8", "scale": 1 / 255}, "cannot hold these pixels"),
        ((1, 3, 4, 6), {"mean": [1, 2]}, "mean takes one number"),
        ((1, 3, 4, 6), {"scale": "1/255"}, "scale takes one number"),
        ((1, 1, 4, 6), {"image": Image.fromarray(np.full((4, 6), 999, np.uint16))}, "8 bits"),
    ],
)
def test_what_does_not_fit_is_refused(read, shape, options, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        read(shape, **options)


def test_a_truncated_image_is_named(tmp_path, read):
    read((4, 6, 3))
    path = tmp_path / "i.png"
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(npu.NpuEmuError, match=r"i\.png is not a whole image"):
        read_image(path, Declared("x", None, (4, 6, 3)), npu.Preprocess(scale=1))


def test_only_a_float_input_needs_a_stated_scale(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "i.png")
    floats, integers = (Declared("x", np.dtype(dtype), (4, 6, 3)) for dtype in ("f4", "u1"))
    for unscaled in npu.Preprocess(), npu.Preprocess(mean=127, channels="BGR", resize="crop"):
        with pytest.raises(npu.NpuEmuError, match="state the model's scale"):
            read_image(path, floats, unscaled)
    np.testing.assert_array_equal(read_image(path, integers, npu.Preprocess()), PIXELS)


def test_no_page_of_an_image_is_dropped(tmp_path):
    page = Image.fromarray(PIXELS)
    page.save(path := tmp_path / "i.tif", save_all=True, append_images=[page])
    with pytest.raises(npu.NpuEmuError, match="holds 2 pictures"):
        read_image(path, Declared("x", None, (4, 6, 3)), npu.Preprocess(scale=1))

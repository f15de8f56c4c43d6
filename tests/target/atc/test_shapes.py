import pytest

from npu_emu import NpuEmuError
from npu_emu.target.atc.shapes import read_input_shapes
from npu_emu.target.chips import find_chip

DECLARED = {"x": ("n", 3, 8, 8), "m": ("n", None)}
BATCH = {"input_shape": "x:-1,3,8,8;m:-1,5"}


def read(soc="310P3", **flags):
    return read_input_shapes(DECLARED, find_chip(soc), flags)


@pytest.mark.parametrize(
    ("flags", "largest", "refused"),
    [
        (BATCH | {"dynamic_batch_size": "4,1"}, [(4, 3, 8, 8), (4, 5)], [(4, 3, 8, 8), (1, 5)]),
        (
            {"input_shape": "x:1,3,-1,-1;m:1,5", "dynamic_image_size": "2,4;6,8;"},
            [(1, 3, 6, 8), (1, 5)],
            [(1, 3, 8, 6), (1, 5)],
        ),
        (
            {"input_shape": "m:1,-1;x:-1,3,8,8", "dynamic_dims": "20,1;40,2", "input_format": "ND"},
            [(2, 3, 8, 8), (1, 40)],
            [(2, 3, 8, 8), (1, 20)],
        ),
        ({"input_shape": "x:2~4,3,-1,8;m:[1,5]"}, [(2, 3, 8, 8), (1, 5)], [(5, 3, 8, 8), (1, 5)]),
    ],
)
def test_gears_and_ranges_bind_the_shapes(flags, largest, refused):
    shapes = read(**flags)
    assert shapes.examples == dict(zip("xm", largest))
    shapes.check(shapes.examples)
    with pytest.raises(NpuEmuError, match=r"is no gear|outside the range 2~4"):
        shapes.check(dict(zip("xm", refused)))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (BATCH | {"dynamic_batch_size": "1,2", "dynamic_dims": "1,1;2,2"}, "exclude each other"),
        (BATCH | {"dynamic_batch_size": "0,2"}, "sizes from 1 up"),
        (BATCH | {"dynamic_dims": "1;2"}, "one size for each -1, which makes 2"),
        (BATCH | {"dynamic_image_size": "1,1;2,2"}, "just H and W"),
        ({"dynamic_batch_size": "1,2"}, "needs a -1"),
        ({"input_shape": "m:1,-1", "dynamic_batch_size": "1,2"}, "only on axis 0"),
        ({"input_shape": "m:1~2,5", "dynamic_batch_size": "1,2"}, "no range"),
        ({"input_shape": "m:3~2,5"}, "empty range"),
        ({"input_format": "NWHC"}, "unknown --input_format"),
        ({"input_shape": "z:1"}, "unknown input"),
    ],
)
def test_flags_that_cannot_bind_the_shapes(flags, message):
    with pytest.raises(NpuEmuError, match=message):
        read(**flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"dynamic_batch_size": "2"}, "2 to 100 gears"),
        ({"dynamic_batch_size": "2,2"}, "twice"),
        ({"dynamic_dims": "1,1;2,2"}, "--input_format=ND"),
        ({"soc": "310B1"}, "no range"),
    ],
)
def test_what_only_atc_refuses(flags, message):
    [breach] = read(**BATCH, **flags).breaches
    assert message in breach

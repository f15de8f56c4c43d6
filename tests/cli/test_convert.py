from pathlib import Path

import numpy as np
import pytest

from tests.support.dumps import nc1hwc0, tensor, write_dump
from tests.support.oracle import normal

X = normal(2, 19, 3, 4, dtype=np.float16)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_to_a_raw_device_layout_and_back(cli, dtype):
    np.save("x.npy", X)
    assert cli(f"convert x.npy x.bin --to NC1HWC0 --to_dtype {dtype}")[0] == 0
    assert Path("x.bin").read_bytes() == nc1hwc0(X.astype(dtype), junk=0).tobytes()
    back = f"convert x.bin y.npy --format NC1HWC0 --dtype {dtype} --origin_shape 2,19,3,4"
    assert cli(back)[0] == 0
    np.testing.assert_array_equal(np.load("y.npy"), X.astype(dtype).astype(np.float32))


def test_between_two_blocked_formats(cli):
    np.save("x.npy", nc1hwc0(X))
    assert (
        cli("convert x.npy z.npy --format NC1HWC0 --origin_shape 2x19x3x4 --to FRACTAL_Z")[0] == 0
    )
    assert np.load("z.npy")[1 * 12 + 2 * 4 + 3, 0, 1, 2] == X[1, 18, 2, 3]
    assert cli("convert z.npy y.npy --format FRACTAL_Z --origin_shape 2,19,3,4 --to NHWC")[0] == 0
    np.testing.assert_array_equal(np.load("y.npy"), X.transpose(0, 2, 3, 1))
    assert cli("convert y.npy x.npy --format NHWC --to NCHW")[0] == 0
    np.testing.assert_array_equal(np.load("x.npy"), X)


def test_int4_is_packed_two_to_a_byte(cli):
    np.save("x.npy", np.int8([1, -2, 7]))
    assert cli("convert x.npy x.bin --to_dtype int4")[0] == 0
    assert Path("x.bin").read_bytes() == b"\xe1\x07"
    assert cli("convert x.bin y.npy --dtype int4 --origin_shape 3")[0] == 0
    assert np.load("y.npy").tolist() == [1, -2, 7]


def test_from_a_dump(cli):
    outputs = [tensor(nc1hwc0(X), "NC1HWC0", X.shape), tensor(nc1hwc0(X), "NC1HWC0")]
    write_dump(Path("Relu.r.1.2"), "r", outputs, [tensor(-X, "NCHW")])
    for options, expected in {"": X, "--tensor input:0": -X}.items():
        assert cli(f"convert Relu.r.1.2 y.npy {options}")[0] == 0
        np.testing.assert_array_equal(np.load("y.npy"), expected)
    status, _, err = cli("convert Relu.r.1.2 z.npy --tensor output:1")
    assert (status, "give it as --origin_shape" in err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x.bin y.npy", "--origin_shape and --dtype"),
        ("x.bin y.npy --dtype fp16 --origin_shape 5", "has 912 bytes, but float16[5] takes 10"),
        ("x.npy y.npy --format NC1HWC0 --origin_shape 2,19,3,4", "does not hold"),
        ("x.npy y.npy --to_dtype int8", "do not fit"),
        ("x.npy y.npy --origin_shape two", "looks like"),
        ("x.npy y.txt", ".npy or .bin"),
    ],
)
def test_refusals(cli, arguments, message):
    np.save("x.npy", X)
    X.tofile("x.bin")
    status, _, err = cli(f"convert {arguments}")
    assert status == 2
    assert message in err
    assert not list(Path().glob("y.*"))

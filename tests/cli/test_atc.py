from dataclasses import fields

import numpy as np
import onnx
import pytest

from npu_emu import NpuEmuError, NpuEmuWarning
from npu_emu.cli.atc import normalise_arguments, parse_shape, punctuation_hint
from npu_emu.cli.flags import ChipFlags, ModelFlags
from npu_emu.cli.fusion_flags import FusionFlags
from npu_emu.target.atc.flags import ALL_FLAGS, IGNORED_FLAGS, UNMODELLED_FLAGS
from npu_emu.target.atc.shape_flags import parse_input_shape
from tests.support.aipp import block, one_node

WIDE = {ord(character): ord(character) + 0xFEE0 for character in ":;,~-()0123456789"}


@pytest.mark.parametrize("keyboard", [{}, WIDE], ids=["ascii", "full-width"])
def test_shapes_from_either_keyboard(keyboard):
    text = "a:1,3;scalar:;b:-1,2~8,77".translate(keyboard)
    assert parse_input_shape(text) == {"a": (1, 3), "scalar": (), "b": ((0, None), (2, 8), 77)}
    assert parse_shape("--origin_shape", "(1,3,8)".translate(keyboard)) == [1, 3, 8]


@pytest.mark.parametrize("name", ["input:0", "\u56fe\uff1a\u50cf\uff1b\uff11"], ids=ascii)
def test_a_name_keeps_its_own_punctuation(name):
    assert parse_input_shape(f"{name}:2") == {name: (2,)}


def test_punctuation_in_the_name_of_a_file_gets_no_hint(tmp_path):
    path = tmp_path / "a\uff0cb.npy"
    assert "fullwidth comma" in punctuation_hint([f"--input=x={path}"])
    path.touch()
    assert punctuation_hint([str(path), f"x={path}", f"--input=x={path}", "H=8,K=2"]) is None


def test_only_flags_that_change_no_number_are_left_out():
    with pytest.warns(NpuEmuWarning, match="has no effect"):
        kept = normalise_arguments(["run", "atc", "--model=m", "--log", "info", "--sparsity=0"])
    assert kept == ["run", "--model=m"]
    with pytest.raises(NpuEmuError, match="can change a device's results"):
        normalise_arguments(["run", "atc", "--model=m", "--sparsity=1"])


@pytest.mark.parametrize("command", ["check", "compare --input mild.npy"])
@pytest.mark.parametrize(
    "flag",
    ["insert_op_conf", "customize_dtypes", "fusion_switch_file", "op_precision_mode", "keep_dtype"],
)
def test_a_missing_option_file_is_refused(cli, faulty, command, flag):
    status, out, err = cli(f"{command} --model=m.onnx --input_shape=x:4,10 --{flag}=typo.cfg")
    assert (status, out, "cannot read typo.cfg" in err) == (2, "", True)


def test_a_flag_is_honoured_or_reported_and_not_both():
    honoured = {
        field.name for group in (ChipFlags, FusionFlags, ModelFlags) for field in fields(group)
    }
    assert ALL_FLAGS - honoured == {
        "framework",
        "model",
        "output",
        *IGNORED_FLAGS,
        *UNMODELLED_FLAGS,
    }
    assert honoured.isdisjoint(IGNORED_FLAGS | UNMODELLED_FLAGS)


@pytest.mark.parametrize(("text", "expected"), [("true", True), ("false", False)])
def test_allow_hf32_is_for_every_cube_operator(text, expected):
    numerics = ChipFlags(allow_hf32=text).options(ModelFlags()).target.numerics
    assert numerics.hf32_conv == numerics.hf32_matmul == expected


def test_random_images_have_the_largest_gear(cli, tmp_path):
    onnx.save(one_node((1, 3, 4, 6)), tmp_path / "m.onnx")
    (tmp_path / "a.cfg").write_text(block())
    flags = "--input_shape=x:-1,3,4,6 --dynamic_batch_size=1,2 --insert_op_conf=a.cfg"
    status, _, err = cli(f"run atc --model=m.onnx --output=m --input_format=NCHW {flags}")
    assert (status, "x [2, 4, 6, 3]" in err) == (0, True)
    assert np.load("m/y.npy").max() > 200


def test_floats_cannot_go_through_aipp(cli, tmp_path):
    onnx.save(one_node((1, 3, 4, 6)), tmp_path / "m.onnx")
    (tmp_path / "a.cfg").write_text(block())
    np.save("x.npy", np.full((1, 3, 4, 6), 0.5, "f"))
    status, _, err = cli("run m.onnx --input x=x.npy --output m --insert_op_conf a.cfg")
    assert (status, "give the bytes" in err, (tmp_path / "m").exists()) == (2, True, False)

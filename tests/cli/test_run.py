import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node

from npu_emu.cli.app import COMMANDS
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime

PLUGIN = """
from dataclasses import dataclass
import npu_emu as npu

@dataclass(frozen=True)
class Scale(npu.ops.Op):
    factor: float

    def compute(self, x):
        return x * self.factor

@npu.parser("PluginScale", domain="com.example")
def scale(*, factor: float) -> Scale:
    return Scale(factor)
"""


@pytest.mark.parametrize(
    "given", ["x=x.npy", "x.npy", "all.npz", "x=all.npz", "x.pb", "wide.npy", "big.npy"]
)
def test_every_kind_of_input_file(cli, faulty, given):
    network, inputs = faulty
    x = inputs["x"]
    np.savez("all.npz", x=x)
    np.save("wide.npy", np.asfortranarray(x, np.float64))
    np.save("big.npy", x.astype(">f4"))
    x.tofile("x.bin")
    onnx.save_tensor(onnx.numpy_helper.from_array(x), "x.pb")
    status, out, err = cli(f"run m.onnx --input {given} --precision-mode reference --output out")
    assert (status, err) == (0, "")
    assert "after_out" in out
    assert_close(np.load("out/after_out.npy"), *run_onnxruntime(network, inputs).values())


def test_a_batch_that_only_a_raw_files_size_gives_must_be_confirmed(cli, faulty):
    network, inputs = faulty
    inputs["x"].tofile("x.bin")
    inputs["x"][:1].tofile("one.bin")
    inputs["x"][:1].astype(np.float64).tofile("wide.bin")
    status, _, err = cli("inspect m.onnx --input wide.bin")
    assert (status, "wide.bin has the size of float32[2, 10]" in err) == (2, True)
    assert cli("inspect m.onnx --input one.bin")[::2] == (0, "")
    advice = shlex.split(cli("inspect m.onnx --input x.bin")[2].partition("confirm it with")[2])
    line = "run m.onnx --input x=x.bin --precision_mode reference --output out"
    assert cli(line, *advice)[::2] == (0, "")
    assert_close(np.load("out/after_out.npy"), *run_onnxruntime(network, inputs).values())


@pytest.mark.parametrize(
    "name", ["\u6a21\u578b\uff0c1", "~v2", "[v2]", "{v2}", "a b'$x*", "bytes\udcff"], ids=ascii
)
def test_any_character_may_be_in_a_path(cli, faulty, name):
    Path("m.onnx").rename(f"{name}.onnx")
    Path("x.npy").rename(f"{name}.npy")
    Path(f"{name}.py").write_text("")
    flags = [f"--input={name}.npy", f"--output={name}", "--json", f"{name}.json"]
    assert cli("run", f"{name}.onnx", *flags, "--plugin", f"{name}.py")[::2] == (0, "")
    [row] = json.loads(Path(f"{name}.json").read_text())["outputs"]
    assert row["file"] == f"{name}/after_out.npy"
    assert np.load(row["file"]).shape == faulty[1]["x"].shape


def test_a_tilde_that_the_shell_leaves_is_the_home_folder(cli, faulty, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cli("inspect --model=~/m.onnx --input x=~/x.npy --json=~/r.json")[0] == 0
    assert Path("r.json").exists()


def test_the_report_is_printed_even_if_its_file_cannot_be_written(cli, faulty):
    status, out, err = cli("inspect m.onnx --input x.npy --json x.npy/r.json")
    assert status == 2
    assert "cannot write x.npy/r.json" in err
    assert "exp" in out


def test_random_inputs_are_seeded_and_announced(cli, faulty):
    runs = [cli(f"run m.onnx --seed {seed} --input_shape x:3,10") for seed in (1, 1, 2)]
    assert runs[0] == runs[1]
    assert runs[0][1] != runs[2][1]
    assert "random (seed 1): x [3, 10]" in runs[0][2]
    assert "inputs: random (seed 1)" in runs[0][1]


def test_a_pasted_atc_command_line(cli, faulty):
    status, _, err = cli(
        "run atc --model=m.onnx --framework=5 --output=m --input_shape=x:-1,10 --input_format=ND "
        "--dynamic_batch_size=1,4 --log error --soc_version=Ascend310P3 --output_type=FP16 "
        "--jit_compile=0 --out_nodes=exp:0;total_out --input x.npy --json r.json"
    )
    assert status == 0
    for flag in ("jit_compile", "log"):
        assert f"--{flag} has no effect" in err
    assert "framework" not in err
    saturated = np.load("m/exp_out.npy")
    assert (saturated.dtype, saturated.max()) == (np.float16, 65504)
    report = json.loads(Path("r.json").read_text())
    assert [row["output"] for row in report["outputs"]] == ["exp_out", "total_out"]
    assert report["version"] == 1


@pytest.mark.parametrize(
    "text", [b"exp\ntotal\nshare\n", b"\xef\xbb\xbfexp \r\n\r\n\ttotal\r\nOpType::RealDiv"]
)
def test_keep_dtype_files_as_people_save_them(cli, faulty, text):
    Path("keep.cfg").write_bytes(text)
    assert cli("run m.onnx --input x.npy --keep_dtype keep.cfg --output out")[0] == 0
    assert_close(np.load("out/after_out.npy"), *run_onnxruntime(*faulty).values(), 0.01)


def test_mix_list_with_a_bom(cli, faulty):
    Path("mix.json").write_bytes(b'\xef\xbb\xbf{"white-list":\r\n {"to-add": [" Exp "]}}\r\n')
    line = "run m.onnx --input x.npy --precision_mode_v2 mixed_float16"
    assert "inf or NaN" not in cli(line)[1]
    assert "inf or NaN" in cli(line, "--modify_mixlist", "mix.json")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.onnx", "cannot read the model none.onnx"),
        ("cut.onnx", "truncated"),
        ("m.onnx --input y=x.npy", "unknown input 'y'; choose from x"),
        ("m.onnx --input none.npy", "cannot read none.npy"),
        ("m.onnx --input cut.npy", "cut.npy is not a whole"),
        ("m.onnx --input objects.npy", "Python objects"),
        ("m.onnx --input row.npy", "add a batch axis"),
        ("m.onnx --input bytes.npy", "it is uint8"),
        ("m.onnx --input odd.bin", "has 41 bytes"),
        ("m.onnx --input photo.jpg", "preprocessed tensor"),
        ("m.onnx --input_shape x:4,10,1", "3 axes, but it has 2"),
        ("m.onnx --input_shape x:a,b", "looks like"),
        ("m.onnx --input_shape x:99999999999,10", "GiB"),
        ("m.onnx --input x.npy --input_shape x:5,10", "float32[5, 10]"),
        ("m.onnx --soc_version Ascend1", "unknown chip"),
        ("m.onnx --precision_mode fp8", "unknown precision mode"),
        ("m.onnx --precision_mode origin --precision_mode_v2 fp16", "exclude each other"),
        ("m.onnx --keep_dtype wide.cfg", "save it as UTF-8"),
        ("m.onnx --precision_mode allow_mix_precision --modify_mixlist typo.cfg", "not valid JSON"),
        ("m.onnx --out_nodes nothing", "unknown tensor"),
        ("m.onnx --framework 3", "not ONNX"),
        ("m.onnx --plugin typo.cfg", "failed at line 1: NameError"),
        ("m.onnx --plugin quits.py", "failed at line 1: SystemExit"),
        ("m.onnx --input renamed.bin", "is a .npy file"),
        ("m.onnx --out_nodes exp\uff1a0", "fullwidth colon"),
        ("m.onnx \u2014input x.npy", "em dash"),
        ("m.onnx --no_such_flag", "--no_such_flag"),
    ],
)
def test_bad_input(cli, faulty, arguments, message):
    Path("cut.onnx").write_bytes(Path("m.onnx").read_bytes()[:70])
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-9])
    Path("odd.bin").write_bytes(bytes(41))
    Path("renamed.bin").write_bytes(Path("x.npy").read_bytes())
    Path("quits.py").write_text("raise SystemExit(0)")
    Path("typo.cfg").write_text("totl\n")
    Path("wide.cfg").write_text("total\n", encoding="utf-16")
    np.save("objects.npy", np.array([{}]))
    np.save("row.npy", normal(10))
    np.save("bytes.npy", np.zeros((1, 10), np.uint8))
    status, out, err = cli(f"run {arguments} --output out")
    assert (status, out) == (2, "")
    assert message in err
    assert not Path("out").exists()


def test_names_cannot_steer_files_out_of_their_folder(cli, tmp_path):
    x, names = {"x": normal(3)}, ["../../up", "/root/a", "_root_a", ".."]
    nodes = [node("Mul", ["x", f"w{at}"], [name], name) for at, name in enumerate(names)]
    onnx.save(make_model(nodes, x, names, {f"w{at}": np.float32(at) for at in range(4)}), "m.onnx")
    np.save("x.npy", np.ones(3, np.float32))
    assert cli("run m.onnx --input x.npy --output deep/er/out --dump deep/er/dump")[0] == 0
    for folder in ("out", "dump"):
        assert sorted(np.load(path)[0] for path in Path("deep/er", folder).iterdir()) == [
            0,
            1,
            2,
            3,
        ]
    assert len(list(tmp_path.rglob("*.npy"))) == 9


def test_dump_holds_every_onnx_output_in_its_own_layout(cli):
    x = {"x": normal(1, 3, 4, 4)}
    nodes = [
        node("Conv", ["x", "w"], ["a"], "stem/conv.1"),
        node("Split", ["a"], ["b", "c"], "split", axis=1),
        node("MatMul", ["c", "v"], ["d"], "dot"),
    ]
    weights = {"w": normal(6, 3, 1, 1), "v": normal(4)}
    onnx.save(make_model(nodes, x, ["b", "d"], weights), "m.onnx")
    np.savez("x.npz", **x)
    assert cli("run m.onnx --input x.npz --precision_mode reference --dump dump")[0] == 0
    expected = run_onnxruntime(make_model(nodes, x, list("abcd"), weights), x)
    for name, stem in zip("abcd", ["stem_conv_1.0", "split.0", "split.1", "dot.0"]):
        [path] = Path("dump").glob(f"{stem}.[0-9]*.npy")
        assert_close(np.load(path), expected[name])


def test_plugin(cli):
    x = {"x": np.float32([1, 2])}
    scale = node("PluginScale", ["x"], ["y"], domain="com.example", factor=3.0)
    onnx.save(make_model([scale], x), "m.onnx")
    np.save("x.npy", x["x"])
    Path("mine.py").write_text(PLUGIN)
    assert "com.example::PluginScale x1" in cli("inspect m.onnx --json r.json")[2]
    assert json.loads(Path("r.json").read_text())["unsupported"][0]["nodes"] == ["PluginScale_0"]
    assert cli("run m.onnx --input x.npy --plugin mine.py --output .")[0] == 0
    assert np.load("y.npy").tolist() == [3, 6]


def test_inspect(cli):
    x = {"x": normal(1, 3, 8, 8)}
    conv = node("Conv", ["x", "w"], ["y"], "conv")
    onnx.save(make_model([conv], x, weights={"w": normal(20, 3, 1, 1)}), "m.onnx")
    status, out, err = cli("inspect m.onnx --fusion=false --json r.json")
    assert (status, err) == (0, "")
    assert "[1, 2, 8, 8, 16]" in out
    assert "37.5%" in out
    rows = [
        row for row in json.loads(Path("r.json").read_text())["tensors"] if row["node"] == "conv"
    ]
    assert [(row["format"], row["bytes"], row["padding_bytes"]) for row in rows] == [
        ("FRACTAL_Z", 1024, 1024 - 120),
        ("NC1HWC0", 4096, 4096 - 2560),
    ]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_gives_an_example(cli, command):
    assert re.search(f"Examples?: npu-emu {command}", cli(f"{command} --help")[1])


def test_an_example_in_the_help_pastes_whole(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    assert "samples/ --output new.onnx --soc_version Ascend310P3" in cli("adapt --help")[1]


def test_help_does_not_import_jax():
    code = "import sys, npu_emu.cli as c; c.main(['run', '--help']); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_version_names_jax_and_the_backend(cli):
    assert f"jax {jax.__version__} on {jax.default_backend()}" in cli("--version")[1]


def test_ctrl_c_leaves_no_traceback(cli, faulty):
    Path("stop.py").write_text("raise KeyboardInterrupt")
    assert cli("run m.onnx --plugin stop.py") == (130, "", "interrupted\n")

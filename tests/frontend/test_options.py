import inspect
import shlex
from dataclasses import FrozenInstanceError, fields
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import parser

import npu_emu as npu
from npu_emu.cli.app import build_app
from npu_emu.frontend.options import AllKeywords, Options
from tests.support.oracle import normal

NETWORK = parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
    g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}>
    { [layer] a = MatMul(x, w)  [squash] y = Tanh(a) }""")
X = normal(2, 2)
KEYWORDS = [
    {},
    {"precision": "origin", "hf32_matmul": True},
    {"soc": "Ascend310P3", "keep_dtype": ["squash", "OpType::Exp"], "weight_clip": False},
    {"precision": "mixed_float16", "mixlist": {"black-list": {"to-add": ["Tanh"]}}},
    {"fusion": {"GeluFusionPass": False}, "hf32_conv": False},
    {"implementation_modes": {"OpType::Gelu": "high_performance", "squash": "high_precision"}},
    {"outputs": ["layer:0"], "output_dtype": {"layer:0": "float16"}, "input_fp16_nodes": ["x"]},
    {"input_shape": "x:-1,2", "dynamic_batch_size": "1, 2", "output_dtype": np.float16},
]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flags_in(command):
    return dict(word[2:].split("=", 1) for word in shlex.split(command)[1:])


@pytest.mark.parametrize("keywords", KEYWORDS, ids=str)
def test_the_printed_command_gives_the_same_options(keywords):
    options = Options.from_keywords(**keywords)
    flags, files = options.atc_flags("m")
    for path, text in files.items():
        path.write_text(text)
    again = Options.from_flags(flags_in(options.atc_command("m.onnx")))
    assert (again, again.atc_flags("m")[0]) == (options, flags)
    with pytest.raises(FrozenInstanceError):
        options.strict = True


def test_a_command_by_hand():
    options = Options.from_keywords("310P3", "origin", input_shapes={"x": [None, 2]}, fusion=False)
    assert options.atc_command("a/m.onnx") == (
        "atc --framework=5 --model=a/m.onnx --output=a/m --soc_version=Ascend310P3 "
        "--precision_mode=must_keep_origin_dtype --input_shape=x:-1,2 --oo_level=O1"
    )


CALLS = {
    "load": lambda **options: npu.load(NETWORK, **options),
    "check_conversion": lambda **options: npu.check_conversion(NETWORK, **options),
    "adapt": lambda **options: npu.adapt(NETWORK, X, "new.onnx", **options),
    "quantise": lambda **options: npu.quantise(NETWORK, X, "new.onnx", **options),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("keyword", ["soc", "precision", "sock", *AllKeywords.__annotations__])
def test_every_function_reads_every_option(name, keyword):
    with pytest.raises(npu.NpuEmuError, match=f"{keyword}|chip"):
        CALLS[name](**{keyword: object()})


def test_every_command_takes_the_same_flags():
    def groups(command):
        parameters = inspect.signature(build_app()[command].default_command).parameters
        return {f.name for name in ("chip", "flags") for f in fields(parameters[name].default)}

    assert groups("check") == groups("adapt") == groups("quantise") == groups("run")


def test_adapt_writes_the_files_that_its_command_names():
    mixlist = {"black-list": {"to-add": ["Tanh"]}}
    report = CALLS["adapt"](precision="mixed_float16", mixlist=mixlist, outputs=["a"])
    flags = flags_in(report.atc_command)
    assert (report.ok, flags["out_nodes"], flags["input_shape"]) == (True, "layer:0", "x:2,2")
    assert "Tanh" in Path(flags["modify_mixlist"]).read_text()
    assert onnx.load(flags["model"]).graph.output[0].name == "y"


def test_quantise_refuses_a_mode_that_atc_has_not_for_int8():
    with pytest.raises(npu.NpuEmuError, match="quantised model under"):
        CALLS["quantise"](precision="origin")
    assert not Path("new.onnx").exists()

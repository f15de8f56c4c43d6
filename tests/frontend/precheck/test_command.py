"""The rules for ATC's flags, and that `check`, `run` and `adapt` agree on a command line."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import numpy_helper, parser

import npu_emu as npu
from npu_emu.cli.app import main
from tests.support.aipp import block
from tests.support.oracle import normal


def network():
    model = parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[n, 3, 4, 4] x) => (float[n, 2, 4, 4] y)
        { [conv] c = Conv<kernel_shape = [1, 1]>(x, w)  [squash] y = Tanh(c) }""")
    model.graph.initializer.append(numpy_helper.from_array(normal(2, 3, 1, 1) / 2, "w"))
    return model


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "m.onnx")
    np.save("x.npy", normal(1, 3, 4, 4))
    for name in ("conv", "squash", "ghost", "a b"):
        Path(f"{name}.cfg").write_text("squash" if " " in name else name)
    Path("mix.json").write_text('{"black-list": {"to-add": ["Tanh"]}}')
    Path("custom.cfg").write_text("conv::InputDtype:float32,float32")
    Path("aipp.cfg").write_text(block(input_format="RGB888_U8"))

    def run(line):
        status = main(shlex.split(line))
        return status, "".join(capsys.readouterr())

    return run


BOUND = "--input_shape=x:1,3,4,4"
FREE = "--input_shape=x:-1,3,4,4"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{BOUND} --precision_mode=origin", "does not take --precision_mode=origin"),
        (f"{BOUND} --precision_mode=fp16 --precision_mode_v2=fp16", "E10056"),
        (f"{BOUND} --modify_mixlist=mix.json", "needs a mixed"),
        (f"{BOUND} --optypelist_for_implmode=Gelu", "needs --op_select_implmode"),
        (f"{BOUND} --log=DEBUG", "E10010"),
        (f"{BOUND} --input_format=NHWC", "does not take --input_format"),
        (f"{BOUND} --auto_tune_mode=RL", "refuses --auto_tune_mode"),
        (f"{BOUND} --output_type=INT32", "does not take INT32"),
        (f"{BOUND} --output_type=squash:0:FP16", "in --out_nodes"),
        (f"{BOUND} --output=a+b", "refuses '+'"),
        (f"{BOUND} --output=a/", "E10022"),
        (f"{BOUND} '--keep_dtype=a b.cfg'", "refuses ' '"),
        (f"{BOUND} --keep_dtype=ghost.cfg", "unknown node"),
        (f"{BOUND} --out_nodes=c", "E19999"),
        (f"{BOUND} '--out_nodes=y;conv:0'", "mixes"),
        (f"{BOUND} --out_nodes=conv:1", "E10003"),
        (f"{BOUND} --out_nodes=ghost:0", "E10016"),
        (f"{BOUND} --out_nodes=onnx::Add_7", "not NODE:INDEX"),
        (f"{BOUND} --soc_version=Ascend310P3 --precision_mode_v2=origin", "'conv'"),
        (f"{BOUND} --soc_version=Ascend310P3 --precision_mode_v2=mixed_bfloat16", "no bf16"),
        (f"{BOUND} --soc_version=Ascend310P3 --keep_dtype=conv.cfg", "no float32 kernel"),
        (f"{BOUND} --soc_version=Ascend310P3 --customize_dtypes=custom.cfg", "from float32"),
        (f"{BOUND} --insert_op_conf=aipp.cfg --input_fp16_nodes=x", "E10034"),
        (f"{FREE} '--dynamic_batch_size=1, 2'", "no spaces"),
        (f"{FREE} --dynamic_batch_size=1", "2 to 100"),
        (f"{FREE} --dynamic_image_size=4,4", "E10019"),
        (f"{FREE} --soc_version=Ascend310B1", "no range"),
        ("--input_shape_range=x:-1,3,4,4 --dynamic_batch_size=1,2", "E10009"),
        ("--dynamic_batch_size=1,2", "needs a -1"),
        ("--input_shape=x:0,3,4,4", "dimension of 0"),
    ],
)
def test_check_reports_what_atc_refuses(cli, flags, message):
    status, text = cli(f"check m.onnx {flags}")
    assert status == 1
    assert message in " ".join(text.split())


@pytest.mark.parametrize(
    "flags",
    [
        f"{BOUND} -soc_version=Ascend310P3 --log=error --output=out/模型",
        f"{BOUND} --out_nodes=conv:0 --output_type=conv:0:FP16 --precision_mode_v2=origin",
        f"{BOUND} --soc_version=Ascend310P3 --allow_hf32=true --keep_dtype=squash.cfg",
        f"{FREE} --soc_version=Ascend310B1 --dynamic_batch_size=1,2 --insert_op_conf=aipp.cfg",
    ],
)
def test_check_passes_what_atc_takes(cli, flags):
    assert cli(f"check m.onnx {flags}")[0] == 0


def test_a_folder_above_the_model_is_only_a_warning(tmp_path):
    (tmp_path / "my models").mkdir()
    for name, severity in (("my models/m.onnx", "warning"), ("m (1).onnx", "error")):
        onnx.save(network(), tmp_path / name)
        [found] = npu.check_conversion(tmp_path / name, input_shape="x:1,3,4,4").findings
        assert (found.node, found.severity, found.adapt_cures) == ("--model", severity, False)


def one_of(*flags):
    return st.sampled_from(["", "", "", *flags])


COMMAND_LINES = st.tuples(
    st.sampled_from([f"--soc_version=Ascend{name}" for name in ("310P3", "310B1", "910B1")]),
    st.sampled_from([BOUND, BOUND, FREE, f"{FREE} --dynamic_batch_size=1,2"]),
    one_of("", "", "'--dynamic_dims=1;2'"),
    one_of(
        "--precision_mode=origin",
        "--precision_mode_v2=origin",
        "--precision_mode=allow_mix_precision",
    ),
    one_of("--keep_dtype=conv.cfg", "--keep_dtype=squash.cfg", "--customize_dtypes=custom.cfg"),
    one_of("--out_nodes=c", "--out_nodes=conv:0", "--output_type=FP16", "--output_type=INT32"),
    one_of(
        "--modify_mixlist=mix.json", "--input_format=NHWC", "--oo_level=O1", "--input_format=ND"
    ),
).map(" ".join)


@pytest.mark.slow
@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(flags=COMMAND_LINES)
def test_check_run_and_adapt_agree(cli, flags):
    checked, findings = cli(f"check m.onnx {flags}")
    ran, said = cli(f"run m.onnx --input x.npy {flags}")
    objects = ran or "ATC would refuse" in said or "ATC does not take" in said
    assert bool(checked) == bool(objects) or "--out_nodes: 'c'" in findings
    adapted, text = cli(f"adapt m.onnx --input x.npy --output new.onnx {flags}")
    assert checked or not adapted
    if not adapted:
        [command] = [line for line in text.splitlines() if line.startswith("atc ")]
        assert cli(f"check {command}")[0] == cli(f"run {command} --input x.npy")[0] == 0

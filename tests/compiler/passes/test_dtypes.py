"""Modes on files that are not float32, and the option files."""

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node as node

import npu_emu as npu
from tests.support.oracle import make_model

SHORT = {"float16": "h", "float32": "f", "bfloat16": "b"}
NODES = [
    node("MatMul", ["x", "x"], ["a"], name="product"),
    node("Mul", ["a", "a"], ["y"], name="square"),
]


def dtypes(dtype=np.float32, **options):
    """For the product and the square, the dtypes of both inputs and of the output."""
    x = {"x": np.ones((2, 2), dtype)}
    nodes = (
        n
        for n in npu.load(make_model(NODES, x), fusion=False, **options).lower(x).nodes
        if not n.inserted
    )
    return " ".join("".join(SHORT[d.dtype.name] for d in n.inputs + n.outputs) for n in nodes)


@pytest.fixture
def custom(tmp_path):
    def run(text, **options):
        (tmp_path / "c.cfg").write_bytes(text.encode())
        return dtypes(customize_dtypes=tmp_path / "c.cfg", **options)

    return run


@pytest.mark.parametrize(
    ("dtype", "options", "expected"),
    [
        (np.float16, {"precision": "force_fp32"}, "hhf fff"),
        (np.float16, {"precision": "force_fp32", "keep_dtype": ["product", "square"]}, "hhh hhh"),
        (np.float16, {"precision": "allow_fp32_to_fp16"}, "hhh hhh"),
        (np.float16, {"precision": "mixed_bfloat16"}, "hhh hhh"),
        (ml_dtypes.bfloat16, {"precision": "force_fp32"}, "bbf fff"),
        (ml_dtypes.bfloat16, {"precision": "mixed_float16"}, "hhh hhh"),
        (ml_dtypes.bfloat16, {"soc": "310P3", "keep_dtype": ["square"]}, "hhh fff"),
        (np.float32, {"keep_dtype": ["# a comment", "square"]}, "hhh fff"),
    ],
)
def test_dtypes_by_mode(dtype, options, expected):
    assert dtypes(dtype, **options) == expected


def test_a_gray_product_follows_its_input():
    mixlist = {"gray-list": {"to-add": ["MatMulV2"]}}
    assert dtypes(precision="mixed_float16", mixlist=mixlist) == "fff fff"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_dtype": ["sqare"]}, "keep_dtype: unknown node.*square"),
        ({"keep_dtype": ["OpType::MatMul"]}, "is an ONNX type"),
        (
            {"precision": "mixed_float16", "mixlist": {"black-list": {"to-add": ["MatMul"]}}},
            "is an ONNX type",
        ),
        ({"mixlist": {"gray-list": {"to-remove": ["Mul"]}}}, "may leave only"),
        ({"implementation_modes": {"sqare": "high_precision"}}, "unknown node"),
        ({"implementation_modes": {"square": "super_performance"}}, "is modelled"),
        ({"implementation_modes": {"OpType::Gelu": "keep_fp16"}}, "is modelled"),
    ],
)
def test_what_would_have_no_effect_is_refused(options, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        dtypes(**options)


def test_a_name_may_be_of_an_absent_device_op_or_of_a_node_that_is_cut_off():
    assert dtypes(keep_dtype=["OpType::Exp", "square"], outputs=["product:0"]) == "hhh"


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("product::InputDtype:float16,float16,OutputDtype:float32", {}, "hhf hhh"),
        ("\ufeff# a\r\n\r\n square :: InputDtype: FLOAT32, ,\r\n", {}, "hhh fff"),
        ("OpType::Mul:OutputDtype:bfloat16", {"keep_dtype": ["square"]}, "hhh bbb"),
        ("OpType::Mul:OutputDtype:bfloat16\nsquare::OutputDtype:float", {}, "hhh fff"),
        ("square::OutputDtype:float32\nsquare::OutputDtype:bfloat16", {}, "hhh fff"),
        ("product::InputDtype:float16", {"soc": "310P3", "precision": "origin"}, "hhh fff"),
        ("product::InputDtype:float16", {"precision": "reference"}, "fff fff"),
    ],
)
def test_customize_dtypes(custom, text, options, expected):
    assert custom(text, **options) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("square", "a line looks like"),
        ("square::OutputDtype:float16,InputDtype:float16", "a line looks like"),
        ("square::InputDtype:flaot16", "unknown dtype 'flaot16'"),
        ("square::InputDtype:float16,float32", "no Mul from float16 and float32"),
        ("square::InputDtype:,,float16", "input 2, which the node does not have"),
        ("OpType::MatMul:InputDtype:float32", "is an ONNX type"),
        ("sqare::InputDtype:float32", "unknown node"),
        ("square::InputDtype:int8", "not modelled"),
        ("product::InputDtype:float32,float32", "Ascend310P3 has no MatMulV2 from float32"),
    ],
)
def test_a_bad_line_of_customize_dtypes(custom, line, message):
    with pytest.raises(npu.NpuEmuError, match=f"c.cfg, line 2: .*{message}"):
        custom(f"# first\n{line}", soc="310P3")


def test_one_output_dtype_is_for_integers_too():
    x = {"x": np.ones((2, 3), np.float32)}
    network = make_model([node("ArgMax", ["x"], ["y"])], x)
    network.graph.output[0].type.tensor_type.elem_type = 7
    assert npu.load(network, output_dtype="INT32").lower(x).outputs[0].dtype == np.int32

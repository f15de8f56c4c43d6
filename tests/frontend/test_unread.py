"""The reference takes what ATC drops, and `compare` shows the difference."""

import numpy as np
import pytest
from onnx.helper import make_node

import npu_emu as npu
from tests.support import attention
from tests.support.nodes import Stored, one_node, run
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore:.*ATC:npu_emu.errors.NpuEmuWarning")

X, GAMMA = normal(4, 64) / 500, np.ones(64, np.float32)
WIDE, TURNS = normal(4, 8), [normal(1, 2, 3, 4, seed=seed) for seed in range(3)]
Q, K, V = attention.qkv(key_heads=4, dtype=np.float32)
BSH = [attention.in_layout(x, "BSH") for x in (Q, K, V)]
FLASH = {"head_num": 4, "input_layout": "BSH"}
IMAGE, FILTER, SHIFTS = normal(1, 4, 7, 7), normal(2, 4, 1, 1), normal(1, 3, 2, 7, 7)
DEFORM = {"strides": [1], "pads": [0]}


def rms(x, epsilon):
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + np.float32(epsilon))


def gelu(x):
    return x / 2 * (1 + np.tanh(np.float32(np.sqrt(2 / np.pi)) * (x + 0.044715 * x**3)))


def interleaved(x, cos, sin):
    return x * cos + np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape) * sin


def attended(*qkv, **options):
    return np.float32(attention.in_layout(attention.attention(*qkv, **options)[2], "BSH"))


CASES = {
    "epsilon": (("NPURmsNorm", X, GAMMA), {"epsilon": 1e-5}, rms(X, 1e-5)),
    "epsilon of a sum": (("NPUAddRmsNorm", X, X, GAMMA), {"epsilon": 1e-4}, rms(2 * X, 1e-4)),
    "misspelt": (("NPURmsNorm", X, GAMMA), {"epsilion": 1e-5}, rms(X, 1e-5)),
    "gate": (("NPUGeglu", WIDE), {"activate_left": 1}, gelu(WIDE[:, :4]) * WIDE[:, 4:]),
    "axis": (("NPUGeglu", WIDE), {"dim": 0}, gelu(WIDE[2:]) * WIDE[:2]),
    "pairs": (("NPURotaryMul", *TURNS), {"rotary_mode": "interleave"}, interleaved(*TURNS)),
    "keep_prob": (("NPUFlashAttention", *BSH), FLASH | {"keep_prob": 0.8}, attended(Q, K, V)),
    "mistyped": (("NPUFlashAttention", *BSH), FLASH | {"scale": 2}, attended(Q, K, V, scale=2)),
}


@pytest.mark.parametrize(("operands", "attributes", "expected"), CASES.values(), ids=CASES)
def test_the_reference_is_the_file_and_compare_names_the_node(operands, attributes, expected):
    model, inputs = one_node(operands[0], 16, *operands[1:], **attributes)
    assert_close(run(model, inputs)[0], expected, 1e-4)
    report = npu.compare(npu.load(model), inputs)
    assert (report.verdict, report.first_bad) == ("fail", "node")
    assert any("but ATC" in note for note in report.notes)


@pytest.mark.parametrize(("size", "verdict"), [(1, "fail"), (500, "pass")])
def test_a_dropped_epsilon_fails_only_where_it_matters(size, verdict):
    nodes = [
        make_node("Abs", ["x"], ["a"], "before"),
        make_node("NPURmsNorm", ["a", "gamma"], ["n"], "norm", epsilon=1e-5),
        make_node("Neg", ["n"], ["y"], "after"),
    ]
    x = X * size
    model = npu.load(make_model(nodes, {"x": x}, weights={"gamma": GAMMA}))
    report = npu.compare(model, x)
    assert (report.verdict, report.stretch) == (verdict, ["norm"] * (verdict == "fail"))
    assert_close(model(x)["y"], -rms(np.abs(x), 1e-6), 2e-3)


def test_the_reference_quantises_to_int4():
    y, scale = run(*one_node("NPUDynamicQuant", 16, WIDE, outputs=2, dst_type=29))
    assert_close(scale, np.abs(WIDE).max(1) / 7)
    assert y.tolist() == np.rint(WIDE / scale[:, None]).tolist()


def test_grouped_heads_have_a_reference_but_do_not_run_as_atc_reads_them():
    qkv = Q[:, :, :1], K[:, :2], V[:, :2]
    operands = (attention.in_layout(x, "BSH") for x in qkv)
    heads = {"num_heads": 4, "num_key_value_heads": 2, "input_layout": "BSH"}
    model, inputs = one_node("NPUIncreFlashAttention", 16, *operands, **heads)
    assert_close(run(model, inputs)[0], attended(*qkv), 1e-4)
    with pytest.raises(npu.NpuEmuError, match="'node'"):
        npu.compare(npu.load(model), inputs)


def test_the_exporters_misspelt_groups():
    offsets = SHIFTS.reshape(1, 6, 7, 7)
    strays = {"defomable_groups": 2, "dilations": 1, "bias": 0, "im2col_step": 32}
    model, inputs = one_node("DeformableConv2D", 16, IMAGE, FILTER, offsets, **DEFORM, **strays)
    pairs = np.stack([SHIFTS[:, 1], SHIFTS[:, 0]], 2).reshape(1, 4, 7, 7)
    standard = one_node("DeformConv", 19, IMAGE, FILTER, pairs, None, SHIFTS[:, 2], offset_group=2)
    assert_close(run(model, inputs)[0], run_onnxruntime(*standard)["out0"])


@pytest.mark.parametrize(
    ("strays", "verdict"),
    [
        ({"defomable_groups": 1, "dilations": 1, "bias": 0, "data_format": "NCHW"}, "pass"),
        ({"data_format": "NHWC"}, "inconclusive"),
        ({"dilations": "two"}, "inconclusive"),
        ({"groups": 1.5}, "inconclusive"),
        ({"deformable_groups": 1, "defomable_groups": 2}, "inconclusive"),
        ({"padding_mode": "border"}, "inconclusive"),
    ],
)
def test_an_attribute_of_unknown_meaning_cannot_pass(strays, verdict):
    operands = IMAGE, Stored(FILTER), SHIFTS[:, :, 0]
    model, inputs = one_node("DeformableConv2D", 16, *operands, **DEFORM, **strays)
    report = npu.compare(npu.load(model), inputs)
    assert report.verdict == verdict
    assert any(repr(list(strays)[-1]) in doubt for doubt in report.doubts) == (verdict != "pass")


@pytest.mark.parametrize(("ahead", "verdict"), [(0, "pass"), (1, "inconclusive")])
def test_a_fed_mask_that_leaves_the_band_cannot_pass(ahead, verdict):
    mask = np.triu(np.ones((11, 13), bool), 1 + ahead)
    operands = *BSH, None, None, mask
    model, inputs = one_node("NPUFlashAttention", 16, *operands, **FLASH, pre_tockens=99, scale=0.3)
    assert npu.compare(npu.load(model), inputs).verdict == verdict

"""onnxruntime's own nodes and the early experimental ones, against onnxruntime."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from onnx import helper

import npu_emu as npu
from npu_emu.frontend.expansions import EXPANSIONS
from npu_emu.frontend.registry import TABLE
from tests.support.expanded_nodes import CASES, GAMMA, SKIP, X, grouped, ints
from tests.support.oracle import (
    assert_close,
    assert_matches_onnxruntime,
    make_model,
    normal,
    run_onnxruntime,
)

BY_NAME = {str(case): case for case in CASES}
QUICK = ("FastGelu", "SkipLayerNormalization", "QLinearAdd", "ImageScaler", "Crop")


def changed(name, operands=None, outputs=None, **attributes):
    """A case with other attributes, and other operands by position."""
    case = BY_NAME[name]
    merged = dict(enumerate(case.operands)) | (operands or {})
    return replace(
        case,
        operands=[merged.get(at) for at in range(max(merged) + 1)],
        attributes=case.attributes | attributes,
        outputs=outputs or case.outputs,
        fed=tuple(at for at in case.fed if merged[at] is not None),
    )


def test_every_expansion_has_a_case():
    assert {(case.domain, case.op_type) for case in CASES} == EXPANSIONS.keys()


@pytest.mark.parametrize(
    "case",
    [case if str(case) in QUICK else pytest.param(case, marks=pytest.mark.slow) for case in CASES],
    ids=str,
)
def test_matches_onnxruntime(case):
    assert_matches_onnxruntime(case.model(), case.inputs)


@pytest.mark.parametrize("across_channels", [0, 1])
@pytest.mark.parametrize("normalize_variance", [0, 1])
def test_early_mean_variance_normalization(across_channels, normalize_variance):
    flags = {"across_channels": across_channels, "normalize_variance": normalize_variance}
    node = helper.make_node("MeanVarianceNormalization", ["x"], ["y"], **flags)
    inputs = {"x": normal(2, 3, 4, 5) + 1}
    assert_matches_onnxruntime(make_model([node], inputs, opset=8), inputs)


def test_all_ops_stem_from_the_node():
    case = BY_NAME["Attention-past"]
    nodes = npu.load(case.model()).lower(case.inputs).nodes
    assert {(node.origins, node.origin_types) for node in nodes} == {(("subject",), ("Attention",))}
    [main] = [node for node in nodes if node.name == "subject"]
    assert main.op.unit == "cube"


@pytest.mark.parametrize(
    ("name", "gain"), [("SimplifiedLayerNormalization", 3000), ("SkipLayerNormalization", 160)]
)
def test_the_squares_of_a_norm_do_not_overflow_fp16(name, gain):
    """LayerNorm's kernel does narrow their mean."""
    assert np.abs(X * gain).max() > 256
    case = changed(name, {0: X * gain}, "y")
    y = npu.load(case.model(), precision="force_fp16")(case.inputs)["y"]
    np.testing.assert_allclose(y, run_onnxruntime(case.model(), case.inputs)["y"], atol=1e-2)


def test_the_sums_of_a_quantised_product_do_not_overflow_fp16():
    case = changed("DynamicQuantizeMatMul", {0: np.abs(X), 1: np.full((16, 6), 63, np.int8)})
    y = npu.load(case.model(), precision="force_fp16")(case.inputs)["y"]
    assert_close(y, run_onnxruntime(case.model(), case.inputs)["y"], 2e-3)


def test_gradients_reach_the_weights():
    case = changed("SkipSimplifiedLayerNormalization", {3: None}, "y")
    model = npu.load(case.model(), precision="reference")
    gradient = jax.grad(lambda params: model.apply(params, case.inputs)["y"].sum())(model.params)
    total = X + SKIP
    expected = (total / np.sqrt((total**2).mean(-1, keepdims=True) + 0.1)).sum((0, 1))
    assert_close(gradient["x2"], expected)


def test_a_users_parser_wins(monkeypatch):
    monkeypatch.setitem(TABLE, "QuickGelu", [])
    npu.parser("QuickGelu", domain="com.microsoft")(lambda x: x)
    case = BY_NAME["QuickGelu"]
    assert_close(npu.load(case.model(), precision="reference")(case.inputs)["y"], X)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (changed("Gelu", approximate="tanh"), "'approximate', which Gelu does not take"),
        (changed("QuickGelu", alpha=2), "'alpha' as int"),
        (changed("Gelu", {1: GAMMA}), "takes 1 inputs, not 2"),
        (changed("BiasGelu", {1: None}), "lacks the input 'bias'"),
        (changed("BiasGelu", {1: GAMMA.astype(np.float16)}), "mixes float32 and float16"),
        (changed("Gelu", outputs="y more"), "no output 'more'"),
        (changed("FusedConv-clip", activation="Swish"), "activation 'Swish'"),
        (changed("FusedConv-clip", activation_params=[1.0]), "takes 2 parameter"),
        (changed("Attention-padded", do_rotary=1), "do_rotary 1"),
        (changed("Attention-past", past_present_share_buffer=1), "past_present_share_buffer 1"),
        (changed("Attention-padded", num_heads=3), "3 heads do not divide 16"),
        (changed("Attention-padded", {3: ints([1] * 8)}), "mask of 8 lengths"),
        (changed("Attention-padded", {3: ints([[1, 1]] * 2)}), r"its mask has shape \[2, 2\]"),
        (changed("MultiHeadAttention-cross", {1: None, 2: None}), "packed"),
        (changed("GroupQueryAttention-step", qk_output=1), "qk_output 1"),
        (changed("GroupQueryAttention-step", kv_num_heads=3), "no 3 groups"),
        (changed("RotaryEmbedding", scale=2.0), "scale of 2"),
        (changed("RotaryEmbedding", num_heads=4), "its input in heads"),
        (changed("MatMulNBits", {4: ints([0] * 40)}), "g_idx"),
        (changed("MatMulNBits", bits=3), "bits 3"),
        (changed("MatMulNBits", N=4), "cannot reshape"),
        (changed("QLinearAdd", {4: None}), "lacks a scale"),
        (changed("QLinearAdd", {6: None}), "lacks a scale"),
        (changed("DynamicQuantizeLSTM-forward", input_forget=1), "input_forget 1"),
        (changed("ImageScaler", bias=[1.0]), r"must have \[\?, 1, \?, \?\]"),
        (changed("Crop", border=[3, 0, 3, 0]), "crops 6 pixels of 5"),
    ],
    ids=str,
)
def test_refused_by_name(case, message):
    with pytest.raises(npu.NpuEmuError, match=f"node 'subject'.*{message}"):
        npu.load(case.model(), precision="reference").lower(case.inputs)


@pytest.mark.slow
def test_lengths_that_the_cache_cannot_hold_are_refused():
    case = grouped("", 1, 4, [5])
    model = npu.load(case.model(), precision="reference")
    for wrong in ({"x5": ints([5])}, {"x5": ints([5]), "x6": ints(6)}):
        with pytest.raises(npu.NpuEmuError, match=r"subject.*out of range"):
            model(case.inputs | wrong)

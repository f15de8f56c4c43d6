import jax
import numpy as np
import pytest
from onnx import helper, numpy_helper

import npu_emu as npu
from npu_emu import NpuEmuError, NpuEmuWarning
from tests.support import attention as oracle
from tests.support.attention import assert_matches, in_layout, qkv, random_mask
from tests.support.oracle import make_model

FLASH, PROMPT, INCRE = "NPUFlashAttention", "NPUPromptFlashAttention", "NPUIncreFlashAttention"
Q, K, V = qkv(key_heads=4, dtype=np.float32)
FEEDS = {name: in_layout(x, "BSH") for name, x in zip("qkv", (Q, K, V))}
MASK = random_mask(11, 13)


def model_of(op_type, inputs, feeds=FEEDS, weights=None, domain="npu", opset=16, **attributes):
    """The input "none" is an empty Constant, and an attribute that is None is left out."""
    heads = {"head_num" if op_type == FLASH else "num_heads": 4, "input_layout": "BSH"}
    attributes = {name: x for name, x in (heads | attributes).items() if x is not None}
    empty = numpy_helper.from_array(np.float32([]))
    nodes = [
        helper.make_node("Constant", [], ["none"], value=empty),
        helper.make_node(op_type, inputs.split(), ["y"], "n", domain=domain, **attributes),
    ]
    return make_model(nodes, feeds, weights=weights, opset=opset)


def lowered(model, feeds=FEEDS):
    return npu.load(model, precision="reference").lower(feeds).nodes[-1].op


def test_flash_attention_drops_nothing_and_its_default_band_is_the_diagonal():
    inputs = "q k v none none mask none none none"
    model = model_of(FLASH, inputs, weights={"mask": MASK}, scale=0.5, keep_prob=0.8)
    with pytest.warns(NpuEmuWarning) as caught:
        output = npu.load(model, precision="origin")(FEEDS)["y"]
    dropout, band = (str(warning.message) for warning in caught)
    assert "ATC drops nothing" in dropout
    assert "node 'n': atten_mask allows pairs outside the band of pre_tockens 0 and next" in band
    expected = oracle.attention(Q, K, V, scale=0.5, forbidden=MASK, keep=1 / 0.8)[2]
    assert_matches(output, in_layout(expected, "BSH"), 1e-5)


@pytest.mark.slow
def test_a_models_gradient_is_the_devices():
    band = {"pre_tockens": 99, "next_tockens": 99}
    model = model_of(FLASH, "q k v none none mask", weights={"mask": MASK}, **band)
    loaded = npu.load(model, precision="reference")
    gradients = jax.grad(lambda feeds: loaded.apply(loaded.params, feeds)["y"].sum())(FEEDS)
    expected = oracle.gradients(Q, K, V, np.ones((2, 4, 11, 5)), forbidden=MASK)
    for name, gradient in zip("qkv", expected):
        assert_matches(gradients[name], in_layout(gradient, "BSH"), 1e-4)


def test_incre_flash_attention_takes_lists_and_checks_lengths_that_are_fed():
    parts = {f"{name}{at}": FEEDS[name][at : at + 1] for name in "kv" for at in (0, 1)}
    feeds = {"q": FEEDS["q"][:, :1], **parts, "lengths": np.int64([9, 9])}
    model = npu.load(model_of(INCRE, "q k0 k1 v0 v1 none none lengths", feeds))
    expected = oracle.attention(Q[:, :, :1], K[:, :, :9], V[:, :, :9])[2]
    assert_matches(model(feeds)["y"], in_layout(expected, "BSH"), 5e-3)
    with pytest.raises(NpuEmuError, match="out of range"):
        model(feeds | {"lengths": np.int64([9, 14])})


def test_prompt_flash_attention_has_the_defaults_of_atc():
    assert lowered(model_of(PROMPT, "q k v none none", scale_value=0.5)).scale_value == 0.5
    feeds = FEEDS | {"mask": MASK}
    with pytest.warns(NpuEmuWarning, match="pre_tokens is 0"):
        op = lowered(model_of(PROMPT, "q k v none mask", feeds), feeds)
    assert (op.pre_tokens, op.next_tokens, op.inner_precise) == (0, 0, 1)


@pytest.mark.filterwarnings("ignore::npu_emu.errors.NpuEmuWarning")
@pytest.mark.parametrize(
    ("model", "refusal", "finding"),
    [
        (model_of(FLASH, "q k v", input_layout="BNSD"), "one of BSH, SBH", "only the layouts"),
        (model_of(FLASH, "q k v", head_num=None), "lacks the attribute", "needs the attributes"),
        (model_of(PROMPT, "q k v none"), "3, 5, 7, 9 or 12", "3, 5, 7, 9 or 12"),
        (model_of(INCRE, "q k k v v none none"), "not 7 inputs", "n keys, n values"),
        (model_of(INCRE, "q k v none none none", block_size=16), "block table", "nor pages"),
    ],
)
def test_what_atc_does_not_take_is_refused_and_found(model, refusal, finding):
    with pytest.raises(NpuEmuError, match=refusal):
        lowered(model)
    assert [f.severity for f in npu.check_conversion(model).findings if finding in f.message] == [
        "warning"
    ]


@pytest.mark.parametrize(
    ("op_type", "domain", "opset", "is_known"),
    [
        (FLASH, "", 18, True),
        (PROMPT, "", 17, False),
        (PROMPT, "", 16, True),
        (PROMPT, "npu", 17, True),
    ],
)
def test_the_check_says_that_a_package_is_needed_and_which_opsets_it_takes(
    op_type, domain, opset, is_known
):
    report = npu.check_conversion(model_of(op_type, "q k v", domain=domain, opset=opset))
    messages = [f.message for f in report.findings if f.node == "n" and f.severity != "note"]
    assert "would come from an add-on package" in messages[-1]
    assert ["11 to 16 and 19" in message for message in messages[:-1]] == [True] * (not is_known)

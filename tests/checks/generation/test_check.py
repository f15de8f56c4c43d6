import json

import numpy as np
import onnx
import pytest

import npu_emu as npu
from npu_emu.cli import main
from tests.support.decoders import (
    PAST,
    WIDTH,
    WORDS,
    decoder,
    greedy,
    token_by_token,
    with_fixed_cache,
)
from tests.support.faults import step
from tests.support.oracle import make_model, normal

PROMPT, COUNT = [3, 17], 4


def generated(network, inputs=PROMPT, **options):
    return npu.compare_generation(npu.load(network, **options), inputs, COUNT)


@pytest.mark.slow
def test_a_healthy_model_writes_onnxruntimes_tokens():
    report = generated(decoder())
    assert report.tokens == report.reference_tokens == greedy(decoder(), PROMPT, COUNT)
    assert len(set(report.tokens)) > 1
    assert (report.ok, report.first_difference, report.first_bad) == (True, None, None)


def test_a_near_tie_parts_the_texts_but_passes():
    """The last word is a twin of the second one that is written, and leads it by a hair."""
    twin, head, bias = greedy(decoder(), PROMPT, COUNT)[1], normal(WIDTH, WORDS), np.zeros(WORDS)
    head[:, -1], bias[-1] = head[:, twin], 2e-5
    network = decoder(head=head, bias=bias)
    report = generated(network, fusion=False)  # The product and its bias then round apart.
    assert report.reference_tokens == greedy(network, PROMPT, COUNT)
    assert report.tokens == greedy(decoder(head=head, bias=-bias), PROMPT, COUNT)
    assert (report.ok, report.first_difference) == (True, report.tokens.index(twin))
    assert report.margin == pytest.approx(2e-5, rel=0.1)
    assert "near tie" in str(report)


@pytest.mark.parametrize(
    ("fault", "soc", "node"),
    [
        ({"gain": 5e4}, "Ascend310P3", "key"),
        ({"gain": 5e4}, "Ascend910B1", "key"),
        ({"bias": 3e4}, "Ascend910B1", "shift"),
    ],
)
def test_a_broken_model_has_its_layer_blamed(fault, soc, node):
    report = generated(decoder(**fault), soc=soc)
    assert (report.ok, report.first_bad) == (False, node)
    assert f"by node {node!r}" in str(report)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"input_ids": [PROMPT], PAST: np.zeros((1, 2, 3), "f")}, "past_key_values.0.key"),
        ([PROMPT, PROMPT], "one prompt"),
        (np.zeros(0, int), "one prompt"),
        ("a text", "input_ids"),
        ([WORDS], "token 0.*out of range"),
        ({"ids": PROMPT}, "unknown input"),
    ],
)
def test_a_bad_input_is_named(inputs, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        generated(decoder(), inputs)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(decoder(), "m.onnx")
    np.save("prompt.npy", PROMPT)
    assert main(["compare", "m.onnx", "--input=prompt.npy", "--generate=2", "--json=r.json"]) == 0
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["version"], report["tokens"]) == (1, greedy(decoder(), PROMPT, 2))


def test_a_text_ends_at_its_end_token():
    text = greedy(decoder(), PROMPT, COUNT)
    report = npu.compare_generation(npu.load(decoder()), PROMPT, 20, end_token=[text[1], WORDS])
    assert report.tokens == report.reference_tokens == text[: text.index(text[1]) + 1]


@pytest.mark.parametrize("form", ["all", "new", "in place"])
def test_a_cache_of_fixed_size_writes_the_same_text(form):
    model = npu.load(with_fixed_cache(form))
    report = npu.compare_generation(model, PROMPT, 6)
    assert report.ok
    assert report.reference_tokens == token_by_token(decoder(), PROMPT, 6)
    with pytest.raises(npu.NpuEmuError, match="8 slots"):
        npu.compare_generation(model, PROMPT, 9)


@pytest.mark.parametrize(("offset", "first_bad"), [(0, None), (3e4, "lift")])
def test_the_decoder_reads_an_emulated_encoder(offset, first_bad):
    x = normal(1, 1, WORDS)
    nodes = [step("Add", "sound offset", "lift"), step("Sub", "@lift offset", "drop")]
    encoder = make_model(nodes, {"sound": x}, weights={"offset": np.float32(offset)})
    nodes = [
        step("Gather", "table input_ids", "word"),
        onnx.helper.make_node("Add", ["word_out", "encoder_hidden_states"], ["logits"]),
    ]
    table = normal(WORDS, WORDS)
    model = make_model(
        nodes, {"input_ids": np.array([[3]]), "encoder_hidden_states": x}, weights={"table": table}
    )
    inputs = {"sound": x, "decoder_input_ids": [3]}
    report = npu.compare_generation(npu.load(model), inputs, 1, encoder=npu.load(encoder))
    assert (report.ok, report.first_bad) == (not first_bad, first_bad)
    assert report.reference_tokens == [(table[3] + x).argmax()]

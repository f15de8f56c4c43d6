import json

import numpy as np
import onnx
import pytest

import npu_emu as npu
from npu_emu.cli import main
from tests.support.decoders import PAST, WIDTH, WORDS, decoder, greedy
from tests.support.oracle import normal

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

import numpy as np
import pytest

from npu_emu import NpuEmuError
from npu_emu.checks.generation.decoder import Decoder
from npu_emu.frontend.onnx_io.tensors import Declared

INT64, FLOAT32 = np.dtype("i8"), np.dtype("f")
TOKENS = [Declared(n, INT64, (1, "n")) for n in ("input_ids", "attention_mask", "position_ids")]
CACHE = [Declared(f"past_{at}", FLOAT32, (2, "batch", 4, "past", 8)) for at in (0, 1)]
OUTPUTS = ["logits", "present_0", "present_1"]


def cache(length):
    return np.zeros((2, 1, 4, length, 8), "f")


def test_padding_on_the_left_takes_no_position():
    decoder = Decoder([*TOKENS, *CACHE], OUTPUTS)
    feeds = decoder.first({"input_ids": [[0, 5, 6]], "attention_mask": [[0, 1, 1]]})
    assert (feeds["position_ids"].tolist(), feeds["past_1"].shape) == ([[0, 0, 1]], cache(0).shape)
    feeds = decoder.following(feeds, dict.fromkeys(OUTPUTS, cache(3)), 9)
    assert [feeds[entry.name].tolist() for entry in TOKENS] == [[[9]], [[0, 1, 1, 1]], [[2]]]


def test_without_a_cache_each_step_reads_the_whole_text():
    decoder = Decoder(TOKENS, ["logits"])
    feeds = decoder.following(decoder.first([5, 6]), {}, 9)
    assert [x.tolist() for x in feeds.values()] == [[[5, 6, 9]], [[1, 1, 1]], [[0, 1, 2]]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"past_0": cache(2)}, "'past_1' is missing"),
        ({"past_0": cache(2), "past_1": cache(3)}, "'past_1' holds 3 tokens"),
        ({"attention_mask": [[1, 1, 1]]}, "must cover the 0 cached"),
    ],
)
def test_a_malformed_cache_is_named(given, message):
    with pytest.raises(NpuEmuError, match=message):
        Decoder([*TOKENS, *CACHE], OUTPUTS).first({"input_ids": [[5, 6]], **given})


def test_a_cache_needs_its_outputs():
    with pytest.raises(NpuEmuError, match="no output 'present_1'"):
        Decoder([*TOKENS, *CACHE], OUTPUTS[:2])

"""The choice between a tight range and a safe one, by the model's outputs."""

import numpy as np
import pytest
from onnx import helper

import npu_emu as npu
from npu_emu.checks.data.records import Record
from npu_emu.editing.quantising.blocks import BOLD, CAUTIOUS, best_caution, blocks_of
from npu_emu.editing.quantising.deploy import Setting
from tests.support.oracle import make_model, normal

STEPS = {BOLD: 1 / 127, CAUTIOUS: 16 / 127}


def fit(name, caution):
    return Setting(Record(STEPS[caution], 0, (1.0,)))


def deployed(settings):
    step = settings["layer"].record.scale_d
    return lambda feeds: {"y": np.rint(feeds["x"] / step).clip(-128, 127) * step}


@pytest.mark.parametrize(("peak", "expected"), [(1, BOLD), (12, CAUTIOUS)])
def test_a_tight_range_is_taken_only_if_the_probes_bear_it(peak, expected):
    x = np.append(np.linspace(-1, 1, 500), peak)
    assert best_caution(["layer"], fit, deployed, [({"x": x}, {"y": x})]) == expected


def test_without_probes_it_is_cautious():
    assert best_caution(["layer"], fit, deployed, []) == CAUTIOUS


@pytest.mark.parametrize("count", [0, 1, 8, 9, 73])
def test_blocks_hold_each_layer_once_and_in_order(count):
    names = list(map(str, range(count)))
    blocks = blocks_of(names)
    assert len(blocks) <= 8
    assert [name for block in blocks for name in block] == names


def test_features_that_each_fire_in_one_sample_are_not_clipped(tmp_path):
    """Ranges by channel would fit the samples well, and lose every feature of a new one."""
    samples = [{"x": abs(normal(512, 64, seed=at)) / 4} for at in range(18)]
    for at, sample in enumerate(samples):
        sample["x"][0, at] = 8
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["rows"], "layer"),
        helper.make_node("Gather", ["rows", "first"], ["y"]),
    ]
    w = normal(64, 32)
    network = make_model(nodes, samples[0], weights={"w": w, "first": np.int64(0)})
    report = npu.quantise(network, samples[:16], tmp_path / "a.onnx", metric="cosine", accept=1)
    model = npu.load(report.output)
    for sample in samples[16:]:
        wanted = sample["x"][0] @ w
        assert np.linalg.norm(model(sample)["y"] - wanted) < 0.03 * np.linalg.norm(wanted)

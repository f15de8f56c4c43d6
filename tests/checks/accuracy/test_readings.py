"""A verdict that depends on an open fact about the device is inconclusive."""

import numpy as np
import pytest

import npu_emu as npu
from tests.support.faults import step
from tests.support.oracle import make_model, normal


def norm(x):
    """ReduceL2 is one kernel, or else two, between which the sum of squares is fp16."""
    return make_model([step("ReduceL2", "x", "norm", axes=[1])], {"x": x})


def test_where_both_readings_agree_there_is_no_doubt():
    report = npu.compare(npu.load(norm(normal(4, 16))), [normal(4, 16, seed=at) for at in range(3)])
    assert (report.ok, report.open_readings) == (True, [])


@pytest.mark.parametrize("options", [{}, {"metric": "cosine", "accept": 0.99}])
def test_one_sample_among_many_that_fails_under_the_other_reading_bars_a_pass(options):
    samples = [normal(4, 16, seed=at) * (200 if at == 17 else 1) for at in range(30)]
    report = npu.compare(npu.load(norm(samples[0])), samples, **options)
    assert (report.verdict, report.worst_sample) == ("inconclusive", "sample 17")
    [reading] = report.open_readings
    assert (reading.name, reading.node, reading.passes_under_it) == (
        "lp_norm_is_split",
        "norm",
        False,
    )
    assert "Run ReduceL2 on (300, 400)" in str(report)


def test_a_list_of_nodes_to_keep_passes_under_both():
    x = 200 * normal(4, 16)
    kept = npu.suggest_keep_dtype(npu.load(norm(x)), x)
    assert (kept, kept.passes) == (["norm"], True)
    assert npu.compare(npu.load(norm(x), keep_dtype=kept), x).ok


def test_a_failure_that_the_other_reading_mends_is_inconclusive_too():
    x = 400 * normal(4, 64)
    nodes = [step("LayerNormalization", "x gamma", "norm")]
    report = npu.compare(
        npu.load(make_model(nodes, {"x": x}, weights={"gamma": np.ones(64, "f")})), x
    )
    assert (report.verdict, report.first_bad) == ("inconclusive", "norm")
    assert [(each.name, each.passes_under_it) for each in report.open_readings] == [
        ("layer_norm_v3", True)
    ]

"""Outputs of the usual tasks: what their use bears passes, and what changes an answer does not."""

import numpy as np
import pytest
from onnx import helper

import npu_emu as npu
from tests.support.faults import step
from tests.support.oracle import make_model, normal


def difference(shape, *tail):
    """a - b, so that a large b costs a its digits."""
    nodes = [step("Sub", "a b", "difference"), *tail]
    return npu.load(make_model(nodes, dict.fromkeys("ab", np.zeros(shape, "f"))), "Ascend310P3")


def coarse(y, where=..., level=1500):
    """Inputs that give `y`, in whole numbers at `where`."""
    b = np.zeros_like(y)
    b[where] = level
    return {"a": y + b, "b": b}


def exact(y):
    return coarse(y, level=0)


SIGMOID = step("Sigmoid", "@difference", "sigmoid")


@pytest.mark.parametrize("offset", [0, 20, -60])
@pytest.mark.parametrize("classes", [2, 32, 3000])
@pytest.mark.parametrize(("lead", "ok"), [(0.45, False), (0.002, True)])
def test_a_winner_may_lose_only_a_tie(offset, classes, lead, ok):
    logits = (2 * normal(1, 40, classes)).clip(-6, 6)
    logits[0, 7, :2] = 13, 13 + lead
    inputs = coarse(logits + offset, np.s_[0, 7, 1])
    model = difference(logits.shape)
    assert model(inputs)["difference_out"][0, 7].argmax() == 0
    assert npu.compare(model, inputs).ok == ok


def test_the_classes_of_a_picture_are_its_channels():
    logits = normal(1, 3, 8, 8)
    logits[0, :2, 4, 4] = 5, 5.3
    report = npu.compare(difference(logits.shape), coarse(logits, np.s_[0, 1, 4, 4]))
    assert "the best of [0, :, 4, 4]" in report.outputs[0].remark


def test_a_mask_may_lose_its_faint_rim_and_not_its_edge():
    logits = np.full((1, 1, 64, 64), -6, "f")
    logits[..., 20:40, 8:56], logits[..., 40, 8:56] = 6, -6.4
    model = difference(logits.shape, SIGMOID)
    assert npu.compare(model, coarse(logits, np.s_[..., 40, :])).ok
    logits[..., 40, 8:20] = 0.45
    report = npu.compare(model, coarse(logits, np.s_[..., 40, :]))
    assert "other side of 0.5" in report.outputs[0].remark


def test_an_empty_map_has_the_scale_of_the_full_ones():
    empty = normal(1, 1, 16, 16) - 19
    full = np.where(np.arange(16) < 8, np.float32(6), empty)
    model = difference(empty.shape, SIGMOID)
    assert not npu.compare(model, exact(empty)).ok
    assert npu.compare(model, list(map(exact, [empty, empty, full, empty]))).ok


def test_a_score_near_zero_has_the_scale_of_the_others_but_keeps_its_sign():
    def scored(last, level):
        samples = [exact(np.float32([[y]])) for y in np.linspace(-9, 9, 6)]
        return npu.compare(
            difference((1, 1)), [coarse(np.float32([[last]]), level=level), *samples]
        )

    assert scored(0.01, 20.3).ok
    assert scored(0.45, 1500).verdict == "fail"


def test_a_large_sample_does_not_hide_a_small_one_that_is_flushed():
    nodes = [
        step("Mul", "x x", "square"),
        step("Sqrt", "@square", "root"),
        step("Mul", "@root gain", "gain"),
    ]
    x = 1 + np.abs(normal(4, 16))
    model = npu.load(make_model(nodes, {"x": x}, weights={"gain": np.float32(1000)}), fusion=False)
    report = npu.compare(model, [x, 2 * x, 1e-5 * x])
    assert (report.first_bad, report.worst_sample) == ("square", "sample 2")
    assert "rounding the data does not explain" in report.outputs[2].remark


@pytest.mark.parametrize(("rows", "ok"), [(1, True), (30, False)])
def test_rounding_may_upset_only_a_few_places(rows, ok):
    y = normal(1, 1500, 64)
    report = npu.compare(difference(y.shape), coarse(y, np.s_[:, :rows]))
    assert report.ok == ok
    assert ("rounding the data moves it as far" in str(report)) == ok


def test_one_place_that_a_kernel_breaks_fails():
    """Mish leaks x / 512."""
    x = normal(1, 1500, 64)
    x[0, 700, 3] = -1000
    model = make_model([step("Mish", "x", "mish")], {"x": x}, opset=18)
    assert npu.compare(npu.load(model), x).first_bad == "mish"


@pytest.mark.parametrize(("kept", "ok"), [([], True), (["for_labels"], False)])
def test_rankings_that_agree_must_break_their_ties_alike(kept, ok):
    nodes = [
        helper.make_node("TopK", ["x", "k"], ["v", "i"], "for_boxes"),
        helper.make_node("TopK", ["x", "k"], ["w", "j"], "for_labels"),
        step("Gather", "boxes i", "boxes"),
        step("Gather", "labels j", "labels"),
    ]
    x = np.r_[0.90001, 0.90002, np.linspace(0.8, 0.1, 14)].astype("f")
    weights = {"k": np.array([8]), "boxes": normal(16, 4), "labels": np.arange(16)}
    model = make_model(nodes, {"x": x}, ["boxes_out", "labels_out"], weights)
    assert npu.compare(npu.load(model, keep_dtype=kept), x).ok == ok


def test_a_threshold_that_falls_the_other_way_at_a_tie_may_move_its_elements():
    nodes = [step("Greater", "x half", "above"), step("Where", "@above x zero", "kept")]
    x = np.abs(normal(400, 20))
    x[3, :2] = 0.50001
    model = make_model(nodes, {"x": x}, weights={"half": np.float32(0.5), "zero": np.float32(0)})
    report = npu.compare(npu.load(model), x)
    assert (report.ok, "swaps only near ties" in str(report)) == (True, True)


def test_masked_logits_are_left_out_of_a_nodes_error():
    nodes = [
        step("Where", "mask zero fill", "where"),
        step("Add", "x @where", "add"),
        step("Softmax", "@add", "softmax"),
    ]
    inputs = {"x": normal(8, 16), "mask": np.tile(np.arange(16) < 10, (8, 1))}
    weights = {"zero": np.float32(0), "fill": np.float32(-np.inf)}
    report = npu.compare(
        npu.load(make_model(nodes, inputs, weights=weights), "Ascend310P3"), inputs
    )
    assert max(max(row.metrics.distance, row.effect.own_error) for row in report.nodes) < 0.01

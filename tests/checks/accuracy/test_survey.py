"""`compare` on many samples."""

import weakref

import numpy as np
import pytest
from onnx import helper

import npu_emu as npu
from npu_emu.checks.accuracy.nodes.layers import LayerComparison
from tests.support import faults
from tests.support.oracle import make_model, normal

NETWORK, BAD, CULPRIT = faults.exp_before_division()


def mild(seed):
    return normal(4, 10, seed=seed)


def test_one_overflowing_sample_among_hundreds_fails_the_run_and_is_named():
    samples = (BAD["x"] if at == 137 else mild(at) for at in range(200))
    report = npu.compare(npu.load(NETWORK), samples)
    assert (report.verdict, report.first_bad) == ("fail", CULPRIT)
    assert (report.samples, report.worst_sample) == (200, "sample 137")
    assert [judgement.sample for judgement in report.outputs if not judgement.ok] == [137]
    assert "1 of 200 samples fail" in str(report)
    assert len(str(report).splitlines()) < 40


def test_samples_are_let_go_as_the_stream_moves_on():
    alive, most = weakref.WeakValueDictionary(), 0

    def stream():
        nonlocal most
        for at in range(30):
            alive[at] = sample = mild(at)
            most = max(most, len(alive))
            yield sample

    assert npu.compare(npu.load(NETWORK), stream()).ok
    assert most <= 6


def test_an_unusable_sample_is_named_and_bars_a_pass_but_not_a_failure(tmp_path):
    np.save(tmp_path / "1.npy", mild(1))
    np.save(tmp_path / "2.npy", mild(2)[:, :3])
    (tmp_path / "3.npy").write_bytes(b"\x93NUMPY")
    report = npu.compare(npu.load(NETWORK), tmp_path)
    assert (report.verdict, report.samples) == ("inconclusive", 1)
    assert [each.name for each in report.unusable] == ["2.npy", "3.npy"]
    assert "2 of 3 samples cannot be used: 2.npy" in str(report)
    np.save(tmp_path / "4.npy", BAD["x"])
    report = npu.compare(npu.load(NETWORK), tmp_path)
    assert (report.first_bad, report.worst_sample) == (CULPRIT, "4.npy")


def test_a_loader_that_raises_does_not_lose_the_work_done():
    def loader():
        yield mild(0)
        raise KeyError("label")

    report = npu.compare(npu.load(NETWORK), loader())
    assert (report.verdict, report.samples) == ("inconclusive", 1)
    assert "KeyError('label')" in report.unusable[0].cause


@pytest.mark.parametrize(
    ("inputs", "message"),
    [(iter(()), "holds no sample"), ([], "holds no sample"), (mild(0)[:2], "it has shape")],
)
def test_with_no_usable_sample_it_raises(inputs, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.compare(npu.load(NETWORK), inputs)


def passing_through(x):
    return npu.load(make_model([helper.make_node("Abs", ["x"], ["y"])], {"x": x}))


def test_metrics_are_shown_for_both_runs():
    """In fp16 the first row's eight classes all tie, and the reference's best is the last."""
    logits = np.float32([30000 + np.arange(8), np.arange(8)])
    labels = [np.array([7, 7]), np.array([7, 0])]

    def accuracy(outputs, index):
        return np.mean(outputs["y"].argmax(1) == labels[index])

    def extremes(outputs):
        return {"largest": outputs["y"].max()}

    metric = ["top1", "top-5", accuracy, extremes]
    report = npu.compare(passing_through(logits), [logits, logits], metric=metric)
    assert [tuple(vars(score).values()) for score in report.scores] == [
        ("top1 of y", 0.5, 1, 2),
        ("top5 of y", 0.5, 1, 2),
        ("accuracy", 0.25, 0.75, 2),
        ("largest", 30000, 30007, 2),
    ]


def test_matched_boxes():
    """fp16 has steps of 32 near 40,000, so the small box there loses its area."""
    boxes = np.float32([[0, 0, 10, 10], [5, 5, 90, 70], [40001, 0, 40009, 9], [0, 0, 0, 0]])
    [score] = npu.compare(passing_through(boxes), boxes, metric="boxes").scores
    assert score.emulated == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("map", "unknown metric"),
        (5, "metric takes"),
        ("boxes", "needs a float output"),
        (str, "metric"),
        (lambda outputs: None, "must give a number"),
        (lambda outputs: outputs["absent"], "raised KeyError"),
    ],
)
def test_a_metric_that_cannot_be_used_is_refused(metric, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.compare(npu.load(NETWORK), mild(0), metric=metric)


def test_a_loader_may_reuse_its_buffer():
    def loader():
        buffer = np.empty_like(BAD["x"])
        for sample in BAD["x"], mild(0):
            buffer[...] = sample
            yield buffer

    assert npu.compare(npu.load(NETWORK), loader()).first_bad == CULPRIT


def test_slips_are_named():
    model, scaled = npu.load(NETWORK), npu.Preprocess(scale=2)
    with pytest.raises(npu.NpuEmuError, match="no sample is an image"):
        npu.compare(model, mild(0), preprocess=scaled)
    with pytest.raises(npu.NpuEmuError, match="sample 1 cannot be used"):
        npu.suggest_keep_dtype(model, [mild(0), {"other": 1}])
    with pytest.raises(npu.NpuEmuError, match="no file or folder"):
        npu.compare(model, "absent/")
    assert len(npu.compare(model, mild(0), metric=[lambda y: 1, lambda y: 2]).scores) == 2
    x = mild(0)
    assert npu.compare(passing_through(x), [x, 2 * x], expected=[abs(x), abs(2 * x)]).ok


def test_a_search_on_inputs_that_say_nothing_does_not_claim_a_pass():
    zeros = np.zeros(4, "f")
    assert not npu.suggest_keep_dtype(passing_through(zeros), zeros).passes


def test_top1_of_a_segmentation_ranks_its_channels():
    y = np.abs(normal(1, 3, 4, 4)) + np.float32([0, 10, 20]).reshape(3, 1, 1) + 3000
    assert npu.compare(passing_through(y), y, metric="top1").scores[0].emulated == 1


def test_further_samples_run_whole_unless_something_new_overflows(monkeypatch):
    followed, add = [], LayerComparison.add

    def counted(self, sample, **options):
        followed.append(sample.index)
        return add(self, sample, **options)

    monkeypatch.setattr(LayerComparison, "add", counted)
    nodes = [faults.step("Exp", "x", "exp"), faults.step("Tanh", "@exp", "tanh")]
    samples = [mild(at) + 20 * (at in (5, 8)) for at in range(12)]
    assert npu.compare(npu.load(make_model(nodes, {"x": mild(0)})), samples).ok
    assert followed == [0, 5]


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B1"])
def test_an_overflow_that_moves_a_late_sample_only_a_little_is_found(soc):
    nodes = [
        faults.step("Exp", "x", "exp"),
        faults.step("Min", "@exp cap", "capped"),
        faults.step("Mul", "@capped gain", "branch"),
        faults.step("Add", "@branch level", "sum"),
    ]
    weights = {"cap": np.float32(2e5), "gain": np.float32(2e-7), "level": normal(4, 10, seed=9)}
    model = npu.load(make_model(nodes, {"x": mild(0)}, weights=weights), soc)
    report = npu.compare(model, [mild(at) + 20 * (at == 7) for at in range(9)])
    assert report.outputs[7].metrics.distance < 0.04
    assert (report.verdict, report.worst_sample) == ("fail", "sample 7")

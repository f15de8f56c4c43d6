"""A metric that decides the verdict."""

import numpy as np
import onnx
import pytest

import npu_emu as npu
from npu_emu.checks.accuracy.agreements import AGREEMENTS
from npu_emu.cli import main
from tests.support.faults import step
from tests.support.oracle import make_model, normal

LOGITS = [normal(1, 12, 6, seed=seed) for seed in range(4)]


def shifted(offset, x=LOGITS[0], *tail):
    nodes = [step("Add", "x offset", "shift"), step("Sub", "@shift offset", "back"), *tail]
    return make_model(nodes, {"x": x}, weights={"offset": np.float32(offset)})


def frames(*labels):
    return np.eye(4)[[labels]]


@pytest.mark.parametrize(
    ("name", "x", "y", "expected"),
    [
        ("ctc", frames(1, 1, 0, 2, 2), frames(0, 1, 2, 0, 0), 1),
        ("ctc", frames(1, 0, 1, 2), frames(1, 1, 1, 2), 0),
        ("ctc", frames(1, 0, 1).swapaxes(0, 1), frames(1, 1, 0).swapaxes(0, 1), 0),
        ("mask", [[0.6, 0.6, 0.4, 0]], [[0.9, 0.4, 0.7, 0]], 1 / 3),
        ("mask", [[0.2, 3, -1]], [[3, 0.1, -2]], 1),
        ("mask", [[0, 0.1]], [[0, 0.2]], 1),
        ("cosine", [[1, 0], [3, 4]], [[1, 1], [3, 4]], (0.5**0.5 + 1) / 2),
        ("rank", [1, 2, 4, 3, 5], [10, 20, 30, 40, 50], 1 - 6 * 2 / (5 * 24)),
        ("rank", [1, 1, 1], [1, 2, 3], 0),
    ],
)
def test_the_built_in_metrics(name, x, y, expected):
    assert AGREEMENTS[name].measure(np.array(x, float), np.array(y, float)) == pytest.approx(
        expected
    )


def test_a_metric_passes_what_the_task_bears_and_fails_what_it_does_not():
    clear = [x + 9 * np.eye(6, dtype="f")[x.argmax(-1)] for x in LOGITS]
    model = npu.load(shifted(3000))
    assert not npu.compare(model, clear).ok
    report = npu.compare(model, clear, metric="ctc", accept=1)
    assert str(report).startswith("PASS: ctc of back_out is 1 ")
    report = npu.compare(model, LOGITS, metric="top1", accept=0.99)
    assert (report.verdict, report.first_bad) == ("fail", "shift")
    assert "below 0.99, by node 'shift'" in str(report)


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B1"])
def test_a_new_inf_or_saturation_fails_whatever_the_metric_says(soc):
    model = npu.load(make_model([step("Exp", "x", "exp")], {"x": LOGITS[0]}), soc)
    samples = [*LOGITS, np.where(LOGITS[0] == LOGITS[0].max(), 12, LOGITS[0])]
    report = npu.compare(model, samples, metric="top1", accept=0.5)
    assert (report.scores[0].emulated, report.first_bad) == (1, "exp")


def test_lone_scores_are_ranked_across_the_samples():
    scores = [np.float32([[y]]) for y in (0.1, 0.2, 5, 9)]
    assert npu.compare(npu.load(shifted(0, scores[0])), scores, metric="rank", accept=1).ok
    report = npu.compare(npu.load(shifted(3000, scores[0])), scores, metric="rank", accept=0.99)
    assert report.first_bad == "shift"
    assert report.scores[0].emulated == pytest.approx(np.corrcoef([0.5, 0.5, 2, 3], range(4))[0, 1])


def test_the_search_and_adapt_steer_by_it(tmp_path):
    model = npu.load(shifted(3000))
    assert npu.suggest_keep_dtype(model, LOGITS, metric="top5", accept=0.5) == []
    kept = npu.suggest_keep_dtype(model, LOGITS, metric="top1", accept=0.99)
    assert (kept, kept.passes) == (["shift", "back"], True)
    for accept, needed in (0.1, []), (0.99, kept):
        report = npu.adapt(
            shifted(3000), LOGITS, tmp_path / f"{accept}.onnx", metric="top1", accept=accept
        )
        assert (report.ok, report.keep_dtype) == (True, needed)


def test_where_the_reference_falls_short_too_no_node_is_blamed():
    options = {"metric": lambda outputs: 0.5, "accept": 0.9}
    report = npu.compare(npu.load(shifted(0)), LOGITS, **options)
    assert (report.verdict, report.first_bad) == ("fail", None)
    assert "the reference's 0.5 is below 0.9 too" in str(report)
    with pytest.raises(npu.NpuEmuError, match="reference does not reach"):
        npu.suggest_keep_dtype(npu.load(shifted(0)), LOGITS, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accept": 0.9}, "name one with --metric"),
        ({"metric": "top1", "accept": 99}, "99% is 0.99"),
        ({"metric": "top1", "accept": float("nan")}, "accept takes a number"),
        ({"metric": "absent.py:score"}, "absent.py is not a file"),
        ({"metric": "mine.py"}, "mine.py:score"),
    ],
)
def test_slips_are_named(options, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.compare(npu.load(shifted(0)), LOGITS, **options)


def test_the_command_takes_a_function_from_a_file_and_never_passes_random_inputs(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    onnx.save(shifted(0), "m.onnx")
    np.save("x.npy", LOGITS[0])
    (tmp_path / "mine.py").write_text("def size(outputs):\n    return outputs['back_out'].size\n")
    command = ["compare", "m.onnx", "--metric=mine.py:size"]
    assert main([*command, "--input=x.npy", "--accept=72"]) == 0
    assert main([*command, "--input=x.npy", "--accept=73"]) == 1
    assert main([*command, "--accept=72"]) == 1
    assert main([*command, "--input=x.npy", "--json=mine.py"]) == 2

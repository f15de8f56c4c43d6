import csv
import json
import re

import jax
import numpy as np
import pytest
from onnx import TensorProto, helper

import npu_emu as npu
from npu_emu.checks.metrics import measure
from tests.support import faults
from tests.support.data import minilm
from tests.support.faults import FAULTS, step
from tests.support.networks import token_inputs
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime

both_chips = pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B1"])


def row(report, node):
    return next(entry for entry in report.to_dict()["nodes"] if entry["node"] == node)


@both_chips
@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_is_blamed_and_a_minimal_set_mends_it(fault, soc):
    network, inputs, culprit = fault()
    model = npu.load(network, soc, fusion=False)
    report = npu.compare(model, inputs)
    assert (report.ok, report.first_bad) == (False, culprit)
    assert repr(culprit) in str(report).splitlines()[0]

    kept = npu.suggest_keep_dtype(model, inputs)
    assert culprit in kept
    mended = npu.load(network, soc, keep_dtype=kept, fusion=False)
    assert npu.compare(mended, inputs).ok
    assert_close(*mended(inputs).values(), *run_onnxruntime(network, inputs).values(), 0.05)
    for name in kept:
        assert not npu.compare(
            npu.load(network, soc, keep_dtype={*kept} - {name}, fusion=False), inputs
        ).ok


@both_chips
def test_losses_are_counted_before_saturation_and_only_where_they_arise(soc):
    x = {"x": np.float32([12, 13, -20, 1, 0])}
    nodes = [step("Exp", "x", "exp"), step("Neg", "@exp", "neg"), step("Sqrt", "x", "root")]
    report = npu.compare(npu.load(make_model(nodes, x, ["neg_out", "root_out"]), soc), x)
    counts = {
        n: [row(report, n)[k] for k in ("overflowed", "became_nan", "flushed")]
        for n in ("exp", "neg", "root")
    }
    assert counts == {"exp": [2, 0, 1], "neg": [0, 0, 0], "root": [0, 1, 0]}
    assert row(report, "exp")["headroom"] == pytest.approx(65504 / np.exp(13), rel=1e-5)
    assert row(report, "neg")["own_error"] == 0
    assert float(row(report, "neg")["RelativeEuclideanDistance"]) > 0.5


def masked_attention(tail=()):
    x = {"logits": normal(4, 8), "hidden": np.float32(np.arange(8) >= 6)}
    nodes = [
        step("Mul", "hidden lowest", "mask"),
        step("Add", "@mask @mask", "twice"),
        step("Add", "logits @twice", "masked"),
        step("Softmax", "@masked", "softmax"),
        *tail,
    ]
    return make_model(nodes, x, weights={"lowest": np.float32(-1e30), "gain": np.float32(50)}), x


@both_chips
def test_a_harmless_overflow_is_shown_but_not_blamed(soc):
    network, inputs = masked_attention()
    report = npu.compare(npu.load(network, soc), inputs)
    assert (report.ok, report.first_bad, row(report, "twice")["overflowed"]) == (True, None, 2)
    assert [(w["node"], w["clipped"]) for w in report.to_dict()["weights"]] == [("mask", 1)]

    tail = [
        step("Mul", "@softmax gain", "gain"),
        step("Exp", "@gain", "exp"),
        step("Log", "@exp", "log"),
    ]
    network, inputs = masked_attention(tail)
    assert npu.compare(npu.load(network, soc), inputs).first_bad == "exp"


def test_the_worst_sample_decides():
    network, bad, culprit = faults.exp_before_division()
    model, good = npu.load(network), {"x": bad["x"] - 13}
    assert npu.compare(model, [good, good]).ok
    report = npu.compare(model, [good, bad, good])
    assert report.first_bad == culprit
    assert [output["ok"] for output in report.to_dict()["outputs"]] == [True, False, True]


@both_chips
def test_a_fault_inside_a_loop_is_blamed_on_its_own_node(soc):
    def declare(name, dtype=TensorProto.FLOAT, shape=None):
        return helper.make_tensor_value_info(name, dtype, shape)

    body = helper.make_graph(
        [step("Add", "s s", "double"), step("Exp", "@double", "exp"), step("Log", "@exp", "log")],
        "body",
        [declare("i", TensorProto.INT64, []), declare("go", TensorProto.BOOL, []), declare("s")],
        [declare("go", TensorProto.BOOL, []), declare("log_out")],
    )
    x = {"x": np.float32([1, 2])}
    loop = helper.make_node("Loop", ["n", "", "x"], ["y"], "loop", body=body)
    model = npu.load(make_model([loop], x, weights={"n": np.array(4)}), soc)
    assert npu.compare(model, x).first_bad == "exp"
    assert npu.suggest_keep_dtype(model, x) == ["exp", "log"]


def detector(threshold=0.3):
    """Twenty far-apart boxes whose scores differ by less than fp16 resolves."""
    corners = np.arange(30, dtype=np.float32)[:, None] * 40 + np.float32([0, 0, 10, 10])
    scores = np.r_[0.9 + 1e-5 * np.arange(20), np.full(10, 0.1)].astype(np.float32)
    x = {"boxes": corners[None], "scores": scores[None, None]}
    nodes = [
        helper.make_node("TopK", ["scores", "twenty"], ["best", "order"], "top"),
        step("NonMaxSuppression", "boxes scores hundred half threshold", "nms"),
        step("Gather", "@nms two", "picked", axis=1),
        step("Gather", "boxes @picked", "kept", axis=1),
    ]
    weights = {"twenty": np.array([20]), "hundred": np.array([100]), "two": np.array(2)}
    weights |= {"half": np.float32([0.5]), "threshold": np.float32([threshold])}
    return npu.load(make_model(nodes, x, ["kept_out", "order"], weights)), x


def test_boxes_that_only_change_order_pass():
    report = npu.compare(*detector())
    assert report.ok
    content = report.to_dict()
    assert {output["remark"] for output in content["outputs"]} == {"the same rows in another order"}
    counts = {s["node"]: (s["emulated"], s["reference"], s["shared"]) for s in content["survivors"]}
    assert counts == {"top": (20, 20, 20), "nms": (20, 20, None)}


def test_boxes_that_go_missing_fail():
    model, inputs = detector(threshold=0.900005)
    report = npu.compare(model, inputs)
    passing = tuple((inputs["scores"].astype(t) > t(0.900005)).sum() for t in (np.half, np.single))
    assert report.first_bad == "nms"
    assert [(s["emulated"], s["reference"]) for s in report.to_dict()["survivors"]][-1] == passing


def test_a_reference_that_gives_nothing_is_inconclusive():
    x = {"x": -np.abs(normal(5))}
    silent = npu.load(make_model([step("Relu", "x", "relu")], x)), x
    for model, inputs in (silent, detector(threshold=0.99)):
        report = npu.compare(model, inputs)
        assert (report.verdict, report.ok, report.first_bad) == ("inconclusive", False, None)
        assert "real inputs" in str(report)


def test_expected_outputs():
    network, inputs = masked_attention()
    model, right = npu.load(network), run_onnxruntime(network, inputs)
    assert npu.compare(model, inputs, expected=right).ok
    report = npu.compare(model, inputs, expected=right["softmax_out"][::-1])
    assert (report.verdict, report.first_bad) == ("fail", None)
    assert "Precision is not the cause" in str(report)
    with pytest.raises(npu.NpuEmuError, match="unknown expected output"):
        npu.compare(model, inputs, expected={"y": 0})


def test_only_what_the_chip_can_run_is_suggested():
    x = {"x": np.full((1, 16, 2, 2), 100, np.float32)}
    nodes = [
        step("Relu", "x", "relu"),
        step("Conv", "@relu w", "conv"),
        step("Sqrt", "@conv", "root"),
    ]
    network = make_model(nodes, x, weights={"w": np.full((2, 16, 1, 1), 100, np.float32)})
    assert npu.suggest_keep_dtype(npu.load(network, "Ascend910B1", fusion=False), x) == [
        "conv",
        "root",
    ]
    assert npu.compare(npu.load(network, "Ascend310P3", fusion=False), x).first_bad == "conv"
    with pytest.raises(npu.NpuEmuError, match=r"no keep_dtype set is enough.*'conv'.*rescale"):
        npu.suggest_keep_dtype(npu.load(network, "Ascend310P3", fusion=False), x)


def test_candidates_share_their_compiled_kernels(caplog):
    nodes = [step("Exp", "x", "n0")] + [step("Abs", f"@n{i}", f"n{i + 1}") for i in range(30)]
    x = {"x": np.float32([12, 13, 14, 15, 16, 17, 1])}
    model = npu.load(make_model([*nodes, step("Log", "@n30", "log")], x))
    with jax.log_compiles():
        assert len(npu.suggest_keep_dtype(model, x)) == 32
    assert 0 < sum(message.startswith("Compiling") for message in caplog.messages) < 20


def test_names_stay_text_in_every_form(tmp_path):
    network, inputs, _ = faults.exp_before_division()
    name = network.graph.node[1].name = '=1+1,"<script>[bold]\x1b[2J'
    report = npu.compare(npu.load(network), inputs)
    for suffix in ("csv", "json", "html"):
        report.save(tmp_path / f"report.{suffix}")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<svg" in page
    assert page.count("<script") == 1
    assert not re.search(r"src=|href=|https?:", page)
    with (tmp_path / "report.csv").open(newline="") as file:
        assert list(csv.DictReader(file))[1]["node"] == "'" + name.replace("\x1b", r"\x1b")
    stored = json.loads((tmp_path / "report.json").read_text())
    assert (stored["format"], stored["version"], stored["first_bad"]) == (
        "npu_emu.comparison",
        1,
        name,
    )
    assert r"[bold]\x1b" in str(report)
    assert "\x1b" not in str(report)
    assert str(report).splitlines()[-1].startswith("Not modelled: ")


@pytest.mark.models
@pytest.mark.slow
@both_chips
def test_no_false_alarm_on_real_models(test_data, soc):
    folder = test_data / "models/ultraface"
    ultraface = npu.load(folder / "version-RFB-320.onnx", soc)
    assert npu.compare(ultraface, np.load(folder / "astronaut.npy")).ok
    assert npu.compare(npu.load(minilm(), soc), token_inputs(2, 16)).ok


def test_repeated_layers_fold_into_one_row():
    nodes = [step("Tanh", f"@layer{at - 1}" if at else "x", f"layer{at}") for at in range(9)]
    x = normal(4, 8)
    assert str(npu.compare(npu.load(make_model(nodes, {"x": x})), x)).count(" (+8) ") == 1


@pytest.mark.parametrize(
    ("soc", "advice"), [("Ascend910B1", "suggest_keep"), ("Ascend310P3", "adapt")]
)
def test_the_next_step_can_work_on_the_chip(soc, advice):
    x = np.full((2, 16), 1e5, "f")
    nodes = [step("MatMul", "x w", "product"), step("Sqrt", "@product", "root")]
    model = make_model(nodes, {"x": x}, weights={"w": np.full((16, 2), 100, "f")})
    [line] = re.findall("Next: .*", str(npu.compare(npu.load(model, soc), x)))
    assert advice in line


def test_the_divergence_has_msprobes_floor():
    def shares(a):
        scaled = np.maximum((a - a.min()) / np.ptp(a), 2.0**-23).astype(float)
        return scaled / scaled.sum()

    x, y = (np.maximum(normal(500) + 0.1 * normal(500, seed=seed), 0) for seed in (1, 2))
    p, q = shares(x), shares(y)
    assert measure(x, y).divergence == pytest.approx((p * np.log(p / q)).sum(), rel=1e-5)


def test_of_a_long_stretch_the_few_nodes_that_do_most_harm_are_blamed():
    def coarsened(source, name):
        return [
            step("Add", f"{source} {name}_by", name),
            step("Sub", f"@{name} {name}_by", f"{name}_back"),
        ]

    turns = [
        step("Neg", f"@turn{at - 1}" if at else "@early_back", f"turn{at}") for at in range(12)
    ]
    nodes = [*coarsened("x", "early"), *turns, *coarsened("@turn11", "late")]
    x, weights = normal(1, 500), {"early_by": np.float32(300), "late_by": np.float32(1500)}
    report = npu.compare(npu.load(make_model(nodes, {"x": x}, weights=weights)), x)
    assert report.stretch == ["late", "late_back"]

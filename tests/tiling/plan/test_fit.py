"""Tiles that a core must hold are not ok unless they fit."""

import json

import numpy as np
import pytest
from onnx import parser

import npu_emu as npu
from npu_emu import ops, tiling
from npu_emu.cli import main
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.registry import op_classes

X = np.ones((512, 1024), "float16")  # 1 MiB, where UB has 192 KiB


@pytest.fixture(scope="module")
def model():
    return npu.load(
        parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float16[512, 1024] x) => (float16[512, 1024] y) { [a] t = Relu(x) [b] y = Neg(t) }""")
    )


@pytest.mark.parametrize(
    "how",
    [{"sizes": {0: 256}}, {"tiles": 2}, {"tiles": 1}, {"flat": tiling.Flat(2, 131072)}],
    ids=str,
)
def test_every_tiling_of_an_operator_must_fit(how):
    report = npu.check_tiling(ops.Relu(), [X], **how)
    assert (report.ok, report.plan.ok, report.mismatches) == (False, False, ())
    alone = npu.check_tiling(ops.Relu(), [X], must_fit=False, **how)
    assert alone.ok
    assert "Only the arithmetic is judged" in str(alone)
    assert not npu.check_tiling(ops.Relu(), [X], plan=alone.plan, must_fit=True).ok


@pytest.mark.parametrize(
    ("how", "misfits"),
    [
        ({}, 0),
        ({"sizes": {0: 16}, "budget": "910B1"}, 0),
        ({"tiles": 2, "budget": "910B1"}, 2),
        ({"levels": {"UB": {0: 256}}}, 2),
        ({"sizes": {0: 16}, "nodes": ["a"], "budget": "910B1"}, 1),
        ({"budget": tiling.Budget("910B1", reserved=196_600)}, 2),
    ],
    ids=str,
)
def test_a_model_for_cores_must_fit_with_its_uncut_nodes(model, how, misfits):
    plan = tiling.make_plan(model, X, **how)
    assert (plan.must_fit, len(plan.misfits), plan.ok) == (True, misfits, not misfits)


@pytest.mark.parametrize("how", [{"tiles": 2}, {"devices": 2, "budget": "910B1"}], ids=str)
def test_slices_and_shards_claim_nothing_about_fit(model, how):
    report = npu.check_tiling(model, X, **how)
    assert (report.ok, report.to_dict()["misfits"]) == (True, [])
    assert " fit" not in str(report)


def test_a_table_that_is_read_by_index_stays_in_global_memory():
    table, ids = npu.layout.TensorDesc((30000, 384), "f2"), npu.layout.TensorDesc((512,), "i4")
    gather = op_classes()["GatherV2"]()
    assert tiling.make_plan(gather, [table, ids]).ok
    assert not tiling.make_plan(gather, [table, ids], tiles=1).ok


@pytest.mark.parametrize(("flags", "status"), [("", 1), ("--must_fit=false", 0)])
@pytest.mark.parametrize("run", ["", "--plan_only"])
def test_the_exit_status(flags, run, status):
    line = f"tile Relu --operand 512,1024:float16 --sizes 0=256 {flags} {run}"
    assert main(line.split()) == status


LOGITS, BRIMFUL = [TensorDesc((4096, 1024), "float16")], {"UB": {0: 24}}


@pytest.mark.parametrize(
    ("op", "dtype", "working"),
    [
        ("SoftmaxV2", "float16", {"x0 in float32": 32768, "row statistics": 2 * 96}),
        ("SoftmaxV2", "float32", {"row statistics": 2 * 96}),
        ("Sigmoid", "float16", {"x0 in float32": 32768}),
        ("Neg", "bfloat16", {"x0 in float32": 32768}),
        ("Relu", "float16", {}),
        ("Exp", "float16", {}),
    ],
    ids=str,
)
def test_working_memory_counts(op, dtype, working):
    plan = tiling.make_plan(op_classes()[op](), [TensorDesc((4096, 1024), dtype)], levels=BRIMFUL)
    slots = 2 * 24 * 1024 * np.dtype(dtype).itemsize
    assert plan.node().figures.buffers == {"UB": {"x0": slots, "y0": slots, **working}}
    assert plan.ok == (not working)


@pytest.mark.parametrize("minimise", ["bytes", "time"])
@pytest.mark.parametrize(("width", "cuts_rows"), [(1024, False), (20_000, True)])
def test_the_planner_leaves_room_to_work(minimise, width, cuts_rows):
    plan = tiling.make_plan(ops.SoftmaxV2(), [TensorDesc((96, width), "f2")], minimise=minimise)
    assert (plan.ok, "K" in plan.node().counts) == (True, cuts_rows)


@pytest.mark.parametrize("budget", [{}, {"scratch": 0}], ids=str)
def test_a_plan_of_version_2_keeps_its_own_count_of_working_memory(budget, tmp_path):
    path, nodes = tmp_path / "plan.json", [{"name": "SoftmaxV2", "levels": BRIMFUL}]
    content = {"format": "npu_emu.plan", "version": 2, "budget": budget, "nodes": nodes}
    path.write_text(json.dumps(content))
    tiling.load_plan(path, ops.SoftmaxV2(), LOGITS).save(path)
    assert tiling.load_plan(path, ops.SoftmaxV2(), LOGITS).ok
    tiling.make_plan(ops.SoftmaxV2(), LOGITS, levels=BRIMFUL).save(path)
    assert not tiling.load_plan(path, ops.SoftmaxV2(), LOGITS).ok

"""The plan file. The files that releases stored are among the compatibility tests."""

import json

import pytest

import npu_emu as npu
from npu_emu import demo, ops, tiling
from npu_emu.layout import TensorDesc

SUBJECT = ops.MatMulV2(), [TensorDesc((512, 512), "float16")] * 2


def opened(tmp_path, **content):
    (tmp_path / "plan.json").write_text(json.dumps({"format": "npu_emu.plan"} | content))
    return tiling.load_plan(tmp_path / "plan.json", *SUBJECT)


@pytest.mark.parametrize(
    "how",
    [
        {"levels": {"L1": {"M": 64, "Ka": 64, "Kb": 128}, "L0": {"K": 32}}, "swizzle": (2, 1)},
        {"levels": {"core": {"N": 256}, "L1": {"M": 128, "K": 96}}, "split_k": 3, "cores": 6},
        {"minimise": "time", "budget": tiling.Budget("310P3", double_l0c=True)},
    ],
)
def test_a_schedule_in_levels_is_stored_whole(how, tmp_path):
    plan = tiling.make_plan(*SUBJECT, **how)
    again = opened(tmp_path, **plan.to_dict())
    assert plan.to_dict()["version"] == 3
    assert again.to_dict() == plan.to_dict()
    assert again.node().core_numbers.tolist() == plan.node().core_numbers.tolist()


@pytest.mark.parametrize(
    ("version", "cut", "whole"), [(1, True, True), (2, False, True), (3, False, False)]
)
def test_each_version_keeps_its_verdict_on_what_does_not_fit(version, cut, whole, tmp_path):
    for nodes, ok in ([{"name": "MatMulV2", "sizes": {"M": 256}}], cut), ([], whole):
        plan = opened(tmp_path, version=version, nodes=nodes)
        assert not plan.node().figures.fits
        assert plan.ok is opened(tmp_path, **plan.to_dict()).ok is ok


def test_a_node_may_have_ascend_cs_names(tmp_path):
    node = {"name": "MatMulV2", "levels": {"baseM": 64, "baseN": 64, "baseK": 32, "stepKa": 2}}
    assert (
        opened(tmp_path, version=2, nodes=[node]).node().ascend_c.items() > node["levels"].items()
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"nodes": [{"name": "MatMulV2", "shards": {"data": "M"}}]}, 'needs a "mesh"'),
        ({"mesh": {"a": 2, "b": 2}, "devices": 2, "nodes": []}, "the mesh has 4"),
        ({"must_fit": "no", "nodes": []}, "true or false"),
        ({"nodes": [{"name": "MatMulV2", "swizzle": [3, 0]}]}, "need levels"),
    ],
)
def test_a_file_at_odds_with_itself_is_refused(content, message, tmp_path):
    with pytest.raises(npu.NpuEmuError, match=message):
        opened(tmp_path, version=2, **content)


def test_a_plan_for_the_unfused_model_runs_on_the_fused_one(tmp_path):
    x = demo.inputs()
    unfused = npu.load(demo.detector(), fusion=False)
    tiling.make_plan(unfused, x, tiles=2).save(tmp_path / "plan.json")
    plan = tiling.load_plan(tmp_path / "plan.json", npu.load(demo.detector()), x)
    assert [node.name for node in plan.nodes] == [node.name for node in unfused.lower(x).nodes]

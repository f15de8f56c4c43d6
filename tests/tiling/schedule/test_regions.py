import math
from dataclasses import replace

import pytest

import npu_emu as npu
from npu_emu.checks.tiling import check_tiling
from npu_emu.target.chips import find_chip
from npu_emu.tiling import load_plan, make_plan
from tests.support.oracle import assert_close, run_onnxruntime
from tests.tiling.networks import INPUTS, small_network


@pytest.fixture(scope="module")
def model():
    return npu.load(small_network(), precision="reference")


def chain_plan(model, last="conv2", **how):
    return make_plan(model, INPUTS, chains=[("conv1", last)], nodes=[f"conv1..{last}"], **how)


def test_halos_add_up_and_the_work_done_twice_is_counted(model):
    node = chain_plan(model, ranges={"H": [(0, 7), (8, 15), (16, 21)]}).node()
    assert [tile.inputs[0][2] for tile in node.tiles()] == [(0, 9), (6, 17), (14, 21)]
    # conv1 and relu each make 9 + 10 + 7 rows of 16 channels in place of 22; conv2 has 20.
    assert node.figures.work_done_twice == pytest.approx(2 * 4 * 16 / (22 * (2 * 16 + 20)))
    assert "11.2% of the work is done twice" in node.notes


@pytest.mark.parametrize("how", [{"tiles": {"H": 2, "C": 2}}, {"devices": 4, "tiles": {"H": 4}}])
def test_a_chain_through_a_skip_and_a_pool_matches_onnxruntime(model, how):
    expected = run_onnxruntime(small_network(), INPUTS)["y"]
    assert_close(chain_plan(model, "pool", **how).run(INPUTS)["y"], expected)


def test_the_planner_fits_every_link_of_a_chain(model):
    chip = replace(find_chip("Ascend310B1"), l0a=32768)
    node = chain_plan(model, budget=chip).node()
    assert node.splits
    for tile in node.tiles():
        first = tile.bound.members[0]
        assert 2 * math.prod(first.outputs[0].origin_shape[2:]) * 32 * 4 <= chip.l0a


def test_a_chain_is_saved_and_checked(model, tmp_path):
    chain_plan(model, tiles={"W": 2}).save(tmp_path / "plan.json")
    plan = load_plan(tmp_path / "plan.json", model, INPUTS)
    assert plan.node().counts == {"W": 2}
    assert check_tiling(model, INPUTS, plan=plan).ok

    def halo_of_one_node(tile):
        first, last = tile.spans["W"]
        return {0: {3: (max(first - 1, 0), min(last + 1, 9))}}

    [mismatch] = check_tiling(model, INPUTS, plan=plan, input_ranges=halo_of_one_node).mismatches
    assert (mismatch.node, mismatch.place) == ("conv1..conv2", "seam")


@pytest.mark.parametrize(
    ("ends", "cause"),
    [
        (("conv1/TransData", "conv2"), "is read by 2 nodes"),
        (("conv2", "conv1"), "no chain leads"),
        (("conv1", "conv9"), "unknown node 'conv9'"),
        ("conv1", "first and last"),
    ],
)
def test_what_is_no_chain_is_refused(model, ends, cause):
    with pytest.raises(npu.NpuEmuError, match=cause):
        make_plan(model, INPUTS, tiles=2, chains=[ends])

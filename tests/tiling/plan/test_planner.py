import itertools
import json
from dataclasses import replace

import jax
import pytest

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.registry import op_classes
from npu_emu.target.chips import find_chip
from npu_emu.tiling import Budget, Flat, load_plan, make_plan, sweep
from tests.tiling.networks import INPUTS, small_network


def half(*shape):
    return TensorDesc(shape, "float16")


CONV, OPERANDS = ops.Conv2D(pads=(1, 1, 1, 1)), [half(1, 40, 30, 28), half(48, 40, 3, 3), half(48)]


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"ranges": {"H": [(0, 9), (12, 29)]}}, "gap: no tile holds 10..11"),
        ({"ranges": {"H": [(0, 9), (10, 19)]}}, "gap: no tile holds 20..29"),
        ({"ranges": {"H": [(0, 10), (10, 29)]}}, "overlap: two tiles hold 10..10"),
        ({"ranges": {"H": [(0, 9), (10, 30)]}}, "past the end"),
        ({"ranges": {"H": []}}, "gap"),
        ({"ranges": {"C": [(0, 19), (20, 47)]}}, "nearest legal start is 16"),
        ({"sizes": {"C": 27}}, "nearest legal size is 32"),
        ({"sizes": {"D": 2}}, "cannot be cut on the axis D, only on N, H, W, C, K"),
        ({"sizes": {"H": 2}, "tiles": {2: 3}}, "given twice"),
        ({"sizes": 8}, "by axis"),
        ({"tiles": 0}, "whole number from 1"),
        ({"tiles": 2.5}, "whole number"),
        ({"tiles": 10**9}, "more than"),
        ({"tiles": 2, "sizes": {"H": 2}}, "give one of"),
        ({"devices": 5}, "JAX has 4"),
        ({"devices": 2, "tiles": {"H": 3}}, "need as many devices"),
        ({"devices": 4, "tiles": {"H": 2, "W": 2}}, "one axis"),
        ({"flat": Flat(2, 32)}, "elementwise"),
        ({"nodes": ["conv"]}, "unknown node"),
    ],
    ids=str,
)
def test_a_bad_plan_is_refused_with_the_reason(how, cause):
    with pytest.raises(npu.NpuEmuError, match=cause):
        make_plan(CONV, OPERANDS, **how)


def test_more_tiles_than_blocks_gives_fewer_and_says_so():
    node = make_plan(CONV, OPERANDS, tiles={"C": 5}).node()
    assert node.counts == {"C": 3}
    assert "3 of 5 tiles" in node.notes[0]


def test_sizes_that_break_32_byte_blocks_get_the_nearest_that_do_not():
    assert "one of 16 is" in str(make_plan(ops.Relu(), [half(4, 100)], sizes={-1: 20}))
    with pytest.raises(npu.NpuEmuError, match="nearest legal size is 96"):
        make_plan(ops.Relu(), [half(1000)], flat=Flat(2, 100))


def test_a_plan_marks_the_cuts_that_the_graph_engine_would_not_run():
    node = make_plan(CONV, OPERANDS, tiles={"H": 2, "K": 2}).node()
    assert list(node.beyond_adapter) == ["K"]


def test_the_figures_of_a_convolution():
    figures = make_plan(CONV, OPERANDS, sizes={"H": 8, "K": 32}, cores=3).node().figures
    rows, pixel, tap = [9, 10, 10, 7], 48 * 2, 48 * 48 * 2
    assert figures.buffers == {
        "L1": {"x0": 2 * 10 * 28 * 32 * 2, "x1": 2 * 9 * 32 * 48 * 2, "x2": 2 * pixel},
        "L0A": {"x0": 2 * 8 * 28 * 32 * 2},
        "L0B": {"x1": 2 * 32 * 48 * 2},
        "L0C": {"y0": 8 * 28 * 48 * 4},
    }
    assert figures.bytes_moved == (sum(rows) + 30) * 28 * pixel + 4 * (9 * tap + pixel)
    assert figures.halo_overhead == pytest.approx(6 / 30)
    assert figures.tail_waste == pytest.approx(1 - 30 / 32 * 40 / 64)
    assert figures.core_balance == pytest.approx(10 / 16)
    assert (figures.tiles, figures.cores_used, figures.fits) == (8, 3, True)


def test_rows_take_whole_32_byte_blocks_and_scratch_counts():
    budget = Budget(double_buffer=False, scratch=2, reserved=100)
    plan = make_plan(ops.Relu(), [half(5, 50)], sizes={1: 20}, budget=budget)
    assert plan.node().figures.buffers == {"UB": {"x0": 320, "y0": 320, "scratch": 740}}


@pytest.mark.parametrize("soc", ["Ascend910B1", "Ascend310"])
@pytest.mark.parametrize("double", [True, False])
def test_the_planners_tiles_fit_when_their_tensors_are_measured_one_by_one(soc, double):
    chip, budget, slots = find_chip(soc), Budget(soc, double_buffer=double), 1 + double
    add = make_plan(ops.Add(), [half(300, 7000), half(7000)], budget=budget).node()
    for tile in add.tiles():
        assert slots * sum(d.nbytes for d in (*tile.bound.inputs, *tile.bound.outputs)) <= chip.ub
    assert not add.misalignments
    product = make_plan(ops.MatMulV2(), [half(500, 3000), half(3000, 700)], budget=budget).node()
    for tile in product.tiles():
        (a, b), [y] = tile.bound.inputs, tile.bound.outputs
        assert (
            max(slots * a.nbytes / chip.l0a, slots * b.nbytes / chip.l0b, 2 * y.nbytes / chip.l0c)
            <= 1
        )
    assert product.figures.cores_used == chip.ai_cores


def test_the_planner_moves_no_more_than_any_swept_tiling_on_one_core():
    chip = replace(find_chip("Ascend310B1"), name="mine", l0a=8192, l0b=8192, l0c=16384)
    operands, sizes = [half(256, 128), half(128, 256)], [16, 32, 64, 128, 256]
    records = sweep(ops.MatMulV2(), operands, {"M": sizes, "N": sizes, "K": sizes[:4]}, budget=chip)
    assert [(r["M"], r["N"], r["K"]) for r in records] == [
        *itertools.product(sizes, sizes, sizes[:4])
    ]
    assert json.loads(json.dumps(records)) == records
    planned = make_plan(ops.MatMulV2(), operands, budget=chip).node()
    assert planned.figures.bytes_moved == min(r["bytes_moved"] for r in records if r["fits"])
    assert planned.describe() == "M 4x64, N 4x64, K 4x32"


def test_where_nothing_fits_it_says_why():
    with pytest.raises(npu.NpuEmuError, match=r"nothing fits.*1,200,064 bytes of UB.*196,608"):
        make_plan(op_classes()["LogSoftmaxV2"](), [half(4, 100_000)])
    tiny = replace(find_chip("Ascend910B1"), l1=1024)
    plan = make_plan(npu.load(small_network()), INPUTS, budget=tiny)
    assert "nothing fits" in plan.node("conv1").notes[0]
    assert plan.node("relu").splits


def test_an_axis_by_name_applies_to_the_nodes_that_have_it():
    model, shapes = npu.load(small_network()), [jax.ShapeDtypeStruct((1, 20, 22, 10), "float32")]
    plan = make_plan(model, shapes, tiles={"H": 2})
    assert plan.node("pool").counts == {"H": 2}
    assert "cannot be cut on the axis H" in plan.node("dense").notes[0]
    with pytest.raises(npu.NpuEmuError, match="no node can be cut so"):
        make_plan(model, shapes, tiles={"Q": 2})


@pytest.mark.parametrize(
    "how",
    [
        {"budget": Budget(replace(find_chip("310"), name="mine", ub=4096), scratch=1)},
        {"devices": 4},
        {"tiles": {"W": 2}, "ranges": {"H": [(0, 0), (1, 21)]}, "nodes": ["conv1"], "cores": 3},
        {"flat": Flat(3, 64)},
    ],
    ids=["planner", "shards", "axes", "flat"],
)
def test_a_saved_plan_loads_as_the_same_tiles(how, tmp_path):
    model = npu.load(small_network())
    plan = make_plan(model, INPUTS, **how)
    plan.save(tmp_path / "plan.json")
    loaded = load_plan(tmp_path / "plan.json", model, INPUTS)
    assert (loaded.budget, loaded.mesh) == (plan.budget, plan.mesh)
    for before, after in zip(plan.nodes, loaded.nodes, strict=True):
        assert list(before.tiles()) == list(after.tiles())


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"size": {"H": 8}}, "unknown key of a node 'size'"),
        ({"sizes": {"H": "8"}}, "whole number"),
        ({"ranges": {"H": [0, 29]}}, "two whole numbers"),
        ({"shape": [1, 48, 30, 30]}, "planned for the shape"),
        ({"flat": {"cores": 2}}, "also needs tile_length"),
        ({"name": "Conv"}, "unknown node"),
    ],
    ids=str,
)
def test_a_faulty_edit_of_a_plan_file_is_named(edit, cause, tmp_path):
    content = {"format": "npu_emu.plan", "version": 1, "nodes": [{"name": "Conv2D"} | edit]}
    (tmp_path / "plan.json").write_text(json.dumps(content))
    with pytest.raises(npu.NpuEmuError, match=cause):
        load_plan(tmp_path / "plan.json", CONV, OPERANDS)


def test_a_model_is_planned_from_descs_as_from_arrays():
    model = npu.load(small_network())
    descs = {name: TensorDesc(x.shape, x.dtype) for name, x in INPUTS.items()}
    plan = make_plan(model, descs, tiles=2)
    assert plan.to_dict() == make_plan(model, INPUTS, tiles=2).to_dict()
    with pytest.raises(npu.NpuEmuError, match="running takes arrays"):
        plan.run(descs)


def test_chains_that_are_no_list_are_refused():
    with pytest.raises(npu.NpuEmuError, match="chains takes a list"):
        make_plan(CONV, OPERANDS, chains=3)

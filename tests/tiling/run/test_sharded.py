import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from onnx.helper import make_node

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import pack
from npu_emu.tiling import make_plan, use_cpu_devices
from npu_emu.tiling.run.sharded import place, run_sharded
from npu_emu.tiling.schedule.partitions import input_shardings
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime
from tests.tiling.cases import CASES, Draw, assert_tiled_equals_whole, random_ranges
from tests.tiling.networks import INPUTS, small_network

QUICK = ("convolution", "reduce_mean", "reduce_extreme")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in CASES]
)
def test_sharded_equals_whole_forward_and_gradient(name):
    draw = Draw(name, 7)
    op, inputs = CASES[name](draw)
    ranges = random_ranges(draw, op, inputs, most_axes=1)
    assert_tiled_equals_whole(make_plan(op, inputs, ranges=ranges, devices=4), op, inputs)


@pytest.mark.parametrize("axis", ["H", "K"])
def test_a_halo_that_spans_several_devices_and_a_sum_with_an_idle_one(axis):
    op, inputs = (
        ops.Conv2D(pads=(3, 3, 0, 0)),
        [normal(1, 40, 6, 2), normal(8, 40, 7, 1), normal(8)],
    )
    assert_tiled_equals_whole(make_plan(op, inputs, tiles={axis: 4}, devices=4), op, inputs)


def test_each_device_holds_only_its_shard():
    x = pack(normal(1, 16, 10, 4), "NC1HWC0")
    plan = make_plan(
        ops.MaxPoolV3((1, 1, 3, 1), (1,) * 4, (1, 1, 0, 0)), [x], devices=4, tiles={"H": 4}
    )
    bound, splits = plan.node().bound, plan.node().splits
    spread = place(x, input_shardings(bound, splits)[0], plan.mesh)
    [y] = run_sharded(bound, splits, (spread,), plan.mesh, plan.subject.numerics)
    for shards in (spread, y):
        assert shards.sharding[0].ranges == ((0, 2), (3, 5), (6, 7), (8, 9))
        assert [part.data.shape for part in shards.data.addressable_shards] == [
            (1, 1, 1, 3, 4, 16)
        ] * 4


def test_neighbours_exchange_halos_and_gather_only_the_output():
    model = npu.load(small_network(), outputs=["pooled"])
    plan = make_plan(model, INPUTS, devices=4)
    assert all(node.counts in ({"H": 4}, {"2": 4}) for node in plan.nodes)
    program = jax.jit(plan.run).lower(INPUTS).as_text()
    assert program.count("stablehlo.all_gather") == 1
    assert "stablehlo.collective_permute" in program


@pytest.mark.slow
@pytest.mark.parametrize("where", ["tiles", pytest.param("mesh", marks=pytest.mark.slow)])
def test_a_model_and_the_gradients_of_its_weights(where):
    model = npu.load(small_network(), precision="reference")
    how = {"tiles": 3} if where == "tiles" else {"devices": jax.make_mesh((2, 2), ("a", "b"))}
    plan = make_plan(model, INPUTS, **how)
    assert_close(plan.run(INPUTS)["y"], run_onnxruntime(small_network(), INPUTS)["y"])
    tiled = jax.jit(jax.grad(lambda params: plan.run(INPUTS, params)["y"].sum()))(model.params)
    whole = jax.jit(jax.grad(lambda params: model.apply(params, INPUTS)["y"].sum()))(model.params)
    jax.tree.map(assert_close, tiled, whole)


@pytest.mark.parametrize("how", [{"tiles": 2}, {"devices": 2}], ids=str)
def test_an_index_out_of_range_still_raises(how):
    good = {"i": np.array([0, 2, 1, 1])}
    gather = make_model([make_node("Gather", ["t", "i"], ["y"])], good, weights={"t": normal(3, 8)})
    with pytest.raises(npu.NpuEmuError, match="out of range"):
        make_plan(npu.load(gather), good, **how).run({"i": np.array([0, 2, 1, 3])})


@pytest.mark.slow
@pytest.mark.parametrize("how", [{"tiles": 2}, {"devices": 2}], ids=str)
def test_a_first_run_on_constants_inside_a_callers_jit(how):
    plan = make_plan(npu.load(small_network(), precision="reference"), INPUTS, **how)
    expected = run_onnxruntime(small_network(), INPUTS)["y"]
    assert_close(jax.jit(lambda scale: scale * plan.run(INPUTS)["y"])(2.0), 2 * expected)
    assert_close(plan.run(INPUTS)["y"], expected)


@pytest.mark.parametrize("how", [{"tiles": 2}, {"devices": 2}], ids=str)
def test_wide_integers_do_not_wrap_under_a_callers_jit(how):
    inputs, offsets = {"x": np.arange(64)}, np.full(64, 2**40)
    add = make_model([make_node("Add", ["x", "k"], ["y"])], inputs, weights={"k": offsets})
    plan = make_plan(npu.load(add), inputs, **how)
    np.testing.assert_array_equal(plan.run(inputs)["y"], inputs["x"] + offsets)
    np.testing.assert_array_equal(jax.jit(plan.run)(inputs)["y"], inputs["x"] + offsets)


def test_devices_cannot_be_added_once_jax_runs():
    jax.devices()
    use_cpu_devices(4)
    use_cpu_devices(2)
    with pytest.raises(npu.NpuEmuError, match="restart"):
        use_cpu_devices(5)


@pytest.mark.slow
def test_two_processes_share_one_mesh():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "{}:{}".format(*probe.getsockname())
    command, root = (
        [sys.executable, "-m", "tests.tiling.one_host", address],
        Path(__file__).parents[3],
    )
    hosts = [
        subprocess.Popen([*command, str(n)], cwd=root, stdout=subprocess.PIPE, text=True)
        for n in range(2)
    ]
    try:
        printed = [host.communicate(timeout=240)[0] for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert [host.returncode for host in hosts] == [0, 0]
    assert all("4 devices, 2 of them here" in text for text in printed)


@pytest.mark.slow
def test_a_long_chain_of_halos_does_not_deadlock():
    command = [sys.executable, "-m", "tests.tiling.long_chain"]
    assert subprocess.run(command, cwd=Path(__file__).parents[3], check=False).returncode == 0

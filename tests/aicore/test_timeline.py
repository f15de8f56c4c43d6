"""The time of a trace, against itself and against a plan's."""

import itertools
import json

import numpy as np
import pytest

from examples.kernels.elementwise import add
from examples.kernels.products import matmul
from npu_emu import aicore, ops, tiling
from npu_emu.layout import TensorDesc


def added(count, tile, buffers, blocks):
    x = np.ones(count, "float16")
    return aicore.run(add, x, x, TensorDesc(x.shape, x.dtype), count, tile, buffers, blocks=blocks)


def multiplied(plan, m, n, k, buffers):
    sizes = plan.ascend_c
    a, b, c = np.ones((m, k), "f2"), np.ones((k, n), "f2"), TensorDesc((m, n), "f2")
    base = sizes["baseM"], sizes["baseN"], sizes["baseK"]
    return aicore.run(matmul, a, b, c, m, n, k, *base, buffers, blocks=sizes["usedCoreNum"])


def test_without_double_buffering_the_vector_unit_comes_on_top():
    single, double = (added(1 << 16, 4096, buffers, 1) for buffers in (1, 2))
    assert single.timeline.busy == double.timeline.busy
    assert single.microseconds - double.microseconds > 0.9 * double.timeline.busy["V"]
    assert double.bound_by == "MTE2"


@pytest.mark.parametrize("buffers", [1, 2])
@pytest.mark.parametrize(
    ("count", "tile", "cores"), [(1 << 16, 4096, 1), (1 << 18, 4096, 8), (1 << 22, 8192, 48)]
)
def test_a_plan_of_add_agrees(count, tile, cores, buffers):
    x, budget = TensorDesc([count], "float16"), tiling.Budget(double_buffer=buffers == 2)
    flat = tiling.Flat(cores=cores, tile_length=tile)
    planned = tiling.make_plan(ops.Add(), [x, x], flat=flat, budget=budget).node().time
    run = added(count, tile, buffers, cores)
    assert run.microseconds == pytest.approx(planned.microseconds, rel=0.15)


@pytest.mark.parametrize("buffers", [1, 2])
@pytest.mark.parametrize(
    ("sizes", "base"),
    [
        ((512, 512, 512), (128, 128, 128)),
        ((1024, 1024, 512), (128, 256, 64)),
        ((128, 128, 2048), (64, 64, 128)),
    ],
)
def test_a_plan_of_matmul_agrees(sizes, base, buffers):
    (m, n, k), tile = sizes, dict(zip("MNK", base))
    plan = tiling.make_plan(
        ops.MatMulV2(),
        [TensorDesc((m, k), "float16"), TensorDesc((k, n), "float16")],
        levels={"L1": tile, "L0": tile},
        budget=tiling.Budget(double_buffer=buffers == 2, double_l0c=False),
    ).node()
    run = multiplied(plan, m, n, k, buffers)
    assert run.ok
    assert run.microseconds == pytest.approx(plan.time.microseconds, rel=0.15)


def test_nothing_computes_before_its_load_and_no_pipe_does_two_things_at_once(tmp_path):
    added(1 << 12, 512, 2, 1).save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = {
        track["args"]["name"]: [
            (x["ts"], x["ts"] + x["dur"])
            for x in events
            if x["ph"] == "X" and x["tid"] == track["tid"]
        ]
        for track in events
        if track["name"] == "thread_name"
    }
    assert [len(spans[pipe]) for pipe in ("MTE2", "V", "MTE3")] == [16, 8, 8]
    in_turn = [*spans.values(), *zip(spans["MTE2"][1::2], spans["V"], spans["MTE3"])]
    for first, second in itertools.chain.from_iterable(map(itertools.pairwise, in_turn)):
        assert first[1] <= second[0] + 1e-9

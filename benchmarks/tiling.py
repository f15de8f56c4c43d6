"""What tiling costs: at each call, and to compile."""

import statistics
from collections.abc import Iterator
from functools import partial

import jax

import npu_emu as npu
from benchmarks.models import light
from benchmarks.timing import Row, medians, once, row
from npu_emu.tiling import make_plan
from tests.support.oracle import normal


def tiling() -> Iterator[Row]:
    network, inputs = light("resnet50")
    model = npu.load(network)
    tiled, whole = medians(
        partial(make_plan(model, inputs, tiles=4).run, inputs), partial(model, inputs)
    )
    yield row("ResNet-50 with 4 tiles a node", tiled, "untiled", whole)

    conv, operands = (
        npu.ops.Conv2D(pads=(1, 1, 1, 1)),
        [normal(1, 32, 128, 128), normal(32, 32, 3, 3)],
    )

    def first_call(tiles: int) -> float:
        jax.clear_caches()
        plan = make_plan(conv, operands, tiles=tiles)
        assert len(list(plan.node().tiles())) == tiles
        return once(partial(plan.run, operands))

    many, few = map(statistics.median, zip(*([first_call(1024), first_call(4)] for _ in range(5))))
    yield row("First call of a convolution in 1,024 tiles", many, "in 4 tiles", few)

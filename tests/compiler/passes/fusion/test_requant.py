import numpy as np
import pytest

import npu_emu as npu
from tests.support import int8
from tests.support.int8 import F32, deploy_model, node, packed

SCALE = F32(3.21e-5)


def chain(channels=16, outputs="y", last_scale=9.7):
    x = np.random.default_rng(0).integers(-(2**19), 2**19, (1, channels, 8, 8)).astype(np.int32)
    nodes = [
        node("AscendDequant", "x s", "a"),
        node("Relu", "a", "r"),
        node("AscendDequant", "x s", "b"),
        node("Concat", "r b", "c", axis=1),
        node("AscendQuant", "c", "y", scale=9.7, offset=-20.0),
        node("AscendQuant", "c", "z", scale=last_scale, offset=-20.0),
    ]
    return deploy_model(nodes, {"x": x}, {"s": packed([SCALE])}, outputs), x


def unfused(x):
    y = int8.dequant(x, SCALE)
    return int8.quant(np.concatenate([y.clip(0), y], 1), 9.7, -20)


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B1"])
def test_no_fp16_lies_between_the_layers(soc):
    proto, x = chain(outputs="yz")
    model = npu.load(proto, soc, fusion=True)
    steps = np.rint(x.astype(F32) * int8.s19(SCALE * F32(9.7)))
    expected = (np.concatenate([steps.clip(0), steps], 1) - 20).clip(-128, 127)
    assert np.any(expected != unfused(x))
    for y in model(x).values():
        np.testing.assert_array_equal(y, expected)
    assert {n.op_type for n in model.lower(x).nodes} == {"AscendRequant", "ConcatD"}


@pytest.mark.parametrize(
    ("options", "load", "obstacle"),
    [
        ({}, {"fusion": False}, None),
        ({}, {"soc": "Ascend310"}, None),
        ({}, {"soc": "Ascend310P3", "fusion": {"V200RequantFusionPass": False}}, None),
        ({"channels": 8}, {}, "multiples of 16"),
        ({"outputs": "yr"}, {}, "'r' is also used"),
        ({"outputs": "yz", "last_scale": 5.0}, {}, "another scale"),
    ],
)
def test_what_stays_apart(options, load, obstacle):
    proto, x = chain(**options)
    graph = npu.load(proto, **{"fusion": True} | load).lower(x)
    assert "AscendRequant" not in {n.op_type for n in graph.nodes}
    assert [obstacle in note.obstacle for note in graph.fusions[:1]] == [True] * bool(obstacle)

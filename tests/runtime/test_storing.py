import jax
import numpy as np
import pytest
from onnx import helper

import npu_emu as npu
from npu_emu.layout import Tensor, pack
from npu_emu.runtime.storing import in_memory, stored_nodes
from tests.support.oracle import assert_matches_onnxruntime, make_model, normal

INPUTS = {"x0": normal(4, 8)}


def stream(blocks, residual):
    nodes = []
    for at in range(blocks):
        addend = f"x{at}" if residual else "w"
        nodes.append(helper.make_node("Tanh", [f"x{at}"], [f"t{at}"]))
        nodes.append(helper.make_node("Add", [f"t{at}", addend], [f"x{at + 1}"], f"add{at}"))
    return make_model(nodes, INPUTS, weights={"w": np.float32(1)})


def test_a_long_residual_stream_is_stored_now_and_then_and_is_still_right():
    model = assert_matches_onnxruntime(stream(8, residual=True), INPUTS)
    # Each block reads the stream twice, so its fused work goes 2, 6, 14.
    assert stored_nodes(model.lower(INPUTS)) == {"add2", "add5"}


def test_a_depthwise_sum_is_stored_for_two_readers_and_a_plain_product_is_not():
    def stored(groups):
        nodes = [
            helper.make_node("Conv", ["x", "w"], ["c"], "conv", group=groups),
            helper.make_node("GlobalAveragePool", ["c"], ["gate"]),
            helper.make_node("Mul", ["c", "gate"], ["y"]),
        ]
        inputs = {"x": normal(1, 4, 5, 5)}
        network = make_model(nodes, inputs, weights={"w": normal(4, 4 // groups, 3, 3)})
        return stored_nodes(assert_matches_onnxruntime(network, inputs).lower(inputs))

    assert (stored(4), stored(1)) == ({"conv"}, set())


def test_a_plain_chain_is_left_to_fuse():
    assert not stored_nodes(npu.load(stream(16, residual=False)).lower(INPUTS))


@pytest.mark.parametrize(
    ("shape", "origin", "format", "in_store"),
    [
        ((2, 20, 3, 5), "NCHW", "NC1HWC0", (2, 3, 5, 32)),
        ((2, 20, 4, 3, 5), "NCDHW", "NDC1HWC0", (2, 4, 3, 5, 32)),
        ((20, 3), "ND", "FRACTAL_NZ", (1, 2, 16, 16)),
    ],
)
def test_an_image_is_stored_by_pixels_and_comes_back_as_it_was(shape, origin, format, in_store):
    desc = pack(normal(*shape).astype(np.float16), format, origin).desc
    x = Tensor(normal(*desc.shape).astype(np.float16), desc)  # Its padding is not zero.
    [stored] = (e for e in jax.make_jaxpr(in_memory)(x).eqns if e.primitive.name == "materialised")
    assert stored.outvars[0].aval.shape == in_store
    np.testing.assert_array_equal(jax.jit(in_memory)(x).data, x.data)

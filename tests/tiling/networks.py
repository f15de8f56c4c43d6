"""A small model with a halo, a skip, a reduction and a node that cannot be cut."""

from onnx.helper import make_node

from tests.support.oracle import make_model, normal

INPUTS = {"x": normal(1, 20, 22, 10)}


def small_network():
    same = {"pads": [1, 1, 1, 1]}
    nodes = [
        make_node("Conv", ["x", "w1", "b1"], ["c1"], "conv1", **same),
        make_node("Relu", ["c1"], ["r1"], "relu"),
        make_node("Conv", ["r1", "w2"], ["c2"], "conv2", **same),
        make_node("Add", ["c2", "x"], ["sum"], "skip"),
        make_node("MaxPool", ["sum"], ["pooled"], "pool", kernel_shape=[2, 2], strides=[2, 2]),
        make_node("Flatten", ["pooled"], ["flat"], "flatten"),
        make_node("MatMul", ["flat", "w3"], ["y"], "dense"),
    ]
    weights = {
        "w1": normal(16, 20, 3, 3) / 13,
        "b1": normal(16),
        "w2": normal(20, 16, 3, 3) / 12,
        "w3": normal(1100, 10) / 33,
    }
    return make_model(nodes, INPUTS, weights=weights)

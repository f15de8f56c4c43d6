"""Models with one planted fault each: (model, inputs, the node to blame)."""

import numpy as np
from onnx import TensorProto, helper

from tests.support.oracle import make_model, normal


def step(op_type, inputs, name, **attributes):
    """A node whose one output has the node's name, with "_out"."""
    sources = [
        f"{source[1:]}_out" if source.startswith("@") else source for source in inputs.split()
    ]
    return helper.make_node(op_type, sources, [f"{name}_out"], name, **attributes)


def written_out_layer_norm(x, epsilon, tail):
    nodes = [
        step("Identity", "x", "start"),
        step("Abs", "@start", "before"),
        step("Mul", "@before sign", "signed"),
        step("ReduceMean", "@signed", "mean", axes=[-1]),
        step("Sub", "@signed @mean", "centre"),
        step("Pow", "@centre two", "square"),
        step("ReduceMean", "@square", "variance", axes=[-1]),
        step("Add", "@variance epsilon", "shift"),
        step("Sqrt", "@shift", "deviation"),
        *tail,
        step("Tanh", "@normalise", "after"),
    ]
    weights = {"two": np.float32(2), "epsilon": np.float32(epsilon), "sign": np.sign(x)}
    return make_model(nodes, {"x": x}, weights=weights), {"x": x}


def layer_norm_near_300():
    x = np.sign(normal(4, 64)) * (300 + 20 * normal(4, 64, seed=1))
    divide = step("Div", "@centre @deviation", "normalise")
    return *written_out_layer_norm(x, 1e-5, [divide]), "square"


def tiny_epsilon():
    """A constant row gives 0 / 0, and one that is all but constant gives x / 0."""
    x = normal(4, 16)
    x[0], x[1] = 0.5, 1e-5 * x[1]
    divide = step("Div", "@centre @deviation", "normalise")
    return *written_out_layer_norm(x, 1e-12, [divide]), "square"


def tiny_epsilon_on_a_constant_row():
    """On a saturating chip 0 / 0 is 0, which is right, so the row's logarithm is taken too."""
    x = normal(4, 16)
    x[0] = 0.5
    tail = [
        step("Div", "@centre @deviation", "ratio"),
        step("Log", "@deviation", "log"),
        step("Add", "@ratio @log", "normalise"),
    ]
    model, inputs = written_out_layer_norm(x, 1e-12, tail)
    model.graph.output[0].name = "normalise_out"
    return model, inputs, "shift"


def exp_before_division():
    x = {"x": normal(4, 10) + 13}
    nodes = [
        step("Relu", "x", "before"),
        step("Exp", "@before", "exp"),
        step("ReduceSum", "@exp last", "total"),
        step("Div", "@exp @total", "share"),
        step("Sqrt", "@share", "after"),
    ]
    return make_model(nodes, x, weights={"last": np.array([-1])}), x, "exp"


def long_sum():
    x = {"x": np.abs(normal(2, 30000)) + 3}
    nodes = [
        step("Relu", "x", "before"),
        step("ReduceSum", "@before last", "total"),
        step("Div", "@total count", "mean"),
        step("Log", "@mean", "after"),
    ]
    weights = {"last": np.array([-1]), "count": np.float32(30000)}
    return make_model(nodes, x, weights=weights), x, "total"


def box_areas():
    """Three of 2,000 boxes are large, which hardly moves the cosine."""
    sizes = 20 + 10 * np.abs(normal(2, 2000))
    sizes[:, :3] = 600
    x = {"w": sizes[0], "h": sizes[1]}
    nodes = [
        step("Mul", "w h", "area"),
        step("Sqrt", "@area", "side"),
        step("Div", "@side w", "ratio"),
    ]
    return make_model(nodes, x), x, "area"


def indices_through_floats():
    x = {"ids": np.arange(3000, 3020), "table": normal(4000, 3)}
    nodes = [
        step("Cast", "ids", "real", to=TensorProto.FLOAT),
        step("Add", "@real offset", "shift"),
        step("Cast", "@shift", "whole", to=TensorProto.INT64),
        step("Gather", "table @whole", "pick"),
    ]
    return make_model(nodes, x, weights={"offset": np.float32(1)}), x, "shift"


def indices_beside_scores():
    """Rounding moves these by less than 0.1%, but they are wrong all the same."""
    x = {"ids": np.arange(3000, 3020)[:, None], "scores": normal(20, 1)}
    nodes = [
        step("Cast", "ids", "real", to=TensorProto.FLOAT),
        step("Sigmoid", "scores", "odds"),
        step("Concat", "@odds @real", "join", axis=1),
    ]
    return make_model(nodes, x), x, "join"


FAULTS = [
    layer_norm_near_300,
    tiny_epsilon,
    tiny_epsilon_on_a_constant_row,
    exp_before_division,
    long_sum,
    box_areas,
    indices_through_floats,
    indices_beside_scores,
]

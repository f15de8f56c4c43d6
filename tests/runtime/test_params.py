import copy
import operator

import jax
import numpy as np
import onnx.parser
import pytest

import npu_emu as npu

X = np.full((1, 1, 2), 3, np.float32)
NORM = "BatchNormalization<epsilon = 0.0>(x, scale, shift"


def load(body=f"y = {NORM}, mean, variance)"):
    text = f"""<ir_version: 9, opset_import: ["": 17]> g (float[1, 1, 2] x) => (y)
        <float[1] shift = {{0}}, float[1] scale = {{5}}, float[1] mean = {{1}},
         float[1] variance = {{4}}, bool go = {{1}}, int64 once = {{1}}> {{ {body} }}"""
    return npu.load(onnx.parser.parse_model(text), precision="reference")


@pytest.mark.parametrize(
    "body",
    [
        f"y = {NORM}, mean, variance)",
        f"m = Identity(mean) h = Cast<to = 10>(variance) v = Cast<to = 1>(h) y = {NORM}, m, v)",
        f"""y = If(go) <then_branch = a () => (p) {{ p = {NORM}, mean, variance) }},
            else_branch = b () => (q) {{ q = Identity(x) }}>""",
        f"""y, w = Loop(once, , x, variance) <body = b (int64 i, bool c, s, v) => (d, t, u)
            {{ d = Identity(c) t = {NORM}, mean, v) u = Identity(v) }}>""",
    ],
)
def test_running_statistics_are_left_out_but_still_count(body):
    model = load(body)
    assert model.params.keys() == {"scale", "shift"}
    assert model.apply(model.params, X)["y"].ravel().tolist() == [5, 5]


def test_apply_takes_other_statistics_if_it_is_given_them():
    assert load().apply({"mean": np.float32([-1])}, X)["y"].ravel().tolist() == [10, 10]


@pytest.mark.parametrize(
    "change",
    [
        lambda params: params.update(scale=X),
        lambda params: params.pop("scale"),
        lambda params: params.popitem(),
        lambda params: params.clear(),
        lambda params: params.setdefault("new", X),
        lambda params: operator.setitem(params, "scale", X),
        lambda params: operator.delitem(params, "scale"),
        lambda params: operator.ior(params, {"scale": X}),
        lambda params: params["scale"].fill(0),
        lambda params: operator.imul(params["scale"], 2),
    ],
)
def test_a_change_in_place_is_refused(change):
    model = load()
    with pytest.raises((npu.NpuEmuError, ValueError), match=r"in place|read-only"):
        change(model.params)
    assert {name: x.item() for name, x in model.params.items()} == {"scale": 5, "shift": 0}


def test_a_step_of_descent_on_the_pytree():
    model = load()
    slopes = jax.jit(jax.grad(lambda params: model.apply(params, X)["y"].sum()))(model.params)
    tuned = jax.tree.map(lambda x, slope: x - slope / 2, model.params, slopes)
    assert model.apply(copy.deepcopy(tuned), X)["y"].ravel().tolist() == [3, 3]
    assert model.apply(model.params | {"shift": np.float32([1])}, X)["y"].max() == 6
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tuned)]
    assert paths == ["['scale']", "['shift']"]

"""`Model.prepare` under JAX's transformations, against the plain call and NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from onnx import helper

import npu_emu as npu
from npu_emu import demo
from npu_emu._base.jax_internals import equations
from tests.support.oracle import make_model, normal

node = helper.make_node
X, W = (normal(2, 16, 16) / 4).astype("f2").astype("f4")
DENSE = make_model(
    [node("MatMul", ["x", "w"], ["a"], "layer"), node("Relu", ["a"], ["y"])],
    {"x": X},
    weights={"w": W},
)
call = jax.jit(lambda prepared, x: prepared(x))


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B1"])
def test_it_gives_what_a_plain_call_gives(soc):
    model, inputs = npu.load(demo.detector(), soc), demo.inputs()
    prepared, wanted = model.prepare(inputs), model(inputs)
    for name, y in prepared(inputs).items():
        np.testing.assert_array_equal(y, wanted[name])
    for name, y in call(prepared, inputs).items():
        np.testing.assert_allclose(y, wanted[name], rtol=4e-3, atol=4e-3)


def test_no_work_on_weights_is_left_in_a_call():
    prepared = npu.load(DENSE).prepare(jax.ShapeDtypeStruct((16, 16), np.float32))
    steps = [step for step, _ in equations(jax.make_jaxpr(call)(prepared, X))]
    [product] = [step for step in steps if step.primitive is jax.lax.dot_general_p]
    assert product.invars[1] not in {result for step in steps for result in step.outvars}
    [[packed]] = prepared.packed
    np.testing.assert_array_equal(packed, W)


def test_a_jit_traces_once_for_one_model_and_shape():
    model, traces = npu.load(DENSE), []
    counted = jax.jit(lambda prepared, x: traces.append(1) or prepared(x))
    for x in X, 2 * X:
        counted(model.prepare(x), x)
    assert len(traces) == 1


def test_it_goes_through_vmap_and_scan():
    prepared, batch = npu.load(DENSE, precision="reference").prepare(X), normal(3, 16, 16)
    wanted = np.maximum(batch @ W, 0)
    np.testing.assert_allclose(jax.vmap(prepared)(batch)["y"], wanted, atol=1e-5)
    _, stacked = jax.lax.scan(lambda f, x: (f, f(x)["y"]), prepared, batch)
    np.testing.assert_allclose(stacked, wanted, atol=1e-5)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.grad(f, 1),
        lambda f: jax.jit(jax.grad(f, 1)),
        lambda f: jax.grad(jax.jit(f), 1),
        lambda f: jax.jacfwd(f, 1),
    ],
    ids=["grad", "jit of grad", "grad of jit", "forward"],
)
def test_its_gradient_is_the_device_s(transform):
    """A row of zeros tells ReluGrad, which gives 0 there, from the slope of a maximum."""
    x = np.where(np.arange(16)[:, None] == 3, 0, X)
    slopes = transform(lambda f, x: f(x)["y"].sum())(npu.load(DENSE).prepare(x), x)
    np.testing.assert_allclose(slopes, (x @ W > 0) @ W.T, atol=5e-3)
    assert not slopes[3].any()


def test_its_gradient_passes_straight_through_int8(tmp_path):
    model = npu.load(npu.quantise(DENSE, 2 * X, tmp_path / "deploy.onnx").output)
    prepared = model.prepare(X)
    slopes = jax.grad(lambda x: prepared(x)["y"].sum())(X)
    np.testing.assert_allclose(slopes, (model(X)["y"] > 0) @ W.T, atol=0.03)


def test_integers_keep_64_bits_beside_a_gradient():
    nodes = [
        node("Gather", ["w", "ids"], ["rows"]),
        node("Mul", ["rows", "x"], ["y"]),
        node("Add", ["ids", "far"], ["z"]),
    ]
    inputs = {"ids": np.int64([2, 0]), "x": X[:2]}
    network = make_model(nodes, inputs, ["y", "z"], weights={"w": W, "far": np.int64(2**40)})
    prepared = npu.load(network, precision="reference").prepare(inputs)
    for run in prepared, lambda inputs: call(prepared, inputs):
        np.testing.assert_array_equal(run(inputs)["z"], [2**40 + 2, 2**40])
    slope = jax.jit(jax.grad(lambda x, f, ids: f(ids, x)["y"].sum()))
    np.testing.assert_allclose(slope(X[:2], prepared, inputs["ids"]), W[[2, 0]])


def test_misuse_is_refused_with_its_cause():
    prepared = npu.load(DENSE).prepare(X)
    with pytest.raises(npu.NpuEmuError, match=r"no gradient; differentiate model\.apply"):
        jax.grad(lambda f: f(X)["y"].sum())(prepared)
    open_shape = make_model([node("Relu", ["x"], ["y"])], {"x": X})
    open_shape.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    with pytest.raises(npu.NpuEmuError, match=r"shapes of <Prepared \(x: \[16, 16\]\)"):
        npu.load(open_shape).prepare(X)(jnp.ones((3, 16)))
    with pytest.raises(npu.NpuEmuError, match=r"'where'.*depends on data"):
        npu.load(make_model([node("NonZero", ["x"], ["y"], "where")], {"x": X})).prepare(X)

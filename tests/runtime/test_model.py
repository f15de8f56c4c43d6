import subprocess
import sys

import jax
import numpy as np
import pytest
from onnx.helper import make_node
from onnx.helper import make_node as node

import npu_emu as npu
from npu_emu.layout import unpack
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime

X, W, B = normal(2, 3, 5, 5), normal(18, 3, 3, 3), normal(18)


def network():
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], "conv"),
        node("Relu", ["c"], ["r"], "relu"),
        node("Resize", ["r", "", "scales"], ["big"], "resize"),
        node("Shape", ["big"], ["batch"], end=1),
        node("Concat", ["batch", "rest"], ["shape"], axis=0),
        node("Reshape", ["big", "shape"], ["y"], "flatten"),
    ]
    weights = {"w": W, "b": B, "scales": np.float32([1, 1, 2, 2]), "rest": np.array([-1])}
    model = make_model(nodes, {"x": X}, weights=weights)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


@pytest.fixture
def model():
    return npu.load(network(), precision="reference")


def test_members(model):
    assert (model.input_names, model.output_names) == (["x"], ["y"])
    assert model.params.keys() == {"w", "b"}
    np.testing.assert_array_equal(model.params["w"], W)


def test_symbolic_dimensions_are_bound_at_each_call(model):
    for x in (X, X[:1], X.astype(np.float64)):
        expected = run_onnxruntime(network(), {"x": x.astype(np.float32)})["y"]
        assert_close(model(x)["y"], expected)
        assert_close(model({"x": x})["y"], expected)


def test_apply_uses_the_parameters_that_it_is_given(model):
    doubled = {name: 2 * array for name, array in model.params.items()}
    assert_close(jax.jit(model.apply)(doubled, {"x": X})["y"], 2 * model(X)["y"])
    mapped = jax.vmap(model.apply, (None, 0))(model.params, {"x": X[:, None]})["y"]
    assert_close(mapped[:, 0], model(X)["y"])


@pytest.mark.slow
@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B1"])
def test_gradient_in_fp16(soc):
    model = npu.load(network(), soc)
    slopes = jax.grad(lambda params: model.apply(params, X)["y"].sum())(model.params)
    active = model(X)["y"].reshape(2, 18, -1) > 0
    assert_close(slopes["b"], active.sum((0, 2), dtype=np.float32))


def test_lower_from_shapes_alone(model):
    nodes = model.lower({"x": jax.ShapeDtypeStruct((7, 3, 5, 5), np.float32)}).nodes
    assert [n.name for n in nodes if not n.inserted] == ["conv", "relu", "resize", "flatten"]
    assert nodes[1].outputs[0].shape == (7, 2, 3, 3, 16)


def test_trace(model):
    tensors = {node.name: outputs[0] for node, outputs in model.trace(X)}
    assert tensors["relu"].desc.format.name == "NC1HWC0"
    inner = npu.load(network(), precision="reference", outputs=["relu:0"])
    assert_close(unpack(tensors["relu"]), inner(X)["r"])
    assert_close(unpack(tensors["flatten"]), model(X)["y"])


def test_outputs_belong_to_the_caller(model):
    model(X)["y"][:] = 7
    assert model(X)["y"].min() == 0


def test_an_index_out_of_range_raises_but_is_clamped_by_apply():
    inputs = {"x": np.float32([1, 2, 3]), "i": np.array([-1, 3])}
    model = npu.load(make_model([node("Gather", ["x", "i"], ["y"], "pick")], inputs))
    with pytest.raises(npu.NpuEmuError, match=r"'pick'.*out of range"):
        model(inputs)
    assert model.apply({}, inputs)["y"].tolist() == [3, 3]


def test_a_size_that_depends_on_data_names_its_node_under_jit():
    inputs = {"x": np.float32([0, 2, 3])}
    model = npu.load(make_model([node("NonZero", ["x"], ["y"], "hits")], inputs))
    assert model(inputs)["y"].tolist() == [[1, 2]]
    assert model(np.float32([1, 0, 0]))["y"].tolist() == [[0]]
    assert ("hits", "NonZero") in [(n.name, n.op_type) for n in model.lower(inputs).nodes]
    with pytest.raises(npu.NpuEmuError, match=r"'hits'.*jax\.jit"):
        jax.jit(model.apply)({}, inputs)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model({"z": X}), "unknown input 'z'"),
        (lambda model: model(), "also needs the input 'x'"),
        (lambda model: model(X, X), "takes 1 inputs"),
        (lambda model: model(X[0]), "add a batch axis"),
        (lambda model: model(X.astype(np.int32)), "it is int32"),
        (lambda model: model.apply({"w": B}, X), "parameter 'w'"),
        (lambda model: jax.jit(model)(X), "model.apply"),
    ],
)
def test_refusals(model, call, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        call(model)


@pytest.mark.slow
def test_importing_changes_no_setting_and_makes_no_array():
    code = (
        "import jax; before = dict(jax.config.values); import npu_emu as npu; "
        "[getattr(npu, name) for name in npu.__all__]; "
        "assert before == jax.config.values; jax.config.update('jax_num_cpu_devices', 2); "
        "assert not jax.live_arrays()"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_profile_has_the_names_of_the_nodes():
    for first, second in (("stem", "head"), ("trunk", "neck")):
        nodes = [make_node("Tanh", ["x"], ["a"], first), make_node("Sin", ["a"], ["y"], second)]
        x = normal(3, 5)
        model = npu.load(make_model(nodes, {"x": x}))
        under_jit = jax.jit(model.apply).lower({}, x).as_text(debug_info=True)
        model(x)
        [(_, code)] = model.compiler.specialize(model.compiler.feeds(x))[0].stages[0]._segments
        own = code._outermost.lower([], [x]).as_text(debug_info=True)
        assert all(f"{name}/" in text for name in (first, second) for text in (under_jit, own))

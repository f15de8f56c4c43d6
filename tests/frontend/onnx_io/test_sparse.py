import numpy as np
import pytest
from onnx import helper, numpy_helper

import npu_emu as npu
from tests.support.oracle import make_model, normal, run_onnxruntime

X = {"x": normal(2, 3)}
ADD = helper.make_node("Add", ["x", "w"], ["y"], "add")


def sparse(indices, shape=(2, 3), values=(5, 7)):
    parts = (
        numpy_helper.from_array(np.float32(values), "w"),
        numpy_helper.from_array(np.int64(indices)),
    )
    return helper.make_sparse_tensor(*parts, shape)


def with_initializer(tensor):
    model = make_model([ADD], X)
    model.graph.sparse_initializer.append(tensor)
    return model


def with_constant(tensor):
    return make_model([helper.make_node("Constant", [], ["w"], sparse_value=tensor), ADD], X)


def in_a_branch(tensor):
    add = helper.make_node("Add", ["x", "w"], ["z"])
    output = helper.make_tensor_value_info("z", 1, [2, 3])
    branch = helper.make_graph([add], "branch", [], [output], sparse_initializer=[tensor])
    choose = helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    return make_model([choose], X, weights={"c": np.array(True)})


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=["flat", "coordinates"])
@pytest.mark.parametrize("build", [with_initializer, with_constant, in_a_branch])
def test_a_sparse_tensor_runs_as_a_dense_one(build, indices):
    model = build(sparse(indices))
    before = model.SerializeToString()
    y = npu.load(model, precision="reference")(X)["y"]
    assert y.tolist() == (X["x"] + np.float32([[0, 5, 0], [0, 0, 7]])).tolist()
    assert model.SerializeToString() == before


def test_one_with_no_values_is_zeros():
    model = npu.load(with_initializer(sparse([], values=[])))
    assert model.params["w"].tolist() == [[0, 0, 0], [0, 0, 0]]


def test_an_excerpt_holds_it(tmp_path):
    model = with_initializer(sparse([1, 5]))
    npu.save_nodes(npu.load(model), X, tmp_path, "add")
    assert (
        np.load(tmp_path / "expected.npz")["y"].tolist() == run_onnxruntime(model, X)["y"].tolist()
    )


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (sparse([1, 6]), "outside"),
        (sparse([-1, 2]), "outside"),
        (sparse([[0, 1], [0, 3]]), "outside"),
        (sparse([1]), "do not go with"),
        (sparse([1, 2], (10**7, 10**7)), "GiB"),
    ],
)
def test_a_malformed_one_is_named(tensor, message):
    with pytest.raises(npu.NpuEmuError, match=f"sparse tensor 'w': .*{message}"):
        npu.load(with_initializer(tensor))

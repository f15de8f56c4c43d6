import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import npu_emu as npu
from tests.support.oracle import make_model, normal

INPUTS = {"x": normal(2, 3)}


def network():
    """Its nodes have no names, and its weights are stored in several ways."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["p"]),
        helper.make_node("Add", ["p", "b"], ["y"]),
    ]
    model = make_model(nodes, INPUTS, weights={"w": normal(3, 4), "unused": np.int64([7])})
    model.graph.initializer.append(helper.make_tensor("b", TensorProto.FLOAT, [4], [1, 2, 3, 4]))
    model.graph.initializer.append(helper.make_tensor("n", TensorProto.INT4, [2], b"\x21", True))
    model.doc_string = "kept"
    return model


@pytest.mark.parametrize("options", [{}, {"outputs": ["p"], "output_dtype": "float16"}])
def test_the_unmodified_model_is_kept_whatever_happens_to_the_original(options):
    proto = network()
    model = npu.load(proto, **options)
    assert proto == network()
    proto.graph.Clear()
    kept = model.compiler.source.file.to_proto()
    assert kept.SerializeToString() == network().SerializeToString()


def test_nodes_can_be_saved_after_the_file_is_gone(tmp_path):
    onnx.save(network(), tmp_path / "m.onnx")
    model = npu.load(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").unlink()
    npu.save_nodes(model, INPUTS, tmp_path / "excerpt", "MatMul_0")
    expected = INPUTS["x"] @ normal(3, 4)
    np.testing.assert_allclose(np.load(tmp_path / "excerpt/expected.npz")["p"], expected, 1e-5)

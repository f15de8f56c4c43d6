import numpy as np
import pytest
from onnx import helper, numpy_helper

from npu_emu import NpuEmuError, backend
from tests.support.oracle import make_model

A, B = np.float32([1e5, 2049]), np.float32([3, 1])
MODEL = make_model([helper.make_node("Sub", ["a", "b"], ["a/minus:b"])], {"a": A, "b": B})


@pytest.mark.parametrize("inputs", [[A, B], {"b": B, "a": A}, (numpy_helper.from_array(A), B)])
def test_runs_at_reference_precision(inputs):
    outputs = backend.prepare(MODEL, rtol=1e-3).run(inputs)
    np.testing.assert_array_equal(outputs[0], A - B, strict=True)
    assert outputs["a/minus:b"] is outputs[0]


def test_run_node_skips_absent_inputs():
    [y] = backend.run_node(helper.make_node("Clip", ["x", "", "high"], ["y"]), [B, np.float32(2)])
    assert y.tolist() == [2, 1]


def test_run_node_in_an_old_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 4), np.float32)
    assert backend.run_node(node, [x])[0].max() == 1 / 4
    assert backend.run_node(node, [x], opset_version=11)[0].max() == 1 / 8


def test_refusals():
    assert backend.supports_device("CPU")
    assert not backend.is_compatible(MODEL, "CUDA:0")
    with pytest.raises(NpuEmuError, match="device is CPU"):
        backend.run_model(MODEL, [A, B], "CUDA")
    with pytest.raises(NpuEmuError, match="takes 2 inputs"):
        backend.run_node(MODEL.graph.node[0], [A])

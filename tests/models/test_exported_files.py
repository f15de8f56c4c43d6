"""Small files from other projects' test suites."""

import numpy as np
import onnx
import pytest

import npu_emu as npu
from npu_emu.checks.data.inputs import random_sample
from tests.support.oracle import assert_close, assert_matches_onnxruntime, normal

RUN_BY_ONNXRUNTIME = [
    "migraphx/external_data_test",
    "migraphx/mnist-8",
    "migraphx/nms_test",
    "migraphx/roialign_default_test",
    "migraphx/spacetodepth_simple_test",
    "migraphx/spacetodepth_test",
    "polygraphy/empty_tensor_expand",
    "polygraphy/inp_dim_val_not_set",
    "polygraphy/loop",
    "polygraphy/nonzero",
    "polygraphy/qdq_conv",
    "polygraphy/residual_block",
    "polygraphy/roialign",
    "polygraphy/scan",
    "polygraphy/unsorted",
]

# In place of random values, where those are out of range or leave the result undefined.
VALID = {
    "nms_test": {
        "max_output_boxes_per_class": np.int64([4]),
        "iou_threshold": np.float32([0.1]),
        "score_threshold": np.float32([-1]),
    },
    "inp_dim_val_not_set": {"X": normal(4, 2, 3)},
    "roialign": {"batch_indices": np.zeros(3, np.int64)},
}


def sample_for(path):
    return random_sample(npu.load(path).compiler.inputs, seed=1) | VALID.get(path.stem, {})


@pytest.mark.parametrize("name", RUN_BY_ONNXRUNTIME)
def test_matches_onnxruntime(test_data, name):
    path = test_data / f"models/{name}.onnx"
    assert_matches_onnxruntime(path, sample_for(path), tolerance=1e-4)


def test_bf16_matmul(test_data):
    path = test_data / "models/polygraphy/matmul.bf16.onnx"
    graph, inputs = onnx.load(path).graph, sample_for(path)
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    a, b = ((inputs | stored)[name] for name in graph.node[0].input)
    [actual] = npu.load(path, precision="reference")(inputs).values()
    assert_close(actual, (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype), 2**-8)


@pytest.mark.parametrize(
    "name",
    [
        "migraphx/spacetodepth_invalid_blocksize_test",
        "migraphx/spacetodepth_nondivisibility_test",
        "polygraphy/custom_op_node",
    ],
)
def test_refused(test_data, name):
    path = test_data / f"models/{name}.onnx"
    with pytest.raises(npu.NpuEmuError):
        npu.load(path)(sample_for(path))


def test_all_unsupported_kinds_are_named_at_once(test_data):
    model = onnx.load(test_data / "models/tiny_gpt2/past.onnx")
    custom = [node for node in model.graph.node if node.domain == "com.microsoft"]
    for node in custom:
        node.op_type = f"Unheard{node.op_type}"
    kinds = {node.op_type for node in custom}
    with pytest.raises(npu.NpuEmuError) as refusal:
        npu.load(model)
    assert len(kinds) == 4
    assert all(f"com.microsoft::{kind} x" in str(refusal.value) for kind in kinds)

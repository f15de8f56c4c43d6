"""Whole models that onnxruntime's tools have fused or quantised."""

import numpy as np
import onnx
import onnxruntime
import pytest

import npu_emu as npu
from tests.editing.adapting.support import assert_equal_in_onnxruntime, obstacles_to_atc, rewritten
from tests.support.data import minilm
from tests.support.oracle import assert_matches_onnxruntime, normal

pytestmark = [pytest.mark.models, pytest.mark.slow]


def gpt2_inputs(new, past):
    """The second sample is padded on the left."""
    mask = np.ones((2, past + new), np.int32)
    mask[1, :2] = 0
    return {
        "input_ids": np.random.default_rng(0).integers(0, 1000, (2, new), np.int32),
        "position_ids": np.tile(np.arange(past, past + new, dtype=np.int32), (2, 1)),
        "attention_mask": mask,
        **{f"past_{layer}": normal(2, 2, 4, past, 8, seed=layer) for layer in range(5)},
    }


def test_tiny_gpt2(test_data):
    path = test_data / "models/tiny_gpt2/past.onnx"
    prompt, step = gpt2_inputs(5, 0), gpt2_inputs(1, 4)
    assert_matches_onnxruntime(path, prompt)
    assert not npu.check_conversion(path).ok
    new, _, _ = rewritten(onnx.load(path))
    assert obstacles_to_atc(new, step) == []
    for inputs in (prompt, step):
        assert_equal_in_onnxruntime(new, path, inputs)


def test_optimised_minilm(tmp_path):
    options, path = onnxruntime.SessionOptions(), tmp_path / "optimised.onnx"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(str(minilm()), options, providers=["CPUExecutionProvider"])
    model = onnx.load(path)
    assert {"BiasGelu", "LayerNormalization"} <= {node.op_type for node in model.graph.node}
    mask = (np.arange(12) < np.array([[12], [8]])).astype(np.int64)
    ids = np.random.default_rng(0).integers(1000, 20000, mask.shape)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}
    assert_matches_onnxruntime(path, inputs)
    new, _, _ = rewritten(model)
    assert obstacles_to_atc(new, inputs) == []
    assert_equal_in_onnxruntime(new, path, inputs)

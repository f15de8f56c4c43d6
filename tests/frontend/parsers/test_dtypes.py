"""A file whose tensors are all fp16, bf16 or float64, against onnxruntime on its float32 twin."""

import numpy as np
import pytest
from onnx.helper import make_node

import npu_emu as npu
from npu_emu.target.numerics.dtypes import BFLOAT16, is_float
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime

NODES = [
    make_node("Conv", ["x", "filter"], ["a"], pads=[1] * 4),
    make_node("InstanceNormalization", ["a", "gamma", "gamma"], ["b"]),
    make_node("Resize", ["b", "", "", "sizes"], ["c"], mode="linear"),
    make_node("HardSwish", ["c"], ["d"]),
    make_node("ReduceL2", ["d"], ["e"], axes=[3], keepdims=0),
    make_node("GRU", ["e", "w", "r"], ["f"], hidden_size=4),
    make_node("Einsum", ["f", "r"], ["y"], equation="tdbh,dgh->bg"),
]
ARRAYS = {
    "x": normal(2, 3, 4, 4),
    "filter": normal(18, 3, 3, 3),
    "gamma": normal(18),
    "w": normal(1, 12, 6) / 8,
    "r": normal(1, 12, 4),
}


def model_in(dtype):
    """Its numbers are bf16 ones, which the other types hold exactly."""
    weights = {name: x.astype(BFLOAT16).astype(dtype) for name, x in ARRAYS.items()}
    inputs = {"x": weights.pop("x")}
    return make_model(NODES, inputs, weights=weights | {"sizes": [2, 18, 6, 6]}), inputs


@pytest.mark.parametrize(
    ("dtype", "precision", "on_device", "tolerance"),
    [
        (np.float16, "reference", [np.float16], 4e-3),
        (BFLOAT16, "allow_fp32_to_bf16", [BFLOAT16, np.float32], 3e-2),  # InstanceNorm has no bf16.
        (BFLOAT16, "force_fp16", [np.float16], 8e-3),
        (np.float64, "force_fp16", [np.float64], 1e-5),
    ],
)
def test_a_model_in(dtype, precision, on_device, tolerance):
    model, inputs = model_in(dtype)
    loaded, expected = npu.load(model, precision=precision), run_onnxruntime(*model_in(np.float32))
    y = loaded(inputs)["y"]
    assert y.dtype == dtype
    assert_close(y.astype(np.float32), expected["y"], tolerance)
    results = [d for node in loaded.lower(inputs).nodes if not node.inserted for d in node.outputs]
    assert {d.dtype for d in results if is_float(d.dtype)} == set(map(np.dtype, on_device))

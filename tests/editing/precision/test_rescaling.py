import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import npu_emu as npu
from tests.editing.adapting.support import SOC, node, op_types
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime

ROWS = normal(8, 16)


def overflowing(op_type, x, *stored, **attributes):
    """A product beyond fp16's range, which a later node brings back.

    It has two readers, since ATC hands a lone one in float32 the unrounded sums.
    """
    weights = {f"w{at}": array for at, array in enumerate(stored)}
    product = node(op_type, " ".join(["x", *weights] if stored else "xx"), "product", **attributes)
    nodes = [
        product,
        node("Neg", "product", "turned"),
        node("Max", "product turned", "size"),
        node("Mul", "size small", "y"),
    ]
    return make_model(nodes, {"x": x}, weights={**weights, "small": np.float32(1e-3)}), {"x": x}


CASES = {
    "weight": overflowing("MatMul", ROWS * 3000, normal(16, 16) * 30),
    "bias": overflowing("Gemm", ROWS * 3000, normal(16, 16) * 30, normal(16) * 1e5, alpha=2.0),
    "operand": overflowing("MatMul", ROWS * 1e8, normal(16, 16) * 1e-3),
    "no weight": overflowing("MatMul", normal(16, 16) * 400),
    "conv": overflowing(
        "Conv", normal(1, 4, 6, 6) * 3000, normal(8, 4, 3, 3) * 30, normal(8) * 1e4, pads=[1] * 4
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_overflowing_product_passes(name, tmp_path):
    model, inputs = CASES[name]
    report = npu.adapt(model, inputs, tmp_path / "new.onnx", SOC)
    assert report.ok
    assert [(change.kind, change.node) for change in report.changes] == [("rescale", "product")]
    kept = report.keep_dtype_file.read_text().splitlines()
    assert kept == report.keep_dtype
    assert f"--keep_dtype={report.keep_dtype_file}" in report.atc_command

    expected = run_onnxruntime(model, inputs)["y"]
    assert_close(run_onnxruntime(report.output, inputs)["y"], expected, 1e-6)

    def error(path, **options):
        return np.linalg.norm(npu.load(path, SOC, **options)(inputs)["y"] - expected)

    size = np.linalg.norm(expected)
    assert error(report.output, keep_dtype=kept, fusion=True) < 2e-3 * size
    assert error(model, keep_dtype=["turned", "size", "y"]) > 0.1 * size


def test_a_small_weight_is_spared(tmp_path):
    model, inputs = overflowing(
        "MatMul", np.full((8, 4096), 3e4, np.float32), np.full((4096, 8), 1e-3, np.float32)
    )
    report = npu.adapt(model, inputs, tmp_path / "new.onnx", SOC)
    new = onnx.load(report.output)
    assert (report.ok, op_types(new)) == (True, ["Mul", "MatMul", "Mul", "Neg", "Max", "Mul"])
    weight = next(numpy_helper.to_array(t) for t in new.graph.initializer if t.dims == [4096, 8])
    assert weight.min() == np.float32(1e-3)


def test_a_chip_with_a_float32_cube_keeps_the_product(tmp_path):
    report = npu.adapt(*CASES["weight"], tmp_path / "new.onnx", "Ascend910B1")
    assert (report.ok, report.changes) == (True, [])
    assert "product" in report.keep_dtype

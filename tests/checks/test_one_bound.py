"""The checks of tilings, gradients and golden data give one verdict on one result."""

from pathlib import Path

import numpy as np
import pytest

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import unpack
from tests.support.oracle import normal

X = normal(8, 48, dtype=np.float16)


def by_golden(folder, file, result, **demands):
    results = folder.with_name("results")
    results.mkdir(exist_ok=True)
    result.tofile(results / file)
    return npu.verify_golden(folder, results, only=[file], **demands).ok


@pytest.mark.parametrize(
    ("factor", "rtol", "ok"),
    [
        (1, None, True),
        (1.02, None, False),
        (1.02, 0.025, True),
        (1.06, 0.025, False),
        (1.001, 1e-5, False),  # A tolerance replaces the bound, so it can tighten it too.
    ],
)
def test_rtol_has_one_meaning(factor, rtol, ok, tmp_path):
    def backward(x, dy):
        return ((dy.astype(float) * np.exp(x.astype(float)) * factor).astype("e"),)

    golden, y = tmp_path / "golden", (np.exp(X.astype(float)) * factor).astype("e")
    npu.write_golden(ops.Exp(), [X], golden)
    [dx] = backward(X, np.fromfile(golden / "dy_y.bin", "e").reshape(X.shape))
    verdicts = [
        npu.check_tiling(ops.Exp(), [X], 2, actual=y, rtol=rtol).ok,
        by_golden(golden, "output_y.bin", y, rtol=rtol),
        by_golden(golden, "gradient_x.bin", dx, rtol=rtol),
        npu.check_gradients(ops.Exp(), [X], backward, rtol=rtol).ok,
    ]
    assert verdicts == [ok] * 4


@pytest.mark.parametrize(
    ("partial_dtype", "intermediates", "ok"),
    [("float32", None, True), ("float16", None, False), ("float16", "sums", True)],
)
def test_a_products_partial_sums(partial_dtype, intermediates, ok, tmp_path):
    a, b = normal(32, 256, dtype=np.float16), normal(256, 32, seed=1, dtype=np.float16)
    total = np.zeros((32, 32), partial_dtype)
    for k in range(0, 256, 32):
        total += (a[:, k : k + 32].astype("f") @ b[k : k + 32].astype("f")).astype(partial_dtype)
    y, op, golden = npu.layout.pack(total.astype("e"), "FRACTAL_NZ"), ops.MatMulV2(), tmp_path / "g"
    npu.write_golden(op, [a, b], golden, gradients=False, intermediates=intermediates)
    assert by_golden(golden, "output_y.bin", np.asarray(y.data)) is ok
    assert npu.check_tiling(op, [a, b], {"K": 8}, actual=y, intermediates=intermediates).ok is ok


def test_a_result_that_is_one_step_off_throughout_fails_though_each_element_is_close(tmp_path):
    y = np.nextafter(np.exp(X.astype(float)).astype("e"), np.float16(99))
    npu.write_golden(ops.Exp(), [X], tmp_path / "g", gradients=False, intermediates="none")
    assert not by_golden(tmp_path / "g", "output_y.bin", y)
    assert not npu.check_tiling(ops.Exp(), [X], 2, actual=y, intermediates="none").ok


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("factor", [1, 1.05])
def test_the_devices_own_backward_passes_since_statistics_get_no_dy(dtype, factor, tmp_path):
    forward, golden = ops.LayerNorm(epsilon=1e-5), tmp_path / "golden"
    inputs = [normal(*shape, seed=n, dtype=dtype) for n, shape in enumerate([(16, 64), [64], [64]])]

    def backward(x, gamma, beta, dy, *_):
        _, mean, variance = forward(x, gamma, beta)
        gradients = ops.LayerNormGrad(epsilon=1e-5)(dy, x, variance, mean, gamma)
        return tuple(np.asarray(unpack(gradient)) * factor for gradient in gradients)

    npu.write_golden(forward, inputs, golden)
    dx, _, _ = backward(*inputs, np.fromfile(Path(golden, "dy_y1.bin"), dtype).reshape(16, 64))
    assert by_golden(golden, "gradient_x.bin", dx) is (factor == 1)
    assert npu.check_gradients(forward, inputs, backward).ok is (factor == 1)

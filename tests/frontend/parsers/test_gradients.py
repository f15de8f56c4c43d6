"""jax.grad through ND nodes, against finite differences of onnxruntime."""

import jax
import numpy as np
import pytest

import npu_emu as npu
from tests.support.nodes import case, integers, ints, scalar
from tests.support.oracle import normal, run_onnxruntime

X = normal(2, 3, 4)
SPACED = np.argsort(normal(24)).reshape(2, 3, 4).astype(np.float32)
ROWS = np.int64([[1, 2], [0, 1]])

CASES = [
    case("GatherND", 13, X, ROWS),
    case("GatherElements", 13, X, integers(0, 3, 2, 5, 4), axis=1),
    case("ScatterND", 13, X, ROWS, normal(2, 4)),
    case(
        "ScatterND", 16, X, ROWS[[0, 0]], np.float32([[0, 0, 2, 3], [0, 1, 2, 1]]), reduction="mul"
    ),
    case(
        "ScatterElements",
        18,
        SPACED,
        integers(0, 3, 2, 1, 4),
        SPACED[::-1, :1] + 0.5,
        axis=1,
        reduction="max",
    ),
    case("TopK", 11, SPACED, ints(2), largest=0, outputs=2),
    case("Compress", 11, X, np.array([True, False, True]), axis=1),
    case("Where", 16, X > 0, X, normal(4)),
    case("Tile", 13, X, ints(2, 1, 2)),
    case("Trilu", 14, X),
    case("Elu", 13, np.float32([-2, -0.5, 1, 200])),
    case("Einsum", 12, X, normal(4, 2), equation="bij,jk->bk"),
    case("Det", 11, normal(2, 3, 3)),
    case("GridSample", 16, normal(1, 2, 3, 4), normal(1, 2, 2, 2) / 2, mode="bicubic"),
    case("AffineGrid", 20, normal(1, 2, 3), ints(1, 1, 2, 3)),
    case("STFT", 17, normal(1, 12, 1), scalar(2, np.int64), normal(4)),
    case("MaxPool", 12, SPACED, kernel_shape=[2], outputs=2),
    case("BatchNormalization", 15, X, *np.abs(normal(4, 3)), training_mode=1, outputs=3),
    case("GRU", 14, X, normal(1, 6, 4), normal(1, 6, 2), normal(1, 12), hidden_size=2),
    case("LSTM", 14, X, normal(1, 8, 4), normal(1, 8, 2), None, np.int32([2, 1, 2]), hidden_size=2),
    case("DequantizeLinear", 13, integers(0, 9, 2, 3, dtype=np.uint8), normal(3)),
]


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [pytest.param("reference", 2e-3, marks=pytest.mark.slow), ("force_fp16", 1e-2)],
)
@pytest.mark.parametrize(("model", "inputs"), CASES)
def test_directional_derivative(model, inputs, precision, tolerance):
    loaded = npu.load(model, precision=precision)
    varied = {name: x for name, x in inputs.items() if x.dtype == np.float32}
    cotangent = normal(*run_onnxruntime(model, inputs)["out0"].shape, seed=1)
    gradients = jax.grad(lambda xs: (loaded.apply({}, inputs | xs)["out0"] * cotangent).sum())(
        varied
    )
    steps = {name: 5e-3 * normal(*x.shape, seed=2) for name, x in varied.items()}
    ahead, behind = (
        run_onnxruntime(model, inputs | {n: x + sign * steps[n] for n, x in varied.items()})["out0"]
        for sign in (1, -1)
    )
    terms = np.concatenate([(gradients[name] * step).ravel() for name, step in steps.items()])
    assert (
        abs(terms.sum() - ((ahead - behind) * cotangent).sum() / 2) < tolerance * abs(terms).sum()
    )

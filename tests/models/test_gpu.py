"""The GPU path: on a GPU where there is one, and otherwise what its lowered program shows."""

import os
import re
import subprocess
import sys

import jax
import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node

import npu_emu as npu
from npu_emu import demo
from tests.support.data import minilm
from tests.support.networks import image_input, light_network, token_inputs
from tests.support.oracle import assert_close, make_model, normal

needs_gpu = pytest.mark.skipif(
    not os.environ.get("NPU_EMU_REQUIRE_GPU"), reason="`make test-gpu` runs this on a GPU"
)
INPUTS = {"x": normal(1, 8, 6, 6)}
PRODUCTS = make_model(
    [node("Conv", ["x", "w"], ["c"]), node("Exp", ["c"], ["e"]), node("MatMul", ["e", "m"], ["y"])],
    INPUTS,
    weights={"w": normal(8, 8, 3, 3) / 9, "m": normal(4, 5)},
)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Gives the lines of the StableHLO that would be compiled for CUDA."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()

    def program(**options):
        model = npu.load(PRODUCTS, fusion=False, **options)
        traced = jax.jit(model.apply).trace(model.params, INPUTS)
        return traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()

    yield program
    jax.clear_caches()


def products(lines):
    return [line for line in lines if "stablehlo.convolution" in line or "dot_general" in line]


def test_float32_products_are_never_tf32(as_on_a_gpu):
    lines = products(as_on_a_gpu(precision="reference"))
    assert len(lines) == 2
    assert all(line.count("HIGHEST") == 2 for line in lines)


@pytest.mark.parametrize(("mode", "narrow"), [("force_fp16", "f16"), ("mixed_bfloat16", "bf16")])
def test_narrow_products_accumulate_in_float32(as_on_a_gpu, mode, narrow):
    convolution, dot = products(as_on_a_gpu(precision=mode))
    assert f"lhs_precision_type = {narrow}" in dot
    assert "accumulation_type = f32" in dot
    assert all(line.endswith("xf32>") for line in (convolution, dot))


def test_each_narrowing_has_a_rounding_step_that_xla_cannot_remove(as_on_a_gpu):
    lines = as_on_a_gpu()
    # JAX narrows the factors of a tensor-core dot again, which changes no value.
    dot = lines.index(products(lines)[-1])
    assert all("xf16>" in line for line in lines[dot - 2 : dot])
    del lines[dot - 2 : dot]
    casts = [line for line in lines if re.search(r"convert.*xf32>\) -> .*xf16>", line)]
    assert len(casts) == sum("reduce_precision" in line for line in lines) >= 6


@needs_gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("reference", 1e-4), ("force_fp16", 2e-2)])
@pytest.mark.parametrize("name", ["demo", "resnet50", "shufflenet", "minilm"])
def test_a_gpu_agrees_with_the_cpu(tmp_path, name, precision, tolerance):
    assert jax.default_backend() == "gpu"
    if name in ("demo", "minilm"):
        pair = (
            (demo.detector(), demo.inputs())
            if name == "demo"
            else (onnx.load(minilm()), token_inputs(2, 32))
        )
    else:
        pair = (network := light_network(name)), image_input(network)
    onnx.save(pair[0], tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", **pair[1])
    line = f"-m npu_emu run m.onnx --input x.npz --precision_mode {precision} --output cpu"
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, *line.split()], cwd=tmp_path, env=on_cpu, check=True)
    for output, actual in npu.load(pair[0], precision=precision)(pair[1]).items():
        assert_close(actual, np.load(tmp_path / f"cpu/{output.replace('/', '_')}.npy"), tolerance)

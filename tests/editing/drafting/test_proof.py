import numpy as np
import pytest

import npu_emu as npu
from npu_emu.editing.adapting import pipeline
from npu_emu.editing.drafting.rules import Rule
from tests.editing.adapting.support import SOC, node
from tests.support.oracle import make_model, normal

X = normal(4, 16)


def tanh_form(site):
    return site.again(approximate="tanh") if not site.get("approximate") else None


def one_wrong_element(site):
    factors = np.ones_like(X)
    factors[2, 3] = 1.01
    return site.op("Mul", site.input(0), factors)


def wrong_on_large_values(site):
    return site.op("Min", site.input(0), site.scalar(50))


def wrong_shape(site):
    return site.op("Transpose", site.input(0), perm=[1, 0])


def not_a_number(site):
    return site.op("Mul", site.op("Sqrt", site.input(0)), site.op("Sqrt", site.input(0)))


def cannot_run(site):
    return site.op("Add", site.input(0), np.zeros(5, np.float32))


@pytest.mark.parametrize(
    ("op_type", "fault"),
    [
        ("Gelu", tanh_form),
        *(
            ("Identity", fault)
            for fault in (
                one_wrong_element,
                wrong_on_large_values,
                wrong_shape,
                not_a_number,
                cannot_run,
            )
        ),
    ],
)
def test_a_wrong_rewrite_fails_and_writes_nothing(op_type, fault, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "RULES", (Rule(op_type, "replace", "", fault), *pipeline.RULES))
    model = make_model([node(op_type, "x", "y")], {"x": X}, opset=20)
    report = npu.adapt(model, [X, X * 100], tmp_path / "new.onnx", SOC)
    assert (report.ok, report.output, report.atc_command) == (False, None, "")
    assert report.proof.fault in str(report)
    assert list(tmp_path.iterdir()) == []


def test_rounding_that_a_model_magnifies_is_no_fault(tmp_path):
    nodes = [node("GroupNormalization", "x scale bias", "y", num_groups=2)]
    x, stored = X.reshape(1, 4, 16) + 3000, {"scale": normal(4), "bias": normal(4, seed=1)}
    model = make_model(nodes, {"x": x}, weights=stored, opset=21)
    assert npu.adapt(model, x, tmp_path / "new.onnx", "Ascend910B1", "origin").proof.ok


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_right_rewrite_passes(dtype, tmp_path):
    x = X.astype(dtype)
    model = make_model([node("Gelu", "x", "y")], {"x": x}, opset=20)
    report = npu.adapt(model, (x * n for n in (1, 3, 100)), tmp_path / "new.onnx", SOC)
    assert (report.ok, report.proof.samples, report.comparison.samples) == (True, 3, 3)

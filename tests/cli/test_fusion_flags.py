import numpy as np
import onnx
import pytest

from tests.support.faults import step
from tests.support.oracle import make_model

X = np.linspace(-4, 4, 64, dtype="f")


@pytest.fixture(autouse=True)
def _gelu_in_parts(tmp_path):
    nodes = [
        step("Div", "x root", "scaled"),
        step("Erf", "@scaled", "erf"),
        step("Add", "@erf one", "shifted"),
        step("Mul", "x @shifted", "product"),
        step("Mul", "@product half", "y"),
    ]
    weights = dict(zip(("root", "one", "half"), np.float32([2**0.5, 1, 0.5])))
    onnx.save(make_model(nodes, {"x": X}, weights=weights), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "off.cfg").write_text("GeluONNXFusionPass:off\n")
    (tmp_path / "fast.ini").write_text("[ByOpType]\nGelu=high_performance\n")


@pytest.mark.parametrize(
    ("flags", "is_fused"),
    [
        ("", True),
        ("--fusion=false", False),
        ("--precision_mode=reference", False),
        ("--fusion", True),
        ("--oo_level=O3", True),
        ("--oo_level=O1", False),
        ("--fusion_switch_file=off.cfg", False),
        ("--fusion_switch_file=off.cfg --optimization_switch=GeluONNXFusionPass:on", True),
    ],
)
def test_switches(cli, flags, is_fused):
    status, out, _ = cli(f"inspect m.onnx {flags}")
    assert (status, "Erf" not in out) == (0, is_fused)


@pytest.mark.parametrize(
    ("flags", "is_fast"),
    [
        ("--op_select_implmode=high_performance", False),
        ("--op_select_implmode=high_performance --optypelist_for_implmode=Gelu", True),
        ("--op_select_implmode=high_performance_for_all", True),
        ("--op_select_implmode=high_precision_for_all --op_precision_mode=fast.ini", True),
    ],
)
def test_implementation_modes(cli, flags, is_fast):
    assert cli(f"run m.onnx --input x.npy --output out --fusion {flags}")[0] == 0
    accurate = X / (1 + np.exp(-1.5957691 * (X + 0.044715 * X**3)))
    assert (np.abs(np.load("out/y_out.npy") - accurate).max() > 0.01) == is_fast


def test_a_bad_switch_is_named(cli):
    status, _, err = cli("run m.onnx --optimization_switch=GeluFusionPass")
    assert (status, "--optimization_switch" in err) == (2, True)


def test_a_mode_for_an_unknown_node_is_named(cli, tmp_path):
    (tmp_path / "typo.ini").write_text("[ByNodeName]\nprodcut=high_performance\n")
    assert "'prodcut'" in cli("inspect m.onnx --op_precision_mode=typo.ini")[2]

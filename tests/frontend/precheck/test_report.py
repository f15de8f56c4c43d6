import pytest
from onnx.helper import make_node

import npu_emu as npu
from tests.support.nodes import one_node
from tests.support.oracle import make_model, normal


def test_a_thousand_findings_print_in_a_few_lines_after_the_verdict():
    nodes = [make_node(f"Own{at % 200}", [f"t{at}"], [f"t{at + 1}"]) for at in range(1000)]
    report = npu.check_conversion(make_model(nodes, {"t0": normal(2)}))
    lines = str(report).splitlines()
    assert lines[0].startswith("ATC would refuse this model for Ascend910B1: 1,000 error(s)")
    assert len(lines) < 20
    assert "and 960 more" in lines[-1]
    assert len(report.to_dict()["findings"]) == 1000


@pytest.mark.parametrize(
    ("op_type", "attributes", "verdict"),
    [
        ("Relu", {}, "No known obstacle"),
        ("Shape", {"start": 1}, "see the warnings"),
        ("NPUOwn", {}, "is unknown"),
    ],
)
def test_the_verdict_claims_no_more_than_is_known(op_type, attributes, verdict):
    report = npu.check_conversion(one_node(op_type, 17, normal(2, 2), **attributes)[0])
    assert report.ok
    assert verdict in str(report).splitlines()[0]


def test_names_stay_text():
    report = npu.check_conversion(one_node("[red]n<b>\x1b[2J", 17, normal(2))[0])
    assert "[red]n" in str(report)
    assert "\x1b" not in str(report)
    assert "&lt;b&gt;" in report._repr_html_()

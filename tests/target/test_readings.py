from pathlib import Path

import pytest

import npu_emu.frontend  # noqa: F401  (Its parsers import every operator.)
from npu_emu import Numerics
from npu_emu.ops.core.registry import op_classes
from npu_emu.target.atc.fusions import PASSES
from npu_emu.target.numerics import REFERENCE
from npu_emu.target.readings import READINGS
from tests.support.steps import SOCS

FIDELITY = (Path(__file__).parents[2] / "docs/fidelity.md").read_text()


@pytest.mark.parametrize("name", READINGS)
def test_a_reading_changes_some_chip_and_is_in_the_manual(name):
    reading, chips = READINGS[name], [Numerics(soc) for soc in SOCS.values()]
    assert {*reading.op_types} <= op_classes().keys()
    assert REFERENCE.under(reading) is REFERENCE
    assert (reading.fusion_off or f"`{name}`") in FIDELITY
    if reading.fusion_off:
        assert (PASSES[reading.fusion_off].release, reading.changes) == ("2022", {})
    for field, swaps in reading.changes.items():
        assert any(getattr(n.under(reading).forms, field) != getattr(n.forms, field) for n in chips)
        for form in swaps:
            assert any(form in str(getattr(numerics.forms, field)) for numerics in chips)


def test_numerics_stay_equal_where_a_reading_cannot_matter():
    reading, numerics = READINGS["layer_norm_v3"], Numerics()
    other = numerics.under(reading)
    assert other != numerics
    assert (other.for_op_type("LayerNorm"), other.for_op_type("Conv2D")) == (other, numerics)
    assert Numerics("Ascend310").under(reading) == Numerics("Ascend310")


def test_the_formulas_keep_a_chips_dtypes_and_meanings():
    forms = Numerics().by_formula().forms
    assert (forms.softmax, forms.cast_wraps) == ("formula", False)
    assert (forms.grid_sample, forms.nms_is_inclusive) == ("float32", True)

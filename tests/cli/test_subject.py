import pytest

import npu_emu as npu
from npu_emu import ops
from npu_emu.cli.flags import ChipFlags, ModelFlags
from npu_emu.cli.subject import OpFlags, find_subject


def found(name, chip=None):
    return find_subject(name, chip or ChipFlags(), ModelFlags(), OpFlags()).target


@pytest.mark.parametrize("name", ["RmsNorm", "DynamicQuant", "FastGelu"])
def test_a_name_is_the_documented_operator_with_and_without_the_prefix(name):
    assert found(name) == found(f"ops.{name}") == getattr(ops, name)()


def test_a_plugin_takes_the_bare_name_alone():
    class Exp(ops.Elementwise):
        def compute(self, x):
            return x

    try:
        assert (type(found("Exp")), type(found("ops.Exp"))) == (Exp, ops.Exp)
    finally:
        Exp.__name__ = "_Retired"  # A class stays registered until it is collected.


def test_a_mix_list_with_an_unknown_op_type_is_refused(tmp_path):
    path = tmp_path / "mix.json"
    path.write_text('{"black-list": {"to-add": ["Rellu"]}}')
    with pytest.raises(npu.NpuEmuError, match="did you mean Relu"):
        found("Relu", ChipFlags(precision_mode="allow_mix_precision", modify_mixlist=path))

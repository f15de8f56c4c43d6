import ast
import csv
from dataclasses import MISSING, fields, replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import parser

import npu_emu as npu
from npu_emu import ops, tiling
from npu_emu.target.architectures import ARCHITECTURES, Architecture, KernelForms
from npu_emu.target.chips import CHIPS, KIB, MIB

TABLES = {"architectures.py", "chips.py", "kernels.py"}


def test_no_figure_of_a_chip_has_a_default():
    records = npu.Chip, Architecture, KernelForms
    assert [f.name for cls in records for f in fields(cls) if f.default is not MISSING] == []


def test_no_code_outside_the_tables_knows_a_generation_by_name():
    def names_one(node):
        is_name = isinstance(node, ast.Constant) and node.value in ARCHITECTURES
        return is_name or (isinstance(node, ast.Attribute) and node.attr == "generation")

    sources = Path(npu.__file__).parent.rglob("*.py")
    found = {p.name for p in sources if any(map(names_one, ast.walk(ast.parse(p.read_bytes()))))}
    assert found == TABLES


def test_sizes_and_clocks_are_those_of_the_platform_files(test_data):
    lines = (test_data / "spec/chips.tsv").read_text().splitlines()
    rows = csv.DictReader((line for line in lines if line[0] != "#"), delimiter="\t")
    stated = {row["name"]: row for row in rows}
    assert CHIPS.keys() - stated.keys() == {"Ascend910_9363"}
    columns = {name: (f"{name}_kib", KIB) for name in ("ub", "l1", "l0a", "l0b", "l0c")}
    columns |= {name: (name, 1) for name in ("ai_cores", "vector_cores", "mhz")}
    columns |= {"l2": ("l2_mib", MIB), "l2_rate": ("l2", 1)}
    for name in CHIPS.keys() & stated.keys():
        for field, (column, unit) in columns.items():
            assert getattr(CHIPS[name], field) == int(stated[name][column]) * unit, (name, field)


def test_a_chip_of_your_own_follows_its_generation_and_survives_a_plans_file(tmp_path):
    mine = npu.Chip("mine", "310P", 4, 0, 128 * KIB, 512 * KIB, 128 * KIB)
    assert (mine.l0a, mine.mhz, npu.Numerics(mine).saturate) == (64 * KIB, 1060, True)
    inputs, fast = [npu.layout.TensorDesc((64, 64), "float16")], replace(mine, mhz=2000)
    tiling.make_plan(ops.Relu(), inputs, budget=fast).save(tmp_path / "plan.json")
    assert tiling.load_plan(tmp_path / "plan.json", ops.Relu(), inputs).budget.chip == fast


def test_an_unknown_generation_inherits_nothing():
    with pytest.raises(npu.NpuEmuError, match="unknown generation of chips '950'"):
        replace(CHIPS["Ascend910B1"], generation="950")


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B1"])
@pytest.mark.parametrize("op", [ops.MatMulV2(), ops.Add()], ids=str)
def test_an_operator_refuses_a_dtype_that_the_chip_lacks(op, soc):
    x = np.ones((16, 16), ml_dtypes.float8_e4m3fn)
    with pytest.raises(npu.NpuEmuError, match=f"{soc} has no float8_e4m3fn"):
        op(x, x, numerics=npu.Numerics(soc))


def test_check_and_a_run_both_refuse_fp8():
    network = parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
        g (float[4] x) => (float[4] y) { t = Cast<to = 17>(x) y = Cast<to = 1>(t) }""")
    x = np.float32([1, 2, 3, 3.3])
    assert npu.load(network, precision="reference")(x)["y"].tolist() == [1, 2, 3, 3.25]
    with pytest.raises(npu.NpuEmuError, match="has no float8"):
        npu.load(network, fusion=False)(x)
    assert any("has no float8" in found.message for found in npu.check_conversion(network).findings)

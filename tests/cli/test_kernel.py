import json

import pytest

from npu_emu.cli import main
from tests.support.ascend_kernels import FOLDER, needs_compiler

OPERANDS = ["--operand", "1003:float16"] * 2


def run(file, *flags, count=1003):
    numbers = [word for number in (count, 128, 2) for word in ("--arg", str(number))]
    return main(
        ["kernel", str(file), "--entry", "add", *numbers, "--blocks", "2", *map(str, flags)]
    )


@pytest.mark.parametrize("suffix", ["py", pytest.param("cpp", marks=needs_compiler)])
def test_a_right_kernel_passes_and_leaves_its_files(suffix, tmp_path):
    trace, report = tmp_path / "trace.json", tmp_path / "report.json"
    flags = "--op", "Add", *OPERANDS, "--trace", trace, "--json", report
    assert run(FOLDER / f"elementwise.{suffix}", *flags) == 0
    assert json.loads(trace.read_text())["traceEvents"]
    assert json.loads(report.read_text())["run"]["findings"] == []


def test_a_lost_tail_and_another_operator_fail(capsys):
    assert run(FOLDER / "elementwise.py", "--op", "Add", *OPERANDS, count=1000) == 1
    assert "Nothing writes 3 of the 1,003 elements" in capsys.readouterr().out
    assert run(FOLDER / "elementwise.py", "--op", "Sub", *OPERANDS) == 1
    assert capsys.readouterr().out.startswith("FAIL: the kernel gives wrong results.")


def test_right_numbers_with_a_race_fail(tmp_path, capsys):
    source = (FOLDER / "elementwise.py").read_text()
    (racy := tmp_path / "racy.py").write_text(
        source.replace('"VECIN", "VECOUT"', '"VECIN", "VECIN"')
    )
    assert main(["golden", "Add", *OPERANDS, "--output", str(tmp_path / "golden")]) == 0
    capsys.readouterr()
    assert run(racy, "--golden", tmp_path / "golden") == 1
    printed = " ".join(capsys.readouterr().out.split())
    assert "no V_MTE3 event" in printed
    assert "PASS" not in printed


def test_the_kernels_file_is_no_output(tmp_path):
    (file := tmp_path / "add.py").write_text(source := (FOLDER / "elementwise.py").read_text())
    assert run(file, "--op", "Add", *OPERANDS, "--trace", file) == 2
    assert file.read_text() == source

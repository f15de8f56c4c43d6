import csv
import io

from npu_emu._base.reporting.reports import Command, Listing, Table, print_blocks

NAMES = ["<b>x</b>", "[red]x", "\x1b[2J", "=1+1"]


def test_names_stay_text_in_a_terminal_and_a_notebook():
    report = Listing("names", {}, "rows", [{"name": name} for name in NAMES])
    assert repr(report).split()[-4:] == ["<b>x</b>", "[red]x", r"\x1b[2J", "=1+1"]
    assert "&lt;b&gt;x&lt;/b&gt;" in report._repr_html_()
    assert [row["name"] for row in report.to_dict()["rows"]] == NAMES


def test_a_spreadsheet_gets_no_formula_but_keeps_negative_numbers():
    text = Table("", ["name", "value"], [["=1+1", -2.5], [" @a,b", None]]).as_csv()
    assert list(csv.reader(io.StringIO(text)))[1:] == [["'=1+1", "-2.5"], ["' @a,b", ""]]


def test_a_narrow_terminal_gets_a_command_on_one_line(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("COLUMNS", "20")
    command = "atc --model='a  b.onnx' --soc_version=Ascend310P3 --keep_dtype=a_keep_dtype.cfg"
    print_blocks(["Convert the new model with this:", Command(command)], terminal := Terminal())
    assert terminal.getvalue() == f"Convert the new\nmodel with this:\n{command}\n"

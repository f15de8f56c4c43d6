"""Reads op_summary.csv, in which msprof has a row for each kernel that ran."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from npu_emu._base.storage import PathLike, read_text
from npu_emu.errors import NpuEmuError, require

Shape = tuple[int, ...]

# Each column, with its other name in related files such as kernel_details.csv.
_COLUMNS = {
    "name": ("Op Name", "Name"),
    "op_type": ("OP Type", "Type"),
    "duration": ("Task Duration(us)", "Duration(us)"),
    "core": ("Task Type", "Accelerator Core"),
    "inputs": ("Input Shapes",),
    "outputs": ("Output Shapes",),
    "dtypes": ("Input Data Types",),
    "formats": ("Output Formats",),
}
_REQUIRED = ("name", "op_type", "duration")
_DTYPES = {"FLOAT": "float32", "FLOAT16": "float16", "BF16": "bfloat16", "INT8": "int8"}
_MOST_LINES_ABOVE_THE_HEADER = 20


class Run(NamedTuple):
    """One run of a kernel.

    Attributes:
        inputs, outputs: the shapes as stored, or None where the file does not give them.
        dtype: that of its first input, if it is one that decides a kernel's speed.
        format: that of its first output, or empty.
    """

    name: str
    op_type: str
    microseconds: float
    on_ai_cpu: bool
    inputs: tuple[Shape, ...] | None
    outputs: tuple[Shape, ...] | None
    dtype: str | None
    format: str


def read_op_summary(path: PathLike) -> list[Run]:
    """Columns are found by name, since the profiler's options change them."""
    text = read_text(path)
    try:
        delimiter, header = _find_header(text, path)
        rows = dict(_rows_under(header, text, delimiter, path))
    except csv.Error as error:
        raise NpuEmuError(f"{path} is not valid CSV: {error}") from None
    require(rows, f"{path} has a header, but no kernels")
    mark = _decimal_mark({line: row["duration"] for line, row in rows.items()}, delimiter, path)
    return [_run(row, mark, f"{path}, line {line}") for line, row in rows.items()]


def _key(cell: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", cell)).casefold()


def _places(header: Iterable[str]) -> dict[str, int]:
    known = {_key(name): column for column, names in _COLUMNS.items() for name in names}
    return {known[_key(cell)]: at for at, cell in enumerate(header) if _key(cell) in known}


def _split(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)


def _find_header(text: str, path: PathLike) -> tuple[str, list[str]]:
    """A spreadsheet may save with semicolons or tabs, and with a title above."""
    lines = text.split("\n", _MOST_LINES_ABOVE_THE_HEADER + 1)[: _MOST_LINES_ABOVE_THE_HEADER + 1]
    rows = [(mark, cells) for mark in ",;\t" for _, cells in _split("\n".join(lines), mark)]
    delimiter, header = max(rows, key=lambda row: len(_places(row[1])), default=(",", []))
    missing = [repr(_COLUMNS[column][0]) for column in _REQUIRED if column not in _places(header)]
    require(not missing, f"{path} is not msprof's op_summary: no column is {' or '.join(missing)}")
    return delimiter, header


def _rows_under(
    header: list[str], text: str, delimiter: str, path: PathLike
) -> Iterator[tuple[int, dict[str, str]]]:
    places, is_under = _places(header), False
    for line, cells in _split(text, delimiter):
        if cells == header:  # It comes again where files were joined.
            is_under = True
        elif is_under and any(cells):
            require(
                max(places.values()) < len(cells) and not any(cells[len(header) :]),
                f"{path}, line {line}: it has {len(cells)} cells, and the header {len(header)}",
            )
            yield line, dict.fromkeys(_COLUMNS, "") | {c: cells[at] for c, at in places.items()}


def _decimal_mark(durations: dict[int, str], delimiter: str, path: PathLike) -> str:
    """The last mark in a number is the decimal one, unless it could part thousands."""
    marked = {line: text for line, text in durations.items() if re.search("[.,]", text)}
    for text in marked.values():
        if not re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*", text):
            return re.findall("[.,]", text)[-1]
    with_commas = [line for line, text in marked.items() if "," in text]
    if not with_commas or (delimiter == "," and len(with_commas) < len(marked)):
        return "."  # As msprof writes it.
    require(
        delimiter == ";" and len(with_commas) == len(marked),
        f"{path}, line {with_commas[0]}: the comma in {marked[with_commas[0]]!r} may mark decimals "
        "or thousands; save the durations with a decimal point, and no mark for thousands",
    )
    return ","


def _run(row: dict[str, str], mark: str, place: str) -> Run:
    require(row["name"] and row["op_type"], f"{place}: a kernel needs its Op Name and OP Type")
    group = "[,' \xa0\u202f]" if mark == "." else "[.' \xa0\u202f]"
    number = rf"(\d+|\d{{1,3}}({group}\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d\d?)?"
    require(
        re.fullmatch(number, row["duration"]),
        f"{place}: the duration {row['duration']!r} is not a number of microseconds",
    )
    return Run(
        row["name"],
        row["op_type"],
        float(re.sub(group, "", row["duration"]).replace(mark, ".")),
        _key(row["core"]) == "aicpu",
        _shapes(row["inputs"], place),
        _shapes(row["outputs"], place),
        _DTYPES.get(row["dtypes"].split(";")[0].upper().removeprefix("DT_")),
        row["formats"].split(";")[0].upper(),
    )


def _shapes(cell: str, place: str) -> tuple[Shape, ...] | None:
    """Semicolons part tensors, and commas extents. A scalar has none."""
    if cell.strip('"').upper() == "N/A" or not cell or "-" in cell:
        return None
    tensors = [re.sub(r'["\s]', "", tensor) for tensor in cell.split(";")]
    require(
        all(re.fullmatch(r"(\d{1,18}(,\d{1,18})*)?", tensor) for tensor in tensors),
        f"{place}: {cell!r} is no list of shapes, such as 4,8;8",
    )
    return tuple(tuple(map(int, filter(None, tensor.split(",")))) for tensor in tensors)

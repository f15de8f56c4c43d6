"""Results that show as text in a terminal, as HTML in a notebook, and as JSON in a file."""

import csv
import html
import io
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import IO, Any, ClassVar

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from npu_emu._base.storage import PathLike, document, write_json

_PIPE_WIDTH = 100_000


@dataclass(frozen=True)
class Table:
    """Rows of text and numbers. None is an empty cell."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def is_numeric(self, column: int) -> bool:
        return all(isinstance(row[column], Real | None) for row in self.rows)

    def as_rich(self) -> rich.table.Table:
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for at, name in enumerate(self.columns):
            justify: Any = "right" if self.is_numeric(at) else "left"
            table.add_column(Text(printable(name)), justify=justify, overflow="fold")
        for row in self.rows:
            table.add_row(*(Text(cell_text(cell)) for cell in row))
        return table

    def as_html(self) -> str:
        sides = ["right" if self.is_numeric(at) else "left" for at in range(len(self.columns))]

        def line(tag: str, cells: Iterable[Any]) -> str:
            texts = zip(sides, (html.escape(cell_text(cell)) for cell in cells))
            parts = (f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in texts)
            return f"<tr>{''.join(parts)}</tr>\n"

        title = f"<p><b>{html.escape(printable(self.title))}</b></p>" if self.title else ""
        body = "".join(line("td", row) for row in self.rows)
        return f"{title}<table><thead>{line('th', self.columns)}</thead>{body}</table>"

    def as_csv(self) -> str:
        def inert(cell: Any) -> Any:
            """A spreadsheet would run text that starts like a formula."""
            if not isinstance(cell, str):
                return cell
            is_formula = cell.lstrip().startswith(("=", "+", "-", "@"))
            return f"'{printable(cell)}" if is_formula else printable(cell)

        buffer = io.StringIO()
        csv.writer(buffer).writerows(map(inert, row) for row in (self.columns, *self.rows))
        return buffer.getvalue()


@dataclass(frozen=True)
class Verdict:
    """A headline. `ok` is None where the check could not decide."""

    ok: bool | None
    text: str


class Command(str):
    """Text that is to be pasted, and so is never broken into lines."""


Block = str | Verdict | Table

_COLOURS = {True: ("green", "#00795a"), False: ("red", "#c24400"), None: ("yellow", "#946800")}


class Shown:
    """Anything that states its `_blocks` prints, and shows in a notebook.

    A dataclass among these takes `repr=False`. All text is shown as text, never as markup.
    """

    def _blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        buffer = io.StringIO()
        print_blocks(self._blocks(), buffer, _width_of(sys.stdout))
        return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())

    def _repr_html_(self) -> str:
        return blocks_as_html(self._blocks())


class Report(Shown):
    """A result that also saves as JSON: its `_content` under the format's name and version."""

    _kind: ClassVar[str]
    _version: ClassVar[int] = 1

    def _content(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Everything in it, as plain data."""
        return document(self._kind, self._version, self._content())

    def save(self, path: PathLike) -> None:
        """Write it as JSON."""
        write_json(path, self.to_dict())


@dataclass(frozen=True, repr=False)
class Listing(Report):
    """A report of `kind` that is some `facts`, and `rows` with equal keys under the name `key`."""

    kind: str
    facts: Mapping[str, Any]
    key: str
    rows: Sequence[Mapping[str, Any]]
    notes: Sequence[str] = ()
    printed: Sequence[str] = ()  # All keys, if it is empty.

    def to_dict(self) -> dict[str, Any]:
        return document(self.kind, self._version, {**self.facts, self.key: self.rows})

    def _blocks(self) -> Iterable[Block]:
        columns = list(self.printed or self.rows[0])
        table = Table("", columns, [[row[key] for key in columns] for row in self.rows])
        return [*(f"{name}: {fact}" for name, fact in self.facts.items()), table, *self.notes]


class PipeConsole(Console):
    """Rich's own console exits with 1 once its reader has gone, as a failed check does."""

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def print_blocks(blocks: Iterable[Block], file: IO[str], width: int | None = None) -> None:
    """A terminal gets colour, and lines of its width. No word is broken, and no `Command`."""
    width = width or _width_of(file)
    console = PipeConsole(file=file, width=width, force_terminal=file.isatty(), force_jupyter=False)

    def write(text: str, style: str = "") -> None:
        indent = " " * (len(text) - len(text.lstrip()))
        lines = textwrap.wrap(
            printable(text),
            _PIPE_WIDTH if isinstance(text, Command) else width,
            subsequent_indent=indent and f"{indent}  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        console.print(Text("\n".join(lines), style), soft_wrap=True)

    after_table = False
    for at, block in enumerate(blocks):
        if at and (after_table or isinstance(block, Table)):
            console.print()
        after_table = isinstance(block, Table)
        match block:
            case Table(title):
                if title:
                    console.print(Text(printable(title), "bold"))
                console.print(block.as_rich())
            case Verdict(ok, text):
                write(text, f"bold {_COLOURS[ok][0]}")
            case _:
                write(block)


def _width_of(file: IO[str]) -> int:
    return shutil.get_terminal_size().columns if file.isatty() else _PIPE_WIDTH


def blocks_as_html(blocks: Iterable[Block]) -> str:
    def as_html(block: Block) -> str:
        match block:
            case Table():
                return block.as_html()
            case Verdict(ok, text):
                return (
                    f'<p style="color:{_COLOURS[ok][1]}"><b>{html.escape(printable(text))}</b></p>'
                )
        # A browser would join the spaces of a name in a command.
        style = ' style="white-space:pre-wrap"' if "  " in block.strip() else ""
        return f"<p{style}>{html.escape(printable(block))}</p>"

    # The classes keep a notebook from reading $...$ in a name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(as_html, blocks))}</div>'


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer a terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )


def cell_text(cell: Any) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, Integral):
        return f"{cell:,}"
    if isinstance(cell, Real):
        return f"{cell:.5g}"
    return "" if cell is None else printable(str(cell))


def byte_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"

"""A report as one HTML file that works offline, with tables that fold, sort and filter."""

import html
from collections.abc import Iterable
from numbers import Real
from typing import Any

from npu_emu._base.reporting.reports import Table, cell_text, printable

_STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; margin: 1.5em auto; padding: 0 1.5em;
       max-width: 1100px; color: #222; background: white; overflow-wrap: anywhere }
body > div:first-child > p:first-child { font-size: 1.3em }
svg { width: 100%; font-size: 12px; margin: 0.5em 0 }
.limit { paint-order: stroke; stroke: white; stroke-width: 3px }
summary { cursor: pointer; font-weight: bold; padding: 0.4em 0 }
input { margin-bottom: 0.4em; padding: 0.3em; width: 22em }
.scroll { max-height: 75vh; overflow: auto; margin-bottom: 1em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 2px 10px; border-bottom: 1px solid #ddd; white-space: nowrap; text-align: left }
th { position: sticky; top: 0; background: #f4f4f4; cursor: pointer }
td[data-n] { text-align: right }
th[aria-sort=descending]::after { content: " ▼" }
th[aria-sort=ascending]::after { content: " ▲" }
"""

_SCRIPT = """
for (const section of document.querySelectorAll("details")) {
  const body = section.querySelector("tbody"), rows = [...body.rows];
  section.querySelector("input")?.addEventListener("input", ({ target }) => {
    const wanted = target.value.trim().toLowerCase();
    for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(wanted);
  });
  const heads = [...section.querySelectorAll("th")];
  heads.forEach((head, column) => head.addEventListener("click", () => {
    const sign = head.getAttribute("aria-sort") === "descending" ? 1 : -1;
    for (const other of heads) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", sign < 0 ? "descending" : "ascending");
    const key = (row) => {
      const { dataset, textContent } = row.cells[column];
      return "n" in dataset ? Number(dataset.n) : textContent;
    };
    const order = (a, b) =>
      a === "" || b === "" ? (a === "") - (b === "") : sign * ((a > b) - (a < b));
    body.replaceChildren(...rows.toSorted((a, b) => order(key(a), key(b))));
  }));
}
"""

_FEW_ROWS = 12


def html_page(title: str, parts: Iterable[str]) -> str:
    """`parts` are HTML, in which all text is already escaped."""
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body>{''.join(parts)}<script>{_SCRIPT}</script></body></html>\n"
    )


def folded_table(table: Table, *, is_open: bool = False) -> str:
    """A click on a heading sorts by that column. A long table also gets a filter."""
    heads = "".join(f"<th>{html.escape(printable(name))}</th>" for name in table.columns)
    rows = "".join(f"<tr>{''.join(map(_cell, row))}</tr>\n" for row in table.rows)
    search = (
        '<input type="search" placeholder="Filter rows">' if len(table.rows) > _FEW_ROWS else ""
    )
    return (
        f"<details{' open' if is_open else ''}>"
        f"<summary>{html.escape(printable(table.title))}</summary>{search}"
        f'<div class="scroll"><table><thead><tr>{heads}</tr></thead><tbody>{rows}</tbody></table>'
        "</div></details>\n"
    )


def _cell(value: Any) -> str:
    if not isinstance(value, Real) or isinstance(value, bool):
        return f"<td>{html.escape(cell_text(value))}</td>"
    # NaN sorts with the worst.
    number = f"{float(value):.6g}".replace("nan", "inf").replace("inf", "Infinity")
    return f'<td data-n="{number}">{cell_text(value)}</td>'

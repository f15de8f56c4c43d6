"""The report's two charts as inline SVG, which needs no plotting library."""

import html
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from npu_emu._base.reporting.reports import printable
from npu_emu.checks.metrics import MAX_DISTANCE

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 1100, 300, 70, 30, 44
_BLUE, _ORANGE, _RED = "#0072b2", "#e69f00", "#d55e00"
_FP16 = np.finfo(np.float16)


@dataclass(frozen=True)
class _Plot:
    """Nodes in the model's order against a logarithmic scale between two powers of ten."""

    names: Sequence[str]
    blamed: str | None
    lowest: int
    highest: int

    @property
    def pitch(self) -> float:
        return (_WIDTH - _LEFT) / max(len(self.names), 1)

    def x(self, position: int) -> float:
        return round(_LEFT + (position + 0.5) * self.pitch, 1)

    def y(self, value: float) -> float:
        power = min(math.log10(max(value, 10.0**self.lowest)), self.highest)
        share = (self.highest - power) / (self.highest - self.lowest)
        return round(_TOP + (_HEIGHT - _TOP - _BOTTOM) * share, 1)

    def bar(self, position: int, low: float, high: float, colour: str, label: str) -> str:
        width, top = min(max(0.7 * self.pitch, 1), 24), self.y(high)
        return (
            f'<path d="M{self.x(position)} {max(self.y(low), top + 1)}V{top}" stroke="{colour}" '
            f'stroke-width="{width:.1f}">{self.tooltip(position, label)}</path>'
        )

    def tooltip(self, position: int, label: str) -> str:
        return f"<title>{_text(self.names[position])}: {label}</title>"

    def limit(self, value: float, label: str) -> str:
        y = self.y(value)
        return (
            f'<path d="M{_LEFT} {y}H{_WIDTH}" stroke="#333" stroke-dasharray="5"/>'
            f'<text x="{_WIDTH - 4}" y="{y - 4}" text-anchor="end" class="limit">{label}</text>'
        )

    def svg(self, title: str, legend: str, marks: Sequence[str]) -> str:
        heading = f'<text x="{_LEFT}" y="16">{title}: {legend}</text>'
        shapes = "\n".join([*self._axes(), *self._blame(), *marks, heading])
        return (
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">{shapes}</svg>'
        )

    def _axes(self) -> Iterator[str]:
        for power in range(self.lowest, self.highest + 1, 1 + (self.highest - self.lowest) // 10):
            y, bound = self.y(10.0**power), {self.lowest: "≤ ", self.highest: "≥ "}.get(power, "")
            yield f'<path d="M{_LEFT} {y}H{_WIDTH}" stroke="#e4e4e4"/>'
            yield f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{bound}1e{power}</text>'
        yield (
            f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 6}" text-anchor="middle">'
            f"{len(self.names):,} node outputs, in the order of the model</text>"
        )

    def _blame(self) -> Iterator[str]:
        if self.blamed in self.names:
            x, bottom = self.x(self.names.index(self.blamed)), _HEIGHT - _BOTTOM
            side = "end" if x > _WIDTH / 2 else "start"
            yield f'<path d="M{x} {_TOP}V{bottom + 6}" stroke="{_RED}" stroke-width="1.5"/>'
            yield (
                f'<text x="{x}" y="{bottom + 18}" fill="{_RED}" text-anchor="{side}">'
                f"cause: {_text(self.blamed or '')}</text>"
            )


def error_chart(rows: Sequence[tuple[str, float | None, float]], blamed: str | None) -> str:
    """Error against depth, from (node, error so far, own error)."""
    plot = _Plot([name for name, _, _ in rows], blamed, -6, 1)
    marks = [
        plot.bar(at, 0, own, _ORANGE, f"adds {own:.2g}") for at, (*_, own) in enumerate(rows) if own
    ]
    marks += [
        f'<circle cx="{plot.x(at)}" cy="{plot.y(so_far)}" r="{2.5 if len(rows) < 300 else 1.5}" '
        f'fill="{_BLUE}">{plot.tooltip(at, f"{so_far:.2g} so far")}</circle>'
        for at, (_, so_far, _) in enumerate(rows)
        if so_far is not None
    ]
    marks.append(plot.limit(MAX_DISTANCE, "limit for outputs"))
    legend = f'<tspan fill="{_BLUE}">● so far</tspan> <tspan fill="{_ORANGE}">▮ added here</tspan>'
    return plot.svg("Relative Euclidean distance", legend, marks)


def range_chart(rows: Sequence[tuple[str, float, float]], blamed: str | None) -> str:
    """The reference's values against fp16's limits, from (node, typical size, peak)."""
    plot = _Plot([name for name, _, _ in rows], blamed, -10, 10)
    largest, smallest_normal = float(_FP16.max), float(_FP16.tiny)
    marks = []
    for at, (_, typical, peak) in enumerate(rows):
        if peak:
            colour = _RED if peak > largest else _ORANGE if typical < smallest_normal else _BLUE
            marks.append(plot.bar(at, typical, peak, colour, f"{typical:.3g} to {peak:.3g}"))
    marks += [
        plot.limit(largest, "fp16 overflows"),
        plot.limit(smallest_normal, "fp16 loses digits"),
        plot.limit(float(_FP16.smallest_subnormal) / 2, "fp16 gives 0"),
    ]
    legend = (
        f'<tspan fill="{_BLUE}">▮ fits</tspan> <tspan fill="{_RED}">▮ too large</tspan> '
        f'<tspan fill="{_ORANGE}">▮ too small</tspan>'
    )
    return plot.svg("The reference's values, from root mean square to peak", legend, marks)


def _text(name: str) -> str:
    return html.escape(printable(name))

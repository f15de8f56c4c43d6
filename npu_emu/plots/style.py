"""What all pictures share."""

import io
import os
from typing import Any

from matplotlib.figure import Figure

from npu_emu._base.storage import reserve

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
SKY, PURPLE, YELLOW, GREY = "#56b4e9", "#cc79a7", "#f0e442", "#bbbbbb"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, YELLOW)


class Picture(Figure):
    """A Figure that shows in a notebook by itself, without pyplot and its global state."""

    def savefig(self, fname: Any, *args: Any, **options: Any) -> None:
        if isinstance(fname, str | os.PathLike):
            reserve(fname)
        super().savefig(fname, *args, **options)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def subplots(rows: int = 1, columns: int = 1, *, size: tuple[float, float], **options: Any) -> Any:
    """(figure, axes), as from `pyplot.subplots`."""
    figure = Picture(figsize=size, dpi=100, layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def literal(name: str) -> str:
    """A user's name as a label: matplotlib would read $...$ as mathematics."""
    return name.replace("$", r"\$")

"""How wrong each family of formulas is on times that it was not fitted to. Tests keep it true."""

from typing import Literal, NamedTuple

from npu_emu.target.chips import CHIPS, Chip

Family = Literal["tiling", "cube", "convolution", "vector", "attention", "model"]

TIE = 1.1
"""Two times within this ratio cannot be told apart."""

COVERAGE = 0.8
"""At least this share of measured times lies within the range of its estimate."""


class Accuracy(NamedTuple):
    """The cross-validated |estimate / measurement - 1| over `records` times of `subject`.

    Attributes:
        spread: a range reaches from the estimate divided by this to the estimate times this.
        chips: the chips on which kernels, or for models whole ones, were measured.
    """

    subject: str
    records: int
    median: float
    ninetieth: float
    spread: float
    chips: tuple[str, ...]


_910B = tuple(f"Ascend910{name}" for name in ("B1", "B2", "B3", "B4", "B4-1", "_9391"))

ACCURACY: dict[Family, Accuracy] = {
    "tiling": Accuracy("given tilings", 43, 0.12, 0.57, 2.17, _910B),
    "cube": Accuracy("matrix products", 134, 0.13, 0.45, 1.85, _910B),
    "convolution": Accuracy("convolutions", 10, 0.18, 0.45, 1.96, _910B),
    "vector": Accuracy("vector operators", 245, 0.18, 0.44, 1.84, _910B),
    "attention": Accuracy("attention kernels", 47, 0.11, 0.33, 1.40, _910B),
    "model": Accuracy("whole models", 111, 0.12, 0.38, 1.76, ("Ascend310P3", "Ascend310B1")),
}


def _checked(family: Family | None, chip: Chip) -> Accuracy | None:
    if family is None or chip.name not in ACCURACY[family].chips or CHIPS[chip.name] != chip:
        return None
    return ACCURACY[family]


def median_error(family: Family | None, chip: Chip) -> float | None:
    """Look up the median error. It is None if nothing of the kind was measured on this chip."""
    known = _checked(family, chip)
    return known.median if known else None


def range_of(microseconds: float, family: Family | None, chip: Chip) -> tuple[float, float]:
    """The least and the most time to expect. An unchecked estimate borrows the widest range."""
    known = _checked(family, chip) or max(ACCURACY.values(), key=lambda each: each.spread)
    return microseconds / known.spread, microseconds * known.spread


def describe_error(family: Family | None, chip: Chip) -> str:
    """The sentence that goes with every estimate."""
    if known := _checked(family, chip):
        return (
            f"Cross-validated on {known.records} published times of {known.subject}, the median "
            f"error is {known.median:.0%}, and one in ten is over {known.ninetieth:.0%}."
        )
    missing = f"{ACCURACY[family].subject} on {chip.name}" if family else "work of this kind"
    return f"This estimate is unchecked: we have no measurements of {missing}."

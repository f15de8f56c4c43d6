"""How wrong each family of formulas is against published measurements. A test keeps it true."""

from typing import Literal, NamedTuple

from npu_emu.target.chips import CHIPS, Chip

Family = Literal["tiling", "cube", "convolution", "vector", "attention", "model"]

TIE = 1.1
"""Two times within this ratio cannot be told apart."""


class Accuracy(NamedTuple):
    """|estimate / measurement - 1| over `records` measurements of `subject` on `chips`."""

    subject: str
    records: int
    median: float
    ninetieth: float
    chips: tuple[str, ...]


_910B = tuple(f"Ascend910{name}" for name in ("B1", "B2", "B2C", "B3", "_9372", "_9391"))

ACCURACY: dict[Family, Accuracy] = {
    "tiling": Accuracy("given tilings", 43, 0.12, 0.53, _910B),
    "cube": Accuracy("matrix products", 75, 0.14, 0.43, _910B),
    "convolution": Accuracy("convolutions", 10, 0.22, 0.39, _910B),
    "vector": Accuracy("vector operators", 126, 0.10, 0.36, _910B),
    "attention": Accuracy("attention kernels", 47, 0.11, 0.21, _910B),
    "model": Accuracy("whole models", 111, 0.11, 0.31, ("Ascend310P3", "Ascend310B1")),
}


def median_error(family: Family | None, chip: Chip) -> float | None:
    """Look up the median error. It is None if nothing of the kind was measured on this chip."""
    if family is None or chip.name not in ACCURACY[family].chips or CHIPS[chip.name] != chip:
        return None
    return ACCURACY[family].median


def describe_error(family: Family | None, chip: Chip) -> str:
    """The sentence that goes with every estimate."""
    if family is None:
        return "This estimate is unchecked: we have no measurements of such a kernel."
    known = ACCURACY[family]
    errors = f"the median error is {known.median:.0%}, and one in ten is over {known.ninetieth:.0%}"
    if median_error(family, chip) is not None:
        return f"Against {known.records} published times of {known.subject}, {errors}."
    return (
        f"This estimate is unchecked: we have no measurements of {known.subject} on "
        f"{chip.name}. On other chips {errors}."
    )

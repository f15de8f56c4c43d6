"""What a user asks of a kernel's results. Every check of a kernel reads it in the same way."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from npu_emu._base.arguments import as_names, as_tolerance
from npu_emu.checks.distances import typical
from npu_emu.checks.judging.expectation import Expectation, fixed_tolerance
from npu_emu.checks.judging.standards import as_standard
from npu_emu.errors import require, require_known
from npu_emu.layout import TensorDesc
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64

Intermediates = frozenset[str]

KINDS = ("operands", "steps", "products", "sums")
"""What enters a matrix product, such as attention's P and dS; the elementwise steps and short sums
that no product comes before; a product's result and the steps after it; every accumulator."""

OUTPUT_RTOL = {BFLOAT16: 1.6e-2, FLOAT16: 2e-3, FLOAT32: 1e-4, FLOAT64: 1e-9}
"""For an output whose formula cannot be followed."""

GRADIENT_RTOL = {BFLOAT16: 3e-2, FLOAT16: 8e-3, FLOAT32: 1e-4, FLOAT64: 1e-6}
"""For a gradient that is read by differences. It leaves room for some sums in 16 bits, for the
rounding of RoI coordinates in float32, and for the differences themselves in float64."""


@dataclass(frozen=True)
class Demands:
    """With `rtol` or `atol`, a fixed tolerance replaces the bound of the formula.

    Attributes:
        intermediates: the kinds that the kernel holds in 16 bits; None for the default.
        standard: the acceptance standard of Huawei's that decides in place of our rules.
    """

    rtol: float | None = None
    atol: float | None = None
    intermediates: Intermediates | None = None
    standard: str | None = None

    @classmethod
    def of(
        cls, rtol: Any = None, atol: Any = None, intermediates: Any = None, standard: Any = None
    ) -> Self:
        """From the arguments of a check."""
        demands = cls(
            None if rtol is None else as_tolerance("rtol", rtol),
            None if atol is None else as_tolerance("atol", atol),
            as_intermediates(intermediates),
            as_standard(standard),
        )
        require(
            not (demands.is_fixed and demands.needs_kernel),
            "intermediates and standard set bounds of their own, so leave out rtol and atol",
        )
        return demands

    @property
    def is_fixed(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def needs_kernel(self) -> bool:
        return self.intermediates is not None or self.standard is not None

    def tolerances(self, expected: np.ndarray, usual_rtol: float) -> tuple[float, float]:
        """The rtol and atol that apply. By default, atol is rtol times the typical value."""
        rtol = usual_rtol if self.rtol is None else self.rtol
        return rtol, rtol * typical(expected) if self.atol is None else self.atol

    def fixed(self, desc: TensorDesc, expected: np.ndarray, usual_rtol: float) -> Expectation:
        allowed = fixed_tolerance(expected, *self.tolerances(expected, usual_rtol))
        return Expectation.within(desc, expected, allowed)


def as_intermediates(given: Any) -> Intermediates | None:
    """From a user's names, which may also be "none" or "all". None asks for the default."""
    if given is None:
        return None
    names = {
        name.strip() for entry in as_names("intermediates", given) for name in entry.split(",")
    }
    require_known("kind of intermediate", sorted(names), (*KINDS, "none", "all"))
    require("none" not in names or len(names) == 1, "intermediates: 'none' goes with no other kind")
    return frozenset(KINDS if "all" in names else names - {"none"})

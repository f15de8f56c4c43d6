"""What the checks of a kernel share: the error that a right one has, and the verdict on one."""

from npu_emu.checks.judging.demands import Demands, Intermediates, as_intermediates
from npu_emu.checks.judging.expectation import Expectation
from npu_emu.checks.judging.formula import Case, Formula, shared_formula
from npu_emu.checks.judging.operators import OpCall
from npu_emu.checks.judging.rules import Figure, Judgement
from npu_emu.checks.judging.verdict import judge_result

__all__ = [
    "Case",
    "Demands",
    "Expectation",
    "Figure",
    "Formula",
    "Intermediates",
    "Judgement",
    "OpCall",
    "as_intermediates",
    "judge_result",
    "shared_formula",
]

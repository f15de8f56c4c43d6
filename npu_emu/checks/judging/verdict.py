"""The verdict on one result of a kernel, with its diagnosis."""

from dataclasses import replace

import numpy as np

from npu_emu.checks.judging.expectation import Expectation
from npu_emu.checks.judging.patterns import diagnose
from npu_emu.checks.judging.rules import Judgement, broken, by_own_rules
from npu_emu.checks.judging.standards import by_standard

_VAGUE = "Rounding swamps most of it on these inputs, so only a gross fault would show."


def judge_result(
    actual: np.ndarray, expectation: Expectation, standard: str | None = None, noun: str = "result"
) -> Judgement:
    """`actual` is an origin array, in float64 if it holds floats. A `standard` alone decides."""
    own = by_own_rules(actual, expectation)
    if not own.ok:
        got, true = (x.real.astype(np.float64) for x in (actual, own.expected))
        own = replace(own, cause=diagnose(got, true, expectation, noun))
    if standard is None:
        return replace(own, notes=[_VAGUE] if own.ok and expectation.is_vague else [])
    found = by_standard(standard, actual, expectation)
    notes = list(found.notes)
    if found.ok and not own.ok:
        notes.append(
            f"It meets standard {standard}, but is further off than rounding explains: "
            f"{broken(own.rules)}." + f" Likely cause: {own.cause}." * bool(own.cause)
        )
    return replace(found, cause=None if found.ok else own.cause, notes=notes)

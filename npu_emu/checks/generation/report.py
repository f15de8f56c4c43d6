"""The result of generating text in two precisions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from npu_emu._base.reporting.reports import Block, Report, Verdict
from npu_emu.checks.accuracy import Comparison


@dataclass(frozen=True)
class TokenStep:
    """What both runs pick after the reference's text so far.

    Attributes:
        margin: by how much the reference's token leads the emulation's in the reference's logits,
            or the runner-up if both are the same.
        error: the largest of any logit.
        fault: why the step is broken; "" if it is right, or only breaks a near tie.
    """

    index: int
    token: int
    reference_token: int
    margin: float
    error: float
    fault: str


@dataclass(frozen=True, repr=False)
class Generation(Report):
    """What `compare_generation` found.

    Attributes:
        tokens: those that the emulation writes when it reads its own text.
        comparison: that of the first broken step, layer by layer, if there is one.
        is_int8: whether it is a deploy model, whose reference has the same int8 layers.
    """

    numerics: str
    tokens: list[int]
    steps: list[TokenStep]
    comparison: Comparison | None
    is_int8: bool

    _kind = "generation"

    @property
    def ok(self) -> bool:
        """Whether no step is broken. The texts may still part at a near tie."""
        return not any(step.fault for step in self.steps)

    @property
    def reference_tokens(self) -> list[int]:
        return [step.reference_token for step in self.steps]

    @property
    def first_difference(self) -> int | None:
        """The index of the first token that differs."""
        return next((s.index for s in self.steps if s.token != s.reference_token), None)

    @property
    def margin(self) -> float | None:
        """The lead of the reference's token at the first difference."""
        at = self.first_difference
        return None if at is None else self.steps[at].margin

    @property
    def first_bad(self) -> str | None:
        """The node that breaks the first broken step."""
        return self.comparison.first_bad if self.comparison else None

    def _content(self) -> Mapping[str, Any]:
        names = "ok numerics tokens reference_tokens first_difference margin first_bad steps"
        content = {name: getattr(self, name) for name in (*names.split(), "is_int8")}
        return content | {"comparison": self.comparison and self.comparison.to_dict()}

    def _blocks(self) -> Iterator[Block]:
        yield self._verdict()
        if self.is_int8:
            yield "Both texts are the int8 model's, so what int8 loses is not measured."
        at = self.first_difference
        if at is not None:
            step = self.steps[at]
            yield (
                f"Token {at} is {step.token} and not {step.reference_token}, whose lead is "
                f"{step.margin:.3g}. The logits there are off by up to {step.error:.3g}."
            )
        if self.comparison and self.first_bad:
            yield from self.comparison._cause()
            yield "Next: --suggest_keep_dtype FILE on the prompt and this text finds nodes to keep."
        yield f"emulated:  {' '.join(map(str, self.tokens))}"
        yield f"reference: {' '.join(map(str, self.reference_tokens))}"

    def _verdict(self) -> Verdict:
        if broken := next((step for step in self.steps if step.fault), None):
            culprit = f"node {self.first_bad!r}" if self.first_bad else "no single node"
            where = f"token {broken.index} is broken on {self.numerics}"
            return Verdict(False, f"FAIL: {where}, by {culprit}; {broken.fault}.")
        if self.first_difference is None:
            return Verdict(True, f"PASS: all {len(self.tokens)} tokens agree on {self.numerics}.")
        return Verdict(
            True,
            f"PASS: on {self.numerics}, the texts part at token {self.first_difference}, but only "
            "at a near tie, which any rounding may break. No step is broken.",
        )

"""The part of a comparison that only a deploy model has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npu_emu._base.reporting.reports import Block, Table
from npu_emu.checks.accuracy.judge.verdict import OutputVerdict


@dataclass(frozen=True)
class Int8Layer:
    """What quantisation does to one layer when it gets the float model's data, over all samples.

    Attributes:
        own_error: the distance of its result from the float layer's, relative to that one's norm.
        clipped: the share of its data that lies outside the range of int8.
    """

    node: str
    op_type: str
    own_error: float
    clipped: float


@dataclass(frozen=True)
class Int8Findings:
    """A deploy model against its float model.

    Attributes:
        leave_in_float: the layers with which in float the worst samples pass; None if none do.
        measured: whether a float model was given, which then is the comparison's reference.
    """

    layers: Sequence[Int8Layer] = ()
    leave_in_float: Sequence[str] | None = ()
    measured: bool = False

    def headline(
        self, numerics: str, ok: bool, outputs: Sequence[OutputVerdict], samples: int
    ) -> str | None:
        """None where the usual one is right."""
        several = f" on {samples:,} samples" if samples > 1 else ""
        if ok and self.measured:
            return f"PASS: the int8 outputs on {numerics} agree with the float model{several}."
        if ok:
            return (
                f"PASS: the outputs on {numerics} agree with the same int8 model in exact "
                f"arithmetic{several}. What int8 loses is not measured: give --float_model "
                "(float_model=)."
            )
        if self.measured and (failing := [judgement for judgement in outputs if judgement.fails]):
            worst = max(failing, key=lambda judgement: judgement.severity)
            return (
                f"FAIL: in int8 on {numerics}, output {worst.output!r} differs from the float "
                f"model's: {worst.remark}."
            )
        return None

    def blocks(self, most: int | None) -> Iterator[Block]:
        if not self.layers:
            return
        worst = sorted(self.layers, key=lambda layer: -layer.own_error)[:most]
        left = set(self.leave_in_float or ())
        rows = [[*vars(layer).values(), layer.node in left] for layer in worst]
        title = (
            f"The {len(rows):,} int8 layers of {len(self.layers):,} that lose most by themselves"
        )
        yield Table(title, ("layer", "type", "own error", "share clipped", "leave in float"), rows)

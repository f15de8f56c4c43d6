"""Checks one node: its tiled outputs against the whole ones, on the same inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from npu_emu.checks.distances import as_wide, gap
from npu_emu.checks.judging import Demands, judge_result
from npu_emu.checks.judging.rules import broken
from npu_emu.checks.tiling.bounds import NodeBounds, finite, is_exact
from npu_emu.checks.tiling.kernels import Hooks, HostRun, Written
from npu_emu.checks.tiling.locating import Mismatch, locate, locate_overruns
from npu_emu.layout import Tensor
from npu_emu.ops.core.forms import WithForms
from npu_emu.ops.core.operands import Tensors
from npu_emu.runtime.executor import Executor
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import is_float
from npu_emu.tiling import NodePlan, Plan
from npu_emu.tiling.schedule.bound_op import BoundOp


@dataclass(frozen=True)
class NodeCheck:
    """The outcome for one node.

    Attributes:
        rule: the kind of bound that applies; "" if the node ran whole.
        error, allowed: the difference that comes closest to its bound, and that bound.
    """

    name: str
    op_type: str
    cut: str
    rule: str = ""
    error: float | None = None
    allowed: float | None = None
    mismatches: tuple[Mismatch, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.mismatches


@dataclass(frozen=True)
class Checker:
    plan: Plan
    hooks: Hooks
    demands: Demands

    def judge(
        self, node: NodePlan, inputs: Tensors, given: Sequence[Tensor] | None
    ) -> tuple[NodeCheck, Sequence[Tensor], Sequence[Tensor]]:
        """The outcome, the whole outputs and the tiled ones.

        A user's code is held to the formula. So are our own tiles, where they do not give the very
        bits of Huawei's steps: those depend on the order of a sum, by no bound that we know.
        """
        is_own = given is None and self.hooks == Hooks()
        if is_own and _takes_steps(node.whole, self.plan.subject.numerics):
            whole = Executor(self.plan.subject.numerics).evaluate(node.node, inputs)
            tiled = self.plan.runner.run_node(node.node, inputs)
            if all(map(_same_bits, whole, tiled)):
                return self.check(node, inputs, whole)[0], whole, tiled
            return self._by_formula.judge(node, inputs, None)[0], whole, tiled
        checker = self if is_own else self._by_formula
        whole = Executor(checker.plan.subject.numerics).evaluate(node.node, inputs)
        outcome, tiled = checker.check(node, inputs, whole, given)
        return outcome, whole, tiled

    @cached_property
    def _by_formula(self) -> "Checker":
        subject = replace(self.plan.subject, numerics=self.plan.subject.numerics.by_formula())
        return replace(self, plan=replace(self.plan, subject=subject))

    def check(
        self,
        node: NodePlan,
        inputs: Tensors,
        expected: Sequence[Tensor],
        given: Sequence[Tensor] | None = None,
    ) -> tuple[NodeCheck, list[Tensor]]:
        """The outcome and the tiled outputs, which are `given` if a real kernel made them."""
        numerics, host = self.plan.subject.numerics, None
        if given is None and self.hooks != Hooks():
            host = HostRun(node, inputs, numerics, self.hooks)
            outputs = host.outputs()
        else:
            outputs = list(map(Written, given or self.plan.runner.run_node(node.node, inputs)))
        is_users = bool(given or self.hooks.kernel)
        bounds = NodeBounds(node.whole, inputs, expected, numerics, self.demands, is_users)
        checks = [self._compare(node, *output, bounds, host) for output in enumerate(outputs)]
        mismatches = tuple(mismatch for check in checks for mismatch in check.mismatches)
        if mismatches and host and self.hooks.fills_padding:
            without_junk = replace(self, hooks=replace(self.hooks, junk=False))
            found = without_junk.check(node, inputs, expected)[0].mismatches
            if all(mismatch.place == "padding" for mismatch in found):
                mismatches = tuple(map(_blaming_padding, mismatches))
        closest = max(checks, key=lambda check: (not check.ok, check.error, check.allowed))
        notes = tuple(note for check in checks for note in check.notes)
        return replace(closest, mismatches=mismatches, notes=notes), [y.tensor for y in outputs]

    def _compare(
        self,
        node: NodePlan,
        output: int,
        written: Written,
        bounds: NodeBounds,
        host: HostRun | None,
    ) -> NodeCheck:
        """The outcome for one output."""
        check = NodeCheck(node.name, node.node.op_type, node.describe(), error=0.0, allowed=0.0)
        desc, standard = bounds.whole[output].desc, bounds.standard(output)
        actual, whole = np.asarray(written.tensor.data), np.asarray(bounds.whole[output].data)
        is_sound = not (written.overruns or np.any(written.missing) or standard)
        if is_sound and actual.tobytes() == whole.tobytes():
            return replace(check, rule="exact" if is_exact(node.whole) else "same bits")
        kind, expectation = bounds.of(output)
        got, pack = as_wide(desc.blocking.unpack(actual)), desc.blocking.pack
        if kind != "exact" and not bounds.is_users:
            got, exact = (finite(x, desc.dtype) for x in (got, expectation.exact))
            expectation = replace(expectation, exact=exact)
        found = judge_result(got, expectation, standard, "output")
        real = pack(np.ones(desc.origin_shape, bool))
        missing = real & written.missing
        wrong, allowed = pack(found.wrong) | missing, pack(expectation.allowed)
        if not (node.flat or self.hooks.fills_padding):
            wrong |= ~real & (gap(actual, whole) > 0)
        if kind == "exact" and node.whole.op.moves_data and is_float(desc.dtype):
            wrong |= (
                real & (whole == 0) & (np.signbit(as_wide(actual)) != np.signbit(as_wide(whole)))
            )

        def describe(at: tuple[int, ...]) -> str:
            found = "nothing was written" if missing[at] else f"it is {as_wide(actual[at]):.7g}"
            return f"{found}, where {as_wide(whole[at]):.7g} ± {allowed[at]:.2g} is right"

        if written.overruns:
            check = replace(check, mismatches=(locate_overruns(node, output, written.overruns),))
        elif wrong.any():
            rules = broken(found.rules) if standard or kind == "formula" else ""
            remark = f" Broken: {rules}." * bool(rules)
            remark += f" Likely cause: {found.cause}." * bool(found.cause)
            mismatch = locate(node, output, wrong, describe, host)
            check = replace(
                check, mismatches=(replace(mismatch, cause=found.cause, remark=remark),)
            )
        ratios = expectation.ratios(got, found.expected)
        closest = np.argmax(ratios if ratios.any() else expectation.allowed)
        return replace(
            check,
            rule=f"standard {standard}" if standard else kind,
            error=float(gap(got, found.expected).flat[closest]),
            allowed=float(expectation.allowed.flat[closest]),
            notes=tuple(f"node {node.name!r}, output {output}: {note}" for note in found.notes),
        )


def _takes_steps(bound: BoundOp, numerics: Numerics) -> bool:
    stepped = ((m.op, m.inputs) for m in bound.members if isinstance(m.op, WithForms))
    by_formula = numerics.by_formula()
    return any(op.form(descs, numerics) != op.form(descs, by_formula) for op, descs in stepped)


def _same_bits(first: Tensor, second: Tensor) -> bool:
    return np.asarray(first.data).tobytes() == np.asarray(second.data).tobytes()


def _blaming_padding(mismatch: Mismatch) -> Mismatch:
    detail = f"{mismatch.detail}; it is right with zeros in the inputs' padding, so that is read"
    return replace(mismatch, place="padding", detail=detail)

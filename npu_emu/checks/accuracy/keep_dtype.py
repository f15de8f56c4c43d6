"""The search for a short list of nodes to keep in the model's own dtype."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from npu_emu._base.arguments import as_tolerance
from npu_emu._base.reporting.progress import counter
from npu_emu.checks.accuracy.experiment import Experiment, Witness
from npu_emu.checks.accuracy.locating import damaging_stretch
from npu_emu.checks.accuracy.survey import Survey
from npu_emu.checks.accuracy.suspects import Suspects
from npu_emu.checks.accuracy.task import Metric, Task
from npu_emu.checks.data.datasets import Dataset, Inputs, Sample, Unusable
from npu_emu.checks.data.images import Preprocess
from npu_emu.errors import NpuEmuError, require, warn
from npu_emu.runtime import Model
from npu_emu.runtime.compiler import Compiler

# Shortening a list may run this many nodes, or twice as many trials as locating a fault takes.
_NODES_TO_SPEND = 10_000
_MOST_WITNESSES = 16


class NoRemedy(NpuEmuError):
    """No keep_dtype file makes the outputs pass."""


class KeptNodes(list[str]):
    """Node names for `load(keep_dtype=...)`.

    Attributes:
        complete: whether the search ran to its end, and was not stopped by time or an interrupt.
        passes: whether the outputs were seen to pass with it, on every sample. It is
            false where `compare` stays inconclusive.
        reasons: why each of the new ones is kept. A search that was stopped may lack some.
    """

    def __init__(
        self, names: Iterable[str], *, complete: bool, passes: bool, reasons: Mapping[str, str]
    ) -> None:
        super().__init__(names)
        self.complete, self.passes, self.reasons = complete, passes, dict(reasons)

    @property
    def caveat(self) -> str:
        """What a user should know of a list that is not complete; "" otherwise."""
        if self.complete:
            return ""
        standing = "passes, but may be longer than it needs" if self.passes else "is not proven"
        return f"the search was stopped, and its best list so far, of {len(self)} nodes, {standing}"


class _OutOfTime(Exception):
    """The search has used up its seconds, or its rounds."""


def suggest_keep_dtype(
    model: Model,
    inputs: Inputs,
    seconds: float | None = None,
    *,
    metric: Metric | None = None,
    accept: float | None = None,
    preprocess: Preprocess | None = None,
) -> KeptNodes:
    """Find nodes for `load(keep_dtype=...)`, with which the outputs pass `compare`.

    After `seconds`, or on an interrupt, it warns and gives the best list so far, whose `complete`
    is false, and whose `passes` says whether it is proven.

    Args:
        model: a model from `load`.
        inputs: real samples, as for `compare`.
        seconds: end the search after this long.
        metric: with `accept`, what decides whether the outputs pass, as for `compare`.
        accept: the least mean of the metric.
        preprocess: how image files become inputs.

    Returns:
        The names that `model` already keeps, and then the new ones. The chip can run each.

    Raises:
        NpuEmuError: if no list is enough, or a sample cannot be used.

    Examples:
        The square of 300 overflows fp16, so its writer and its reader must both keep float32.

        >>> import numpy as np, onnx.parser, npu_emu as npu
        >>> network = onnx.parser.parse_model('''
        ...     <ir_version: 8, opset_import: ["": 17]>
        ...     size (float[2] x) => (float[2] y) { [square] s = Mul(x, x) [root] y = Sqrt(s) }
        ... ''')
        >>> list(npu.suggest_keep_dtype(npu.load(network), np.float32([3, 300])))
        ['square', 'root']
    """
    require(metric is None or accept is not None, "a metric steers the search only with accept")
    experiment = Experiment(model)
    dataset, survey = (
        Dataset(model.compiler.accepted_inputs, inputs, preprocess),
        Survey(experiment, Task(metric, accept)),
    )

    def run_survey() -> None:
        survey.run(samples, dataset.size)
        for unusable in survey.unusable:
            raise NpuEmuError(f"{unusable.name} cannot be used: {unusable.cause}")

    with dataset.repeatable() as samples:
        kept = search(survey, samples, seconds, run_survey)
    if not kept.complete:
        warn(kept.caveat)
    return kept


def search(
    survey: Survey,
    samples: Iterable[Sample | Unusable],
    seconds: float | None,
    run_survey: Callable[[], None] = lambda: None,
) -> KeptNodes:
    """`survey` is of `samples`, and is complete once `run_survey` has been called."""
    deadline = time.monotonic() + (
        math.inf if seconds is None else as_tolerance("seconds", seconds)
    )

    def check_time() -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime

    survey.experiment.checkpoint = check_time
    given, state = sorted(survey.experiment.target.keep_dtype), _Search(survey, samples)
    with suppress(_OutOfTime, KeyboardInterrupt):
        run_survey()
        with counter("Searching for nodes to keep") as state.advance:
            state.run()
        return KeptNodes(
            [*given, *state.best],
            complete=True,
            passes=state.is_conclusive,
            reasons=state.reasons(),
        )
    best = state.best or Suspects(survey.layers).out_of_range()
    tried = {each.sample.index for each in state.witnesses}
    proven = state.passes and len(tried) == survey.samples_run
    return KeptNodes(
        [*given, *best],
        complete=False,
        passes=proven and not survey.unusable,
        reasons=state.reasons(),
    )


class _Search:
    """Finds a list for the worst sample, and takes in each further sample that it fails on.

    Attributes:
        best: the shortest list that has passed on all `witnesses`, if `passes`; else the latest.
    """

    def __init__(self, survey: Survey, samples: Iterable[Sample | Unusable]) -> None:
        self._survey, self._samples, self._experiment = survey, samples, survey.experiment
        self.witnesses: list[Witness] = []
        self.best: list[str] = []
        self.passes = False
        self._latest = survey
        self._needed: set[str] = set()
        self.advance: Callable[[], None] = lambda: None

    @property
    def is_conclusive(self) -> bool:
        """Whether the latest comparison of all samples leaves no doubt."""
        return self._latest.is_conclusive

    def reasons(self) -> dict[str, str]:
        """For those of `best` that have one."""
        suspects = Suspects(self._survey.layers)
        tried = dict.fromkeys(self._needed, "the outputs do not pass without it")
        return {n: why for n in self.best if (why := suspects.reason_to_keep(n) or tried.get(n))}

    def run(self) -> None:
        survey = self._survey
        suspects, witness = Suspects(survey.layers), survey.witness
        if survey.tally.fails and not witness:
            raise NoRemedy(
                "no keep_dtype set is enough: the reference does not reach accept either"
            )
        while witness:
            self.witnesses.append(witness)
            self._find_enough(suspects)
            self._shorten(suspects)
            witness = self._counterexample(self.best)
            self.passes = witness is None
            if witness and len(self.witnesses) >= _MOST_WITNESSES:
                raise _OutOfTime

    def _find_enough(self, suspects: Suspects) -> None:
        """Tries the likeliest nodes first. If those fail, it learns early whether any can pass."""

        def with_best(names: Sequence[str]) -> list[str]:
            chosen = {*self.best, *names}
            return [name for name in suspects.keepable if name in chosen]

        likeliest, likely = with_best(suspects.out_of_range()), with_best(suspects.imprecise())
        if likeliest and self._try(likeliest):
            return
        if not (self._try(suspects.keepable) or self._mean_passes_with_all(suspects)):
            raise self._no_remedy(suspects)
        if likely != likeliest:
            self._try(likely)

    def _mean_passes_with_all(self, suspects: Suspects) -> bool:
        """A metric may reach `accept` though the witnesses gain nothing. Then they need not."""
        if self._survey.task.accept is None or self._counterexample(suspects.keepable):
            return False
        variant = self._variant(suspects.keepable)
        self.witnesses = [_eased(w, self._experiment.shortfall(variant, w)) for w in self.witnesses]
        return self._try(suspects.keepable)

    def _shorten(self, suspects: Suspects) -> None:
        """Drops the nodes of one role in all repeated blocks together, and then runs of nodes.

        When the trials have run out, it still tries each node that has no reason to stay.
        """
        count = len(self._experiment.nodes)
        trials: float = max(4 * count.bit_length(), _NODES_TO_SPEND // count)

        def drop(names: Iterable[str]) -> bool:
            nonlocal trials
            dropped = set(names)
            rest = [name for name in self.best if name not in dropped]
            if trials <= 0 or rest == self.best:
                return False
            trials -= 1
            if rest and self._try(rest):
                return True
            self._needed |= dropped if len(dropped) == 1 else set()
            return False

        def drop_in_halves(groups: Sequence[Sequence[str]]) -> None:
            """Breadth first, so that the large steps come before the trials run out."""
            pending = [groups]
            for part in pending:
                if not drop(name for group in part for name in group) and len(part) > 1:
                    pending += [part[len(part) // 2 :], part[: len(part) // 2]]

        roles = suspects.in_repeated_blocks(self.best)
        if len(roles) < len(self.best) / 2:
            drop_in_halves(sorted(roles, key=lambda names: -max(map(suspects.peak, names))))
        before = None
        while trials > 0 and self.best != before:
            before = self.best
            drop_in_halves([[name] for name in before])
        trials, explained = math.inf, self.reasons()
        drop_in_halves([[name] for name in self.best if name not in explained])

    def _try(self, names: Sequence[str]) -> bool:
        """Whether every witness passes with `names` kept, which then become the best list."""
        self.advance()
        variant = self._variant(names)
        if any(self._experiment.shortfall(variant, each) >= 1 for each in self.witnesses[::-1]):
            return False
        self.best, self.passes = list(names), True
        return True

    def _counterexample(self, names: Sequence[str]) -> Witness | None:
        """Compares the model with `names` kept on all samples; gives the worst, if it fails."""
        experiment = Experiment(Model(self._variant(names)))
        experiment.checkpoint = self._experiment.checkpoint
        survey = self._latest = Survey(experiment, self._survey.task, truth=self._survey.truth)
        survey.run(self._samples, self._survey.samples_run + len(self._survey.unusable))
        return survey.witness

    def _variant(self, names: Sequence[str]) -> Compiler:
        return self._experiment.variant(keep_dtype=[*self._experiment.target.keep_dtype, *names])

    def _no_remedy(self, suspects: Suspects) -> NoRemedy:
        experiment, witness = self._experiment, self.witnesses[-1]
        variant, chip = self._variant(suspects.keepable), experiment.target.numerics.chip.name
        found = None
        with suppress(NpuEmuError):
            found = suspects.beyond_help(experiment.stepper(variant, witness.sample).graph)
        if found:
            name, dtype = found
            effect = f"its values reach {suspects.peak(name):.3g}, beyond {dtype}"
        else:
            still = replace(witness, shortfall=experiment.shortfall(variant, witness))
            name, *_ = damaging_stretch(experiment, still, variant.options.target.keep_dtype)
            effect = "it still breaks the outputs"
        if name in suspects.keepable or name in experiment.target.keep_dtype:
            reason, cure = "the file's own dtype is too narrow for", "export it in a wider dtype"
        else:
            reason, cure = "it has no float32 kernel for", "rescale its inputs or weights"
        return NoRemedy(
            f"no keep_dtype set is enough on the {chip}: {reason} node {name!r} "
            f"({experiment.op_type(name)}), and {effect}; {cure}, or cut it off with --out_nodes "
            "and run it on the host"
        )


def _eased(witness: Witness, shortfall: float) -> Witness:
    """`witness`, on which a variant with that `shortfall` just passes."""
    loss, factor = witness.loss, max(1.001 * shortfall, 1)
    assert loss
    return replace(witness, loss=lambda outputs, reference: loss(outputs, reference) / factor)

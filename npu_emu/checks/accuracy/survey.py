"""One comparison of a data set: every sample is judged, and only the worst few are kept.

A sample runs whole and compiled, in both precisions. Most pass at a glance. The others wait until
the scale of the data set is known, and then get a closer look.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain

from npu_emu._base.reporting.progress import track
from npu_emu.checks.accuracy.experiment import Experiment, Witness, is_finite
from npu_emu.checks.accuracy.judge.sample import Reference, Run
from npu_emu.checks.accuracy.judge.scales import PooledScales, scales_of
from npu_emu.checks.accuracy.judge.verdict import OutputVerdict, gives_nothing
from npu_emu.checks.accuracy.nodes.layers import LayerComparison, Listener
from npu_emu.checks.accuracy.overflows import OverflowLimits
from npu_emu.checks.accuracy.readings import OpenReading, that_break
from npu_emu.checks.accuracy.tally import Tally
from npu_emu.checks.accuracy.task import Scores, Task
from npu_emu.checks.data.datasets import Sample, Unusable, spool
from npu_emu.errors import NoKernel, NpuEmuError
from npu_emu.ops import Op
from npu_emu.ops.attention.base import Attention
from npu_emu.runtime.compiler import Compiler
from npu_emu.target.numerics.dtypes import FLOAT32, is_integer
from npu_emu.target.readings import Reading

# If so many fail before any has run, the fault is not in the samples.
_MOST_UNUSABLE_AT_FIRST = 20


class Survey:
    """What `run` has found.

    Attributes:
        tally: that of the model as it is emulated.
        telling: on how many samples the reference gives something.
        witness: the worst samples, if the survey does not pass and more precision might mend that.
        open_readings: those under which a model that passes would not.
    """

    def __init__(
        self,
        experiment: Experiment,
        task: Task,
        listener: Listener | None = None,
        truth: Callable[[Reference], Reference] = lambda reference: reference,
    ) -> None:
        """`truth` gives what a sample is judged by, in place of the model's own reference."""
        self.experiment, self.task, self.truth = experiment, task, truth
        self.layers = LayerComparison(experiment, listener)
        self.tally, self._otherwise = Tally(Scores(task)), Tally(Scores(task))
        self.unusable: list[Unusable] = []
        self.samples_run = self.telling = 0
        self.witness: Witness | None = None
        self.open_readings: list[OpenReading] = []
        self._limits = OverflowLimits(self.layers)
        self._known_to_overflow: set[str] = set()
        self._variants: dict[tuple[Reading, ...], Compiler] = {}

    def run(
        self,
        samples: Iterable[Sample | Unusable],
        size: int | None,
        on_sample: Callable[[Run, Reference], None] = lambda run, reference: None,
    ) -> None:
        """Raises if no sample can be used."""
        pooled = PooledScales()
        first_undecided: list[tuple[Run, Reference]] = []
        with spool() as undecided:
            for sample in samples if size == 1 else track(samples, "Comparing samples", size):
                if isinstance(sample, Unusable):
                    self.unusable.append(sample)
                elif both := self._first_run(sample, shows_progress=size == 1):
                    on_sample(*both)
                    if self.task.accept is None:
                        pooled.add(scales_of(both[1].outputs))
                    if self._is_decided_at_a_glance(*both):
                        continue
                    if first_undecided:
                        undecided.append(sample)
                    else:
                        first_undecided.append(both)
                if not self.samples_run and len(self.unusable) >= _MOST_UNUSABLE_AT_FIRST:
                    break
            if not self.samples_run:
                raise NpuEmuError(self._why_none_ran())
            scales = pooled.scales()
            later = track(undecided, "Looking closer", len(undecided)) if len(undecided) else ()
            for run, reference in chain(first_undecided, map(self._run_both, later)):
                self._look_closer(run, replace(reference, scales=scales))
        self._conclude()

    @property
    def doubts(self) -> list[OutputVerdict]:
        return [verdict for verdict in self.tally.verdicts if verdict.doubt]

    @property
    def is_conclusive(self) -> bool:
        return bool(self.telling) and not (self.doubts or self.unusable or self.open_readings)

    def _first_run(self, sample: Sample, shows_progress: bool) -> tuple[Run, Reference] | None:
        try:
            run, reference = self._run_both(sample, shows_progress)
        except NoKernel:
            raise
        except NpuEmuError as error:
            self.unusable.append(Unusable(sample.index, sample.name, str(error)))
            return None
        self.samples_run += 1
        self.telling += self._is_telling(reference)
        return run, reference

    def _run_both(self, sample: Sample, shows_progress: bool = False) -> tuple[Run, Reference]:
        """Node by node until a sample has told something, and then only for what is new."""
        if self.samples_run:
            self.experiment.keep_weights()
        both = self._run_whole(sample) if self.telling and self._watched else None
        run, reference = both or self.layers.add(sample, shows_progress=shows_progress)
        return run, self.truth(reference)

    def _run_whole(self, sample: Sample) -> tuple[Run, Reference] | None:
        experiment = self.experiment
        assert self._watched
        try:
            run, emulated = experiment.run_whole(self._watched, sample)
            wide, graph = experiment.run_whole(experiment.references[FLOAT32], sample)
        except NpuEmuError:  # Only the stepwise run tells a bad sample from a broken model.
            return None
        assert not isinstance(wide.outputs, NpuEmuError)
        is_news = not run.overflowing <= self._known_to_overflow
        self._known_to_overflow |= run.overflowing
        if is_news or not is_finite(wide.outputs):
            return None
        experiment.note_nodes(emulated, is_emulation=True)
        return run, self.layers.reference(sample, wide.outputs, graph)

    @cached_property
    def _watched(self) -> Compiler | None:
        """None if a compiled run would hide the inside of a loop, of attention or of a kernel."""
        ops = (node.op for nodes in self.experiment.nodes.values() for node in nodes.values())
        is_opaque = any(isinstance(op, Attention) or not isinstance(op, Op) for op in ops)
        compiler = self.experiment.model.compiler
        return None if is_opaque or compiler.options.target.stand_ins else compiler.watching()

    def _run_otherwise(self, run: Run, sample: Sample) -> Run | None:
        """Under all the other readings at once, if any would change the model."""
        experiment = self.experiment
        if not (readings := tuple(experiment.open_readings)):
            return None
        self._otherwise.readings = readings
        if readings not in self._variants:
            target = experiment.target.under(*readings)
            self._variants[readings] = experiment.model.compiler.retarget(target)
        if run.decisions is None:
            with suppress(NpuEmuError):
                return experiment.run_whole(self._variants[readings], sample)[0]
        return experiment.run_stepwise(self._variants[readings], sample)

    def _is_decided_at_a_glance(self, run: Run, reference: Reference) -> bool:
        loss = self.tally.scores.add(run, reference)
        if self.task.accept is not None:
            self.tally.add(reference, reference.for_a_task(run), loss)
            if other := self._run_otherwise(run, reference.sample):
                loss = self._otherwise.scores.add(other, reference)
                self._otherwise.add(reference, reference.for_a_task(other), loss)
            return True
        verdicts = reference.glance(run)
        if any(verdict.fails for verdict in verdicts) or self._limits.are_exceeded(
            run, reference, verdicts
        ):
            return False
        other = self._run_otherwise(run, reference.sample)
        if other and not reference.passes_at_a_glance(other):
            return False
        self.tally.add(reference, verdicts)
        return True

    def _look_closer(self, run: Run, reference: Reference) -> None:
        experiment = self.experiment
        verdicts = experiment.judge(run, reference)
        limited = self._limits.applied_to(run, reference, verdicts)
        if limited is not reference:
            verdicts = experiment.judge(run, limited)
        self.tally.add(limited, verdicts)
        if not self.tally.fails and (other := self._run_otherwise(run, reference.sample)):
            self._otherwise.add(reference, experiment.judge(other, reference))

    def _conclude(self) -> None:
        for tally in self.tally, self._otherwise:
            tally.close(self.samples_run)
        self.witness = self.tally.witness()
        if self.witness is None and self.telling and not self.tally.fails:
            self.witness, self.open_readings = that_break(
                self.experiment, self.tally, self._otherwise
            )
        if self.witness and self.witness.sample.index not in self.layers.followed:
            self.layers.add(self.witness.sample)

    def _is_telling(self, reference: Reference) -> bool:
        if self.layers.boxes is not None:
            return self.layers.boxes > 0 and not gives_nothing(reference.outputs)
        # The class 0 is an answer.
        outputs = reference.outputs.items()
        picks = any(
            is_integer(y.dtype) and y.size and reference.paths[n].decided for n, y in outputs
        )
        return picks or not gives_nothing(reference.outputs)

    def _why_none_ran(self) -> str:
        if not self.unusable:
            return "inputs holds no sample; a generator gives its samples only once"
        first, *others = self.unusable
        return f"no sample can be used; {first.name}: {first.cause}" if others else first.cause

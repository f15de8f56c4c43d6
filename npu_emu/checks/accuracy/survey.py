"""One pass over a data set: every sample is judged, and only the worst is kept."""

from collections.abc import Callable, Iterable

from npu_emu._base.reporting.progress import track
from npu_emu.checks.accuracy.experiment import Experiment, Reference
from npu_emu.checks.accuracy.layers import LayerComparison, Listener, SampleRun
from npu_emu.checks.accuracy.reach import with_overflow_barred
from npu_emu.checks.accuracy.verdict import MAX_UNEQUAL, OutputVerdict
from npu_emu.checks.data.datasets import Sample, Unusable
from npu_emu.errors import NoKernel, NpuEmuError

# If so many fail before any has run, the fault is not in the samples.
_MOST_UNUSABLE_AT_FIRST = 20


class Survey:
    """The judgements of all samples so far.

    Attributes:
        telling: the judgements of the samples on which the reference gives something.
        worst: the reference of the sample that is furthest from passing, and how far it is.
        unsound: the indices of the telling samples that do not pass.
    """

    def __init__(
        self,
        experiment: Experiment,
        listener: Listener | None = None,
        truth: Callable[[Reference], Reference] = lambda reference: reference,
    ) -> None:
        """`truth` gives what a sample is judged by, in place of the model's own reference."""
        self.truth = truth
        self.experiment, self.layers = experiment, LayerComparison(experiment, listener)
        self.judgements: list[OutputVerdict] = []
        self.telling: list[OutputVerdict] = []
        self.unusable: list[Unusable] = []
        self.unsound: set[int] = set()
        self.worst: tuple[Reference, float] | None = None
        self.samples_run = 0

    def run(
        self,
        samples: Iterable[Sample | Unusable],
        size: int | None,
        on_sample: Callable[[SampleRun, Reference], None] = lambda run, reference: None,
    ) -> None:
        """Raises if no sample can be used."""
        for sample in samples if size == 1 else track(samples, "Comparing samples", size):
            if isinstance(sample, Unusable):
                self.unusable.append(sample)
            elif both := self._run_both(sample, shows_progress=size == 1):
                self._judge(*both)
                on_sample(*both)
            if not self.samples_run and len(self.unusable) >= _MOST_UNUSABLE_AT_FIRST:
                break
        if not self.samples_run:
            raise NpuEmuError(self._why_none_ran())

    @property
    def doubts(self) -> list[OutputVerdict]:
        """Those that bar a pass. Near ties are bound to come up in one sample of a hundred."""
        doubted = [judgement for judgement in self.telling if judgement.doubt]
        ties = {judgement.sample for judgement in doubted if judgement.is_near_tie}
        rare = len(ties) < MAX_UNEQUAL * self.samples_run
        return [judgement for judgement in doubted if not (rare and judgement.is_near_tie)]

    @property
    def fails(self) -> bool:
        return any(judgement.fails for judgement in self.telling)

    @property
    def witness(self) -> Reference | None:
        """The worst sample, if the survey does not pass and more precision might mend that."""
        return (
            self.worst[0] if self.worst and self.unsound and (self.fails or self.doubts) else None
        )

    def _run_both(self, sample: Sample, shows_progress: bool) -> tuple[SampleRun, Reference] | None:
        if self.samples_run:
            self.experiment.keep_weights()
        try:
            run, reference = self.layers.add(sample, shows_progress=shows_progress)
            return run, self.truth(reference)
        except NpuEmuError as error:
            if isinstance(error, NoKernel):
                raise
            self.unusable.append(Unusable(sample.index, sample.name, str(error)))
            return None

    def _judge(self, run: SampleRun, reference: Reference) -> None:
        judged, layers = run.judge(reference), self.layers
        too_large = layers.ranges.too_large_for_fp16() | layers.probe.overflowing
        stricter = with_overflow_barred(self.experiment, reference, judged, too_large)
        if stricter is not reference:
            reference, judged = stricter, run.judge(stricter)
        self.samples_run += 1
        self.judgements += judged
        if not run.is_telling(reference, judged):
            return
        self.telling += judged
        shortfall = reference.shortfall(judged)
        if shortfall >= 1:
            self.unsound.add(reference.sample.index)
        if self.worst is None or shortfall > self.worst[1]:
            self.worst = reference, shortfall

    def _why_none_ran(self) -> str:
        if not self.unusable:
            return "inputs holds no sample; a generator gives its samples only once"
        first, *others = self.unusable
        return f"no sample can be used; {first.name}: {first.cause}" if others else first.cause

"""One run of `adapt`: rewrite, prove, tune, check, and only then write."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from npu_emu._base.arguments import as_tolerance
from npu_emu._base.storage import guarded, scratch_folder
from npu_emu.checks.accuracy.experiment import Experiment
from npu_emu.checks.data.datasets import Dataset
from npu_emu.editing.adapting.command import (
    atc_command,
    input_shape_flag,
    shapes_of_samples,
    without_ranges,
)
from npu_emu.editing.adapting.pipeline import rewrite
from npu_emu.editing.adapting.report import Adaptation
from npu_emu.editing.drafting.draft import Draft, Uncured
from npu_emu.editing.drafting.files import OutputFiles
from npu_emu.editing.drafting.housekeeping import remove_leftovers
from npu_emu.editing.drafting.proof import Proof, prove
from npu_emu.editing.precision.tuning import (
    Samples,
    Tuning,
    compared,
    find_kept_nodes,
    rescale_overflows,
)
from npu_emu.errors import NoKernel, NpuEmuError, muted, require
from npu_emu.frontend.onnx_io.file import ModelLike, path_of, read_proto
from npu_emu.frontend.onnx_io.text import with_text_names
from npu_emu.frontend.precheck import ConversionReport, check_conversion
from npu_emu.frontend.reading import UnsupportedNodes
from npu_emu.ops import Op
from npu_emu.runtime import Model
from npu_emu.target.atc.shape_flags import Shape
from npu_emu.target.numerics import Numerics

_STILL_FREE = "The file keeps its free dimensions, and the command binds them as the samples do."
_BIND_THEM = "Some edits need sizes, so --input_shape (input_shapes=) may cure more."


@dataclass(frozen=True)
class _Trial:
    """A file that the draft was written to, and what running it has shown."""

    path: Path
    proof: Proof | None = None
    tuning: Tuning = field(default_factory=Tuning)
    without_kernel: Sequence[Uncured] = ()


@dataclass(frozen=True)
class AdaptJob:
    """What to adapt, and how to emulate it.

    Attributes:
        shapes: what --input_shape gives.
        load: loads a model as ATC is to convert it.
        load_whole: the same with all its outputs, each in its own dtype.
        atc_flags: further flags for the ATC command, which `load` takes into account.
    """

    model: ModelLike
    files: OutputFiles
    numerics: Numerics
    shapes: Mapping[str, Shape]
    load: Callable[[ModelLike], Model]
    load_whole: Callable[[ModelLike], Model]
    open_dataset: Callable[[Model], Dataset]
    seconds: float | None = None
    atc_flags: Mapping[str, object] = field(default_factory=dict)

    @guarded()
    def run(self) -> Adaptation:
        require(not self.numerics.is_reference, 'ATC has no mode "reference"; name one of its own')
        if self.seconds is not None:
            as_tolerance("seconds", self.seconds)
        try:
            original = self._load_quietly(self.model)
        except UnsupportedNodes as error:
            original, unsupported = None, ", ".join(error.nodes)
        draft, uncured = self._rewrite()
        with ExitStack() as stack:
            scratch = stack.enter_context(scratch_folder())
            samples: Samples = ()
            if original is None:
                obstacle = f"nothing is proved or compared, since the emulator lacks {unsupported}"
                trial = _Trial(
                    self.files.write_trial(draft, scratch), None, Tuning(obstacle=obstacle)
                )
            else:
                dataset = self.open_dataset(original)
                require(
                    not (dataset.is_random and self._has_earlier_list),
                    f"the model that {self.files.keep_dtype} belongs to is not replaced on random "
                    "inputs; give --input, or another output",
                )
                samples = stack.enter_context(dataset.repeatable())
                trial = self._try(draft, scratch, original, dataset, samples)
            return self._finish(
                draft, trial, uncured, shapes_of_samples(draft, self.shapes, samples)
            )

    @property
    def _has_earlier_list(self) -> bool:
        return self.files.keep_dtype.exists() and self.files.keep_dtype.stat().st_size > 0

    def _rewrite(self) -> tuple[Draft, list[Uncured]]:
        proto, path = with_text_names(read_proto(self.model)), path_of(self.model)
        draft, uncured = rewrite(proto, path, self.numerics.chip, without_ranges(self.shapes))
        self.files.reserve(draft, self.files.keep_dtype)
        return draft, uncured

    def _try(
        self, draft: Draft, scratch: Path, original: Model, dataset: Dataset, samples: Samples
    ) -> _Trial:
        def written_and_proved() -> tuple[Path, Proof]:
            path = self.files.write_trial(draft, scratch)
            try:
                adapted = self._load_quietly(path)
            except NpuEmuError as error:
                return path, Proof(0, float("inf"), f"the new model cannot be loaded: {error}")
            return path, prove(original, adapted, samples)

        path, proof = written_and_proved()
        if not proof.ok:
            return _Trial(path, proof)
        try:
            comparison, survey = compared(self.load(path), (), dataset, samples)
        except NoKernel as error:
            return _Trial(path, proof, Tuning(obstacle=str(error)))
        if dataset.is_random:  # Nothing is tuned to made-up values.
            tuning = Tuning(sorted(survey.experiment.target.keep_dtype), comparison)
            return _Trial(path, proof, tuning, list(_without_kernel(survey.experiment)))
        if kept := rescale_overflows(draft, survey, samples):
            remove_leftovers(draft)
            path, proof = written_and_proved()
            if not proof.ok:
                return _Trial(path, proof)
            comparison, survey = compared(self.load(path), kept, dataset, samples)
        tuning = find_kept_nodes(comparison, survey, dataset, samples, self.seconds)
        return _Trial(path, proof, tuning, list(_without_kernel(survey.experiment)))

    def _finish(
        self, draft: Draft, trial: _Trial, uncured: list[Uncured], sampled: Mapping[str, Shape]
    ) -> Adaptation:
        files, chip, kept = self.files, self.numerics.chip, list(trial.tuning.keep_dtype)
        shapes = {**self.shapes, **sampled}
        conversion = check_conversion(trial.path, chip, input_shapes=without_ranges(shapes))
        is_wrong = trial.proof is not None and not trial.proof.ok
        comparison = trial.tuning.comparison
        if not is_wrong:
            # Only a pass shows that an earlier list is no longer needed.
            is_listed = kept or (self._has_earlier_list and comparison and comparison.ok)
            lines = "".join(f"{name}\n" for name in kept)
            files.publish(trial.path, {files.keep_dtype: lines} if is_listed else {})
        flags = {
            "model": files.model,
            "output": files.model.with_suffix(""),
            "soc_version": chip.name,
            "precision_mode": self.numerics.precision,
            "input_shape": input_shape_flag(shapes),
            **self.atc_flags,
            "keep_dtype": files.keep_dtype if kept else None,
        }
        uncured = [*uncured, *_left_over(conversion, trial)]
        return Adaptation(
            output=None if is_wrong else files.model,
            changes=draft.changes,
            uncured=uncured,
            keep_dtype=kept,
            keep_dtype_file=files.keep_dtype if kept else None,
            proof=trial.proof,
            conversion=conversion,
            comparison=comparison,
            atc_command="" if is_wrong else atc_command(flags),
            notes=[_STILL_FREE, *([_BIND_THEM] if uncured else [])] if sampled else [],
        )

    def _load_quietly(self, model: ModelLike) -> Model:
        """What ATC would say of the original is no news, and `load` says it of the new model."""
        with muted():
            return self.load_whole(model)


def _without_kernel(experiment: Experiment) -> Iterator[Uncured]:
    """The emulator runs these with a warning, and the pre-check knows only their parsers."""
    chip = experiment.target.numerics.chip
    for name, lowered in experiment.nodes.items():
        for op in (node.op for node in lowered.values()):
            if isinstance(op, Op) and chip.lacks(op.op_type):
                yield Uncured(name, experiment.op_type(name), f"{chip.name} has no {op.op_type}")


def _left_over(conversion: ConversionReport, trial: _Trial) -> Iterator[Uncured]:
    """A dropped attribute counts, though ATC takes it: the device would compute something else."""
    if trial.proof and trial.proof.fault:
        yield Uncured("", "", trial.proof.fault)
    yield from trial.without_kernel
    for found in conversion.findings:
        if found.severity == "error" or found.cause == "dropped_attribute":
            yield Uncured(found.node, found.op_type, f"{found.message}; {found.cure}")
    comparison = trial.tuning.comparison
    if comparison and not comparison.ok:
        yield Uncured(
            comparison.first_bad or "", "", trial.tuning.obstacle or comparison._headline()
        )
    elif trial.tuning.obstacle:
        yield Uncured("", "", trial.tuning.obstacle)

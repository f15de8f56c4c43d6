"""One run of `adapt`: rewrite, prove, tune, check, and only then write."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from npu_emu._base.arguments import as_tolerance
from npu_emu._base.storage import guarded, scratch_folder
from npu_emu.checks.accuracy.task import Task
from npu_emu.checks.data.datasets import Dataset
from npu_emu.editing.adapting.command import for_adapted_file, with_shapes_of_samples
from npu_emu.editing.adapting.pipeline import rewrite
from npu_emu.editing.adapting.report import Adaptation
from npu_emu.editing.drafting.draft import Draft, Uncured
from npu_emu.editing.drafting.files import OutputFiles
from npu_emu.editing.drafting.housekeeping import remove_leftovers
from npu_emu.editing.drafting.proof import Proof, prove
from npu_emu.editing.precision.tuning import Samples, Tuner, Tuning
from npu_emu.errors import NoKernel, NpuEmuError, muted, require
from npu_emu.frontend.onnx_io.file import ModelLike
from npu_emu.frontend.options import Options
from npu_emu.frontend.precheck import ConversionReport, find_all
from npu_emu.frontend.reading import UnsupportedNodes
from npu_emu.runtime import Model
from npu_emu.runtime.loading import load_with
from npu_emu.target.atc.command_rules import is_plain_path, spelling_breaches
from npu_emu.target.atc.keywords import MODE_FLAGS

_STILL_FREE = "The file keeps its free dimensions, and the command binds them as the samples do."
_BIND_THEM = "Some edits need sizes, so --input_shape (input_shapes=) may cure more."


@dataclass(frozen=True)
class _Trial:
    """A file that the draft was written to, and what running it has shown."""

    path: Path
    proof: Proof | None = None
    tuning: Tuning = field(default_factory=Tuning)


@dataclass(frozen=True)
class AdaptJob:
    """The arguments of `adapt`."""

    model: ModelLike
    files: OutputFiles
    options: Options
    open_dataset: Callable[[Model], Dataset]
    seconds: float | None = None
    task: Task = field(default_factory=Task)

    @guarded()
    def run(self) -> Adaptation:
        numerics = self.options.target.numerics
        require(not numerics.is_reference, 'ATC has no mode "reference"; name one of its own')
        require(
            numerics.hf32_conv or not numerics.hf32_matmul,
            "no flag of ATC's gives HF32 to matrix products alone",
        )
        if self.seconds is not None:
            as_tolerance("seconds", self.seconds)
        try:
            original = self._load_quietly(self.model)
        except UnsupportedNodes as error:
            original, unsupported = None, ", ".join(error.nodes)
        draft, uncured = rewrite(self.model, self.options)
        options = for_adapted_file(self.options, draft).retyped(keep_dtype=None)
        for breach in spelling_breaches(options.typed, options.chip):
            require(not breach.is_fatal, f"{breach.message}; {breach.cure}")
        self.files.reserve(
            draft,
            self.files.keep_dtype,
            *options.atc_flags(self.files.stem)[1].keys() - {self.files.keep_dtype},
        )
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
                trial = self._try(draft, scratch, original, dataset, samples, options)
            return self._finish(draft, trial, uncured, options, samples)

    @property
    def _has_earlier_list(self) -> bool:
        return self.files.keep_dtype.exists() and self.files.keep_dtype.stat().st_size > 0

    def _try(
        self,
        draft: Draft,
        scratch: Path,
        original: Model,
        dataset: Dataset,
        samples: Samples,
        options: Options,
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
            tuner = Tuner(load_with(path, options), dataset, samples, self.task)
        except NoKernel as error:
            return _Trial(path, proof, Tuning(obstacle=str(error)))
        if dataset.is_random:  # Nothing is tuned to made-up values.
            return _Trial(path, proof, tuner.tuning)
        for edit in tuner.rewrite_products, tuner.rescale:
            changes = len(draft.changes)
            edit(draft)
            if len(draft.changes) > changes:
                remove_leftovers(draft)
                path, proof = written_and_proved()
                if not proof.ok:
                    return _Trial(path, proof)
                tuner.compare(load_with(path, options))
        tuner.choose_sounder_kernels(draft)
        return _Trial(path, proof, tuner.find_kept_nodes(self.seconds))

    def _finish(
        self, draft: Draft, trial: _Trial, uncured: list[Uncured], given: Options, samples: Samples
    ) -> Adaptation:
        files, comparison = self.files, trial.tuning.comparison
        target, reasons = trial.tuning.target or given.target, trial.tuning.reasons
        kept = [*sorted(target.keep_dtype - reasons.keys()), *reasons]
        options = with_shapes_of_samples(given, draft, samples)
        sampled = options.typed != given.typed
        # ATC tests --output as it is typed, and the folder may as well be the current one.
        stem = files.stem if is_plain_path(files.stem.parent) else files.stem.name
        options = replace(options, target=target)
        if target.implementation_modes != given.target.implementation_modes:
            options = options.retyped(op_precision_mode=None, **dict.fromkeys(MODE_FLAGS))
        options = options.retyped(output=given.typed.get("output", str(stem)))
        flags, companions = options.atc_flags(files.stem)
        printed = options.retyped(**flags, model=str(files.model))
        conversion = ConversionReport(options.chip.name, tuple(find_all(trial.path, printed)))
        is_wrong = trial.proof is not None and not trial.proof.ok
        if not is_wrong:
            # Only a pass shows that an earlier list is no longer needed.
            if kept or (self._has_earlier_list and comparison and comparison.ok):
                companions[files.keep_dtype] = "".join(f"{name}\n" for name in kept)
            files.publish(trial.path, companions)
        uncured = [*uncured, *_left_over(conversion, trial)]
        return Adaptation(
            output=None if is_wrong else files.model,
            changes=draft.changes,
            uncured=uncured,
            keep_dtype=kept,
            reasons=reasons,
            keep_dtype_file=files.keep_dtype if kept else None,
            proof=trial.proof,
            conversion=conversion,
            comparison=comparison,
            atc_command="" if is_wrong else options.atc_command(files.model),
            notes=[_STILL_FREE, *([_BIND_THEM] if uncured else [])] if sampled else [],
        )

    def _load_quietly(self, model: ModelLike) -> Model:
        """What ATC would say of the original is no news, and `load` says it of the new model."""
        with muted():
            return load_with(model, self.options.whole())


def _left_over(conversion: ConversionReport, trial: _Trial) -> Iterator[Uncured]:
    """A dropped attribute counts, though ATC takes it: the device would compute something else."""
    if trial.proof and trial.proof.fault:
        yield Uncured("", "", trial.proof.fault)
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

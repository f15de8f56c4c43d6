"""One run of `quantise`: choose the scales, rewrite, try the new file, and only then write."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Unpack

from npu_emu._base.arguments import as_flag, as_integer, as_names, as_path, as_tolerance
from npu_emu._base.storage import PathLike, accessing, guarded, scratch_folder
from npu_emu.checks.accuracy.preprocessing import PreprocessingCheck
from npu_emu.checks.accuracy.task import Metric, Task
from npu_emu.checks.data.datasets import Dataset, Inputs, Sample, Unusable
from npu_emu.checks.data.images import Preprocess
from npu_emu.checks.data.records import format_records, read_records
from npu_emu.compiler.passes import Target
from npu_emu.editing.drafting.draft import Draft
from npu_emu.editing.drafting.files import OutputFiles
from npu_emu.editing.drafting.housekeeping import separate_weights_from_inputs
from npu_emu.editing.drafting.proof import prove
from npu_emu.editing.int8.layers import WEIGHTED, Layer, is_a
from npu_emu.editing.int8.qdq import QDQ, convert_qdq
from npu_emu.editing.int8.twin import require_twin
from npu_emu.editing.quantising.deploy import POOLINGS, find_layers
from npu_emu.editing.quantising.gains import cost_of, slower_layers
from npu_emu.editing.quantising.report import Quantisation
from npu_emu.editing.quantising.trials import Trials
from npu_emu.editing.quantising.tuning import Choice, Part, Tuner, calibrated, untuned
from npu_emu.errors import NpuEmuError, muted, require, require_known
from npu_emu.frontend.onnx_io.file import ModelLike, path_of, read_proto
from npu_emu.frontend.onnx_io.text import with_text_names
from npu_emu.frontend.options import AllKeywords, Options
from npu_emu.frontend.refusals import refused_flags
from npu_emu.runtime import Model
from npu_emu.runtime.loading import load_with
from npu_emu.target.chips import DEFAULT_SOC, Chip
from npu_emu.target.numerics import REFERENCE


def quantise(
    model: ModelLike,
    inputs: Inputs | None,
    output: PathLike,
    *,
    skip: Iterable[str] = (),
    record: PathLike | None = None,
    symmetric: bool = False,
    batch_num: int | None = None,
    preprocess: Preprocess | None = None,
    metric: Metric | None = None,
    accept: float | None = None,
    seconds: float | None = None,
    qdq: PathLike | None = None,
    soc: str | Chip = DEFAULT_SOC,
    precision: str = "force_fp16",
    **options: Unpack[AllKeywords],
) -> Quantisation:
    """Write an INT8 deploy model for ATC as AMCT does, and beside it NAME_record.txt.

    A float model is calibrated on `inputs`. A QDQ model keeps its own scales, and the new file is
    checked against it on `inputs`. The original is never changed.

    Args:
        model: a path or an `onnx.ModelProto`.
        inputs: real samples, as for `compare`. None with a `record`; a QDQ model needs none.
        output: the new ONNX file.
        skip: the names of the layers to leave in float.
        record: a record file whose scales and layers to take, in place of a calibration.
        symmetric: calibrate data with an offset of 0.
        batch_num: use only so many samples.
        preprocess: how image files become inputs.
        metric: as for `compare`. One sample in four is held out, to measure it on.
        accept: tune the model until the mean of `metric` is at least this.
        seconds: start no further step of tuning after this long.
        qdq: also write the same model in standard nodes to this file, for onnxruntime.
        soc: the chip to convert for, to judge on and to time.
        precision: the mode to convert in.
        **options: those of `load`. The samples go through `aipp`, and must fit the shapes.

    Returns:
        A report with `ok`, `output`, `record_file`, `layers`, `float_layers`, `slower_layers` and
        `atc_command`.

    Examples:
        >>> import numpy as np, onnx.parser, npu_emu as npu
        >>> network = onnx.parser.parse_model('''
        ...     <ir_version: 8, opset_import: ["": 17]>
        ...     dense (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}>
        ...     { [layer] y = MatMul(x, w) }
        ... ''')
        >>> report = npu.quantise(network, np.float32([[0, 1], [2, 3]]), "deploy.onnx")
        >>> [node.op_type for node in onnx.load(report.output).graph.node]
        ['AscendQuant', 'MatMul', 'AscendDequant']
    """

    def open_dataset(loaded: Model) -> Dataset:
        return Dataset(loaded.compiler.accepted_inputs, inputs, preprocess)

    require(inputs is not None or preprocess is None, "preprocess is for the images in inputs")
    return QuantiseJob(
        model,
        as_path("output", output),
        Options.from_keywords(soc, precision, **options),
        None if inputs is None else open_dataset,
        as_names("skip", skip),
        None if record is None else as_path("record", record),
        as_flag("symmetric", symmetric),
        batch_num,
        Task(metric, accept),
        seconds,
        None if qdq is None else as_path("qdq", qdq),
    ).run()


@dataclass(frozen=True)
class QuantiseJob:
    """The arguments of `quantise`."""

    model: ModelLike
    output: Path
    options: Options
    open_dataset: Callable[[Model], Dataset] | None
    skip: Sequence[str]
    record: Path | None
    symmetric: bool
    batch_num: int | None
    task: Task = field(default_factory=Task)
    seconds: float | None = None
    qdq: Path | None = None

    @property
    def record_file(self) -> Path:
        return self.output.parent / f"{self.output.stem}_record.txt"

    @property
    def _writes_record(self) -> bool:
        """Not where that is the very file that gives the scales."""
        with accessing("write", self.record_file):
            return not (
                self.record and self.record_file.exists() and self.record.samefile(self.record_file)
            )

    @guarded()
    def run(self) -> Quantisation:
        if self.batch_num is not None:
            as_integer("batch_num", self.batch_num, 1)
            require(self.open_dataset, "batch_num counts samples; give --input (inputs)")
        require(
            not (self.record and (self.open_dataset or self.symmetric)),
            "a record takes the place of a calibration; leave out --input (inputs) and symmetric",
        )
        if self.seconds is not None:
            as_tolerance("seconds", self.seconds)
            require(self.task.accept is not None, "seconds limits tuning; give accept")
        original, draft = self._reference(self.model), self._draft(self.model)
        OutputFiles(self.output).reserve(draft, *[self.record_file] * self._writes_record)
        if self.qdq:
            OutputFiles(self.qdq).reserve(draft)
        is_qdq = any(is_a(node, *QDQ) for node in draft.nodes())
        require(
            not (is_qdq and (self.record or self.symmetric or self.task.has_metric or self.qdq)),
            "a QDQ model has its own scales, and takes no record, symmetric, metric or qdq",
        )
        require(
            self.open_dataset or not self.task.has_metric,
            "a metric needs samples; give --input (inputs)",
        )
        with ExitStack() as stack:
            scratch = stack.enter_context(scratch_folder())
            dataset = self.open_dataset(original) if self.open_dataset else None
            samples = stack.enter_context(dataset.repeatable()) if dataset else None
            if dataset and samples is not None:
                _require_right_aipp(original, dataset, islice(samples, self.batch_num))
            twin = None
            if is_qdq:
                report = self._convert(draft)
                trial = OutputFiles(self.output).write_trial(draft, scratch)
            else:
                report, trial, twin = self._quantise(draft, original, samples, scratch)
            if is_qdq and samples is not None:
                with muted():
                    deployed = self._reference(trial)
                proof = prove(original, deployed, islice(samples, self.batch_num))
                require(proof.ok, f"the deploy model differs from the QDQ model: {proof.fault}")
                note = f"It agrees with the QDQ model on {proof.samples:,} sample(s)."
                report = replace(report, samples=proof.samples, notes=[note])
            record = {self.record_file: format_records(report.layers)}
            files = self._checked_option_files(trial)
            files |= record if self._writes_record else {}
            with OutputFiles(self.qdq).staged(twin, {}) if self.qdq and twin else nullcontext():
                OutputFiles(self.output).publish(trial, files)
        return replace(report, atc_command=self.options.atc_command(self.output))

    def _reference(self, model: ModelLike) -> Model:
        return load_with(model, replace(self.options.whole(), target=Target(REFERENCE)))

    def _checked_option_files(self, trial: Path) -> dict[Path, str]:
        """Those that the printed command needs, if ATC takes its options for the new model."""
        with muted():
            source = load_with(trial, self.options).compiler.source
        for cause in refused_flags(
            self.options.target.numerics, source.shapes, source.graph.op_types
        ):
            raise NpuEmuError(f"ATC would refuse these flags: {cause}")
        return self.options.atc_flags(OutputFiles(self.output).stem)[1]

    def _draft(self, model: ModelLike) -> Draft:
        draft = Draft(with_text_names(read_proto(model)), path_of(model))
        nodes = draft.nodes()
        require(
            not any(node.op_type == "AscendQuant" for node in nodes),
            "the model is already a deploy model; give the float model that it was made of",
        )
        layers = [node.name or "" for node in nodes if is_a(node, *WEIGHTED, *POOLINGS)]
        require_known("layer to skip", self.skip, layers)
        separate_weights_from_inputs(draft)
        return draft

    def _convert(self, draft: Draft) -> Quantisation:
        records, in_float = convert_qdq(draft, self.skip)
        for node in draft.nodes():
            require(
                not is_a(node, *QDQ),
                f"node {node.name!r} ({node.op_type}) has no counterpart in a deploy model, whose "
                "data is 8 bits with one constant scale, and is uint8 only inside a pair",
            )
        note = "It has the scales of the QDQ model. No inputs were given to check it on."
        return Quantisation(self.output, self.record_file, records, in_float, 0, [note])

    def _quantise(
        self,
        draft: Draft,
        original: Model,
        samples: Iterable[Sample | Unusable] | None,
        scratch: Path,
    ) -> tuple[Quantisation, Path, Path | None]:
        """Also gives the trial files of the deploy model and of its twin."""
        given = read_records(self.record) if self.record else None
        layers, in_float = find_layers(draft, self.skip, given)
        if self.qdq and layers:
            require_twin(draft, next(iter(layers.values())))

        def new_draft(model: ModelLike) -> tuple[Draft, dict[str, Layer]]:
            return (copy := self._draft(model)), find_layers(copy, self.skip, given)[0]

        trials = Trials(self.model, new_draft, self.options, scratch)
        if given:
            records = {name: given[name] for name in layers}
            choice = untuned(records, 0, f"It has the scales of {self.record}.")
        else:
            choice = self._choose(original, layers, samples, trials)
        settings = choice.best.settings
        sensitive = dict.fromkeys(choice.sensitive, "it is among the most sensitive")
        idle = [name for name in layers if name not in settings and name not in sensitive]
        in_float = sensitive | in_float | dict.fromkeys(idle, "no data reaches it")
        causes = (f"; {name!r} stays in float because {why}" for name, why in in_float.items())
        require(settings, f"the model has no layer to quantise{next(causes, '')}")
        trial = trials.written(settings, self.output)
        feeds = next((x.feeds for x in samples or () if isinstance(x, Sample)), None)
        fp16, before = cost_of(trials.on_chip(self.model), feeds, choice.fp16_scores)
        int8, after = cost_of(trials.on_chip(trial), feeds, choice.best.scores)
        report = Quantisation(
            self.output,
            self.record_file,
            {name: setting.record for name, setting in settings.items()},
            in_float,
            choice.samples,
            choice.notes,
            ok=choice.best.ok,
            accept=self.task.accept,
            fp16=fp16,
            int8=int8,
            slower_layers=slower_layers(before, after, [layers[name] for name in settings]),
        )
        return report, trial, trials.written(settings, self.qdq, as_qdq=True) if self.qdq else None

    def _choose(
        self,
        original: Model,
        layers: Mapping[str, Layer],
        samples: Iterable[Sample | Unusable] | None,
        trials: Trials,
    ) -> Choice:
        require(samples is not None, "calibration needs real samples; give --input (inputs)")
        assert samples is not None
        if not (self.task.has_metric and layers):
            return calibrated(original, layers, samples, self.batch_num, self.symmetric)
        parts = Part(samples, self.batch_num, False), Part(samples, self.batch_num, True)
        tuner = Tuner(original, trials.deployed, parts, self.task, self.seconds)
        return tuner.run(layers, self.symmetric)


def _require_right_aipp(
    model: Model, dataset: Dataset, samples: Iterable[Sample | Unusable]
) -> None:
    """Beside AIPP, a stated preprocessing is what the file must match, as for `compare`."""
    check = PreprocessingCheck(model.compiler.inputs, dataset.preprocess)
    for sample in samples if check.is_asked else ():
        if isinstance(sample, Sample):
            check.add(sample.feeds)
    require(not check.doubts(), "; ".join(check.doubts()))

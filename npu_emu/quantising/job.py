"""One run of `quantise`: choose the scales, rewrite, try the new file, and only then write."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from npu_emu.adapting.editing.draft import Draft
from npu_emu.adapting.files import OutputFiles
from npu_emu.adapting.housekeeping import remove_leftovers, separate_weights_from_inputs
from npu_emu.adapting.int8.layers import WEIGHTED, is_a
from npu_emu.adapting.int8.qdq import QDQ, convert_qdq
from npu_emu.adapting.proof import prove
from npu_emu.arguments import as_flag, as_integer, as_names, as_path
from npu_emu.errors import muted, require, require_known
from npu_emu.files.datasets import Dataset, Sample, Unusable
from npu_emu.files.images import Preprocess
from npu_emu.files.records import format_records, read_records
from npu_emu.onnx_io.file import ModelLike, path_of, read_proto
from npu_emu.onnx_io.text import with_text_names
from npu_emu.quantising.calibration import calibrate
from npu_emu.quantising.deploy import POOLINGS, find_layers, write_layers
from npu_emu.quantising.report import Quantisation
from npu_emu.runtime import Model, load
from npu_emu.storage import PathLike, accessing, staged_folder

_RAW_IMAGES = (
    "The images were fed as RGB from 0 to 255. If the model takes others, the scales are wrong: "
    "give preprocess= (--mean, --scale and --channels)."
)


def quantise(
    model: ModelLike,
    inputs: Any,
    output: PathLike,
    *,
    skip: Iterable[str] = (),
    record: PathLike | None = None,
    symmetric: bool = False,
    batch_num: int | None = None,
    preprocess: Preprocess | None = None,
) -> Quantisation:
    """Write an INT8 deploy model for ATC as AMCT does, and beside it NAME_record.txt.

    A float model is calibrated on `inputs`. A QDQ model keeps its own scales, and the new file is
    checked against it on `inputs`. The original is never changed.

    Args:
        model: a path or an `onnx.ModelProto`.
        inputs: real samples, as for `compare`. None will do with a QDQ model or a `record`.
        output: the new ONNX file.
        skip: the names of the layers to leave in float.
        record: a record file whose scales and layers to take, in place of a calibration.
        symmetric: calibrate data with an offset of 0.
        batch_num: use only so many samples.
        preprocess: how image files become inputs.

    Returns:
        A report with `output`, `record_file`, `layers` and `float_layers`.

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

    return Job(
        model,
        as_path("output", output),
        partial(load, precision="reference"),
        None if inputs is None else open_dataset,
        as_names("skip", skip),
        None if record is None else as_path("record", record),
        as_flag("symmetric", symmetric),
        batch_num,
    ).run()


@dataclass(frozen=True)
class Job:
    """The arguments of `quantise`. `other_outputs` are files that the caller goes on to write."""

    model: ModelLike
    output: Path
    load: Callable[[ModelLike], Model]
    open_dataset: Callable[[Model], Dataset] | None
    skip: Sequence[str]
    record: Path | None
    symmetric: bool
    batch_num: int | None
    other_outputs: Sequence[Path] = ()

    @property
    def record_file(self) -> Path:
        return self.output.parent / f"{self.output.stem}_record.txt"

    def run(self) -> Quantisation:
        if self.batch_num is not None:
            as_integer("batch_num", self.batch_num, 1)
        original, draft = self.load(self.model), self._draft()
        is_qdq = any(is_a(node, *QDQ) for node in draft.nodes())
        require(not (is_qdq and self.record), "a QDQ model has its own scales, and takes no record")
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="npu-emu-")))
            dataset = self.open_dataset(original) if self.open_dataset else None
            samples = stack.enter_context(dataset.repeatable()) if dataset else None
            report = self._convert(draft) if is_qdq else self._quantise(draft, original, samples)
            trial = OutputFiles(self.output).write_trial(draft, scratch)
            with muted():
                deployed = self.load(trial)
            if is_qdq and samples is not None:
                proof = prove(original, deployed, islice(samples, self.batch_num))
                require(proof.ok, f"the deploy model differs from the QDQ model: {proof.fault}")
                note = f"It agrees with the QDQ model on {proof.samples:,} sample(s)."
                report = replace(report, samples=proof.samples, notes=[note])
            self._publish(trial, report)
        is_raw = dataset and dataset.has_raw_images
        return replace(report, notes=[*report.notes, *([_RAW_IMAGES] if is_raw else [])])

    def _draft(self) -> Draft:
        path = path_of(self.model)
        draft = Draft(with_text_names(read_proto(self.model)), path)
        originals = [*([path] if path else []), *draft.side_files]
        files = OutputFiles(self.output)
        files.require_apart_from(originals, [self.record_file, *self.other_outputs])
        files.require_apart_from(filter(None, [self.record]), self.other_outputs)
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
        self, draft: Draft, original: Model, samples: Iterable[Sample | Unusable] | None
    ) -> Quantisation:
        given = read_records(self.record) if self.record else None
        layers, in_float = find_layers(draft, self.skip, given)
        if given:
            records, count = {name: given[name] for name in layers}, 0
            notes = [f"It has the scales of {self.record}."]
        else:
            require(samples is not None, "calibration needs real samples; give --input (inputs)")
            records, count = calibrate(
                original, layers, samples or (), self.batch_num, self.symmetric
            )
            in_float |= {name: "no data reaches it" for name in layers if name not in records}
            notes = [f"It was calibrated on {count:,} sample(s)."]
        causes = (f"; {name!r} stays in float because {why}" for name, why in in_float.items())
        require(records, f"the model has no layer to quantise{next(causes, '')}")
        write_layers(draft, layers, records)
        remove_leftovers(draft)
        return Quantisation(self.output, self.record_file, records, in_float, count, notes)

    def _publish(self, trial: Path, report: Quantisation) -> None:
        """All files appear together. A record file that was read is not written over."""
        with accessing("write", self.record_file):
            was_read = (
                self.record and self.record_file.exists() and self.record.samefile(self.record_file)
            )
        with staged_folder(self.output.parent) as staged:
            for file in trial.parent.iterdir():
                if file.stat().st_size:
                    shutil.copyfile(file, staged / file.name)
            if not was_read:
                text = format_records(report.layers)
                (staged / self.record_file.name).write_text(text, encoding="utf-8")

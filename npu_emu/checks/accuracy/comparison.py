"""`compare`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from npu_emu._base.arguments import wrong_argument
from npu_emu._base.storage import PathLike
from npu_emu.checks.accuracy.experiment import Experiment
from npu_emu.checks.accuracy.int8.check import Int8Check
from npu_emu.checks.accuracy.judge.sample import Arrays, Reference, Run
from npu_emu.checks.accuracy.judge.verdict import OutputVerdict
from npu_emu.checks.accuracy.locating import damaging_stretch, main_cause
from npu_emu.checks.accuracy.nodes.device import DeviceCheck
from npu_emu.checks.accuracy.nodes.ranges import ValueRange
from npu_emu.checks.accuracy.preprocessing import PreprocessingCheck
from npu_emu.checks.accuracy.readings import that_mend
from npu_emu.checks.accuracy.reporting.caveats import not_modelled
from npu_emu.checks.accuracy.reporting.fusion_notes import fusion_notes
from npu_emu.checks.accuracy.reporting.report import Comparison, Fusion, NodeRow
from npu_emu.checks.accuracy.survey import Survey
from npu_emu.checks.accuracy.suspects import Suspects
from npu_emu.checks.accuracy.task import Metric, Task
from npu_emu.checks.accuracy.unsettled import unknown_attributes
from npu_emu.checks.data.datasets import Dataset, Inputs, Sample, Unusable
from npu_emu.checks.data.images import Preprocess
from npu_emu.compiler.graph import OnnxOutput
from npu_emu.errors import NpuEmuError, blame, require, require_known
from npu_emu.frontend.onnx_io.file import ModelLike
from npu_emu.frontend.refusals import lacking_operators
from npu_emu.layout.tensor import as_tensor, to_numpy
from npu_emu.runtime import Model

_RANDOM = (
    "the inputs are random, which can show a failure but never a pass; give real ones with --input"
)


def compare(
    model: Model,
    inputs: Inputs,
    *,
    expected: Inputs | None = None,
    dump: PathLike | None = None,
    metric: Metric | None = None,
    accept: float | None = None,
    preprocess: Preprocess | None = None,
    float_model: Model | ModelLike | None = None,
) -> Comparison:
    """Run `model` in its mode and in float32, and name the node that breaks the outputs.

    Args:
        model: a model from `load`.
        inputs: one sample in any form that the model takes; any iterable of samples; or a folder
            of .npy, .npz, .pb, .bin or image files. Samples are read one at a time.
        expected: your own outputs by name, from PyTorch say; a list of them for several samples.
        dump: a folder of a real device's dump files for the same, single sample.
        metric: a measure whose mean is shown for both runs: "top1", "top5", "boxes", "ctc",
            "mask", "cosine" or "rank"; a function `f(outputs)` or `f(outputs, index)` that gives
            a number or numbers by name; "file.py:function"; or a list of those.
        accept: makes the metric the verdict: its mean must be at least this. An inf or a NaN
            that the reference lacks still fails.
        preprocess: how image files become inputs. With AIPP, its mean, scale and channels are
            not applied, but are what the AIPP file is checked against.
        float_model: what an INT8 deploy model was made of, as a path, a proto or a Model. Its
            outputs are then the reference, and the report's `int8` has each layer's loss.

    Returns:
        A report with `ok`, `verdict`, `first_bad`, and the figures of each node.

    Examples:
        The square of 300 overflows fp16.

        >>> import numpy as np, onnx.parser, npu_emu as npu
        >>> network = onnx.parser.parse_model('''
        ...     <ir_version: 8, opset_import: ["": 17]>
        ...     size (float[2] x) => (float[2] y) { [square] s = Mul(x, x) [root] y = Sqrt(s) }
        ... ''')
        >>> report = npu.compare(npu.load(network), np.float32([3, 300]))
        >>> report.ok, report.first_bad
        (False, 'square')
    """
    experiment, task = Experiment(model), Task(metric, accept)
    dataset = Dataset(model.compiler.accepted_inputs, inputs, preprocess)
    return run_comparison(experiment, dataset, dataset, task, expected, dump, float_model)[0]


def run_comparison(
    experiment: Experiment,
    dataset: Dataset,
    samples: Iterable[Sample | Unusable],
    task: Task,
    expected: Any = None,
    dump: PathLike | None = None,
    float_model: Model | ModelLike | None = None,
) -> tuple[Comparison, Survey]:
    """`samples` are those of `dataset`. The survey can go on to a search for nodes to keep."""
    own = _expected_outputs(experiment.model, expected)
    _check_counts(dataset.size, own, dump)
    graphs = experiment.model.compiler.source.graph.walk()
    device = DeviceCheck(dump, [n.name for graph in graphs for n in graph.nodes]) if dump else None
    against_own: list[OutputVerdict] = []
    aipp = PreprocessingCheck(experiment.model.compiler.inputs, dataset.preprocess)
    int8_check = Int8Check(experiment, float_model)

    def on_sample(run: Run, reference: Reference) -> None:
        index = reference.sample.index
        aipp.add(reference.sample.feeds)
        if index >= (1 if dump else len(own)):
            _check_counts(index + 1, own, dump)
        if own and not isinstance(run.outputs, NpuEmuError):
            against_own.extend(reference.against(own[index], run.outputs))

    survey = Survey(experiment, task, device, int8_check.with_float_outputs)
    survey.run(samples, dataset.size, on_sample)
    _check_counts(survey.samples_run + len(survey.unusable), own, dump)

    stretch, layers, tally, witness = [], survey.layers, survey.tally, survey.witness
    notes, readings = aipp.notes(), survey.open_readings
    if 0 < survey.telling < survey.samples_run:
        notes.append(f"The reference gives something on only {survey.telling:,} of the samples.")
    if witness and not readings and float_model is None:
        stretch = damaging_stretch(experiment, witness, experiment.target.keep_dtype)
        stretch = main_cause(experiment, tally, stretch)
        notes += fusion_notes(experiment, witness, stretch)
        changes = experiment.model.compiler.atc_changes.items()
        notes += [f"The {change}." for change, node in changes if node in stretch]
        readings = that_mend(experiment, tally, stretch) if tally.fails else []
    int8 = int8_check.findings(survey)
    notes += int8_check.notes
    doubts = [*[_RANDOM] * dataset.is_random, *aipp.doubts(), *map(str, readings)]
    doubts += _doubts(survey, device)
    differs = device and any(tensor.is_suspect for tensor in device.matched)
    fails = differs or (tally.fails and not readings) or any(each.fails for each in against_own)
    worst = witness.sample if witness else tally.worst[0][1].sample
    report = Comparison(
        numerics=str(experiment.target.numerics),
        verdict="fail" if fails else "inconclusive" if doubts else "pass",
        stretch=stretch,
        outputs=tally.verdicts,
        expected=against_own,
        nodes=[
            NodeRow(
                name,
                output,
                experiment.op_type(name),
                tensor,
                layers.so_far.get((name, output)),
                layers.probe.effects[name],
                layers.ranges.of_outputs.get(OnnxOutput(name, output), ValueRange()),
            )
            for (name, output), tensor in layers.tensors.items()
        ],
        weights=[weight for weight in layers.probe.weights.values() if weight],
        survivors=layers.survivors,
        device=device.matched if device else [],
        unmatched_dumps=device.unmatched if device else [],
        dump_errors=device.errors if device else [],
        not_modelled=not_modelled(
            (node for nodes in experiment.nodes.values() for node in nodes.values()),
            experiment.target,
            experiment.model.compiler.source.graph,
        ),
        notes=notes,
        samples=survey.samples_run,
        worst_sample=worst.name,
        unusable=survey.unusable,
        doubts=doubts,
        fusions=[Fusion(*note) for note in experiment.fusions],
        scores=tally.scores.means(),
        accept=task.accept,
        open_readings=readings,
        can_keep=bool(stretch and witness and Suspects(layers).can_cure(witness)),
        int8=int8,
        random_inputs=dataset.is_random,
    )
    return report, survey


def _doubts(survey: Survey, device: DeviceCheck | None) -> list[str]:
    """Each reason why the comparison could not pass, though nothing failed."""
    compiler = survey.experiment.model.compiler
    doubts = unknown_attributes(compiler.source.graph)
    doubts += lacking_operators(compiler.numerics, compiler.source.graph)
    doubts += survey.layers.undefined
    if not survey.telling:
        doubts.append(
            "the reference itself gives nothing (zeros, NaN or no boxes); "
            "give real inputs, preprocessed as the model expects"
        )
    if device and not device.matched:
        doubts.append("no dumped tensor matches a node; is the dump from this model?")
    elif device and device.errors:
        doubts.append(f"{len(device.errors):,} of the dump files cannot be used")
    if survey.unusable:
        first, total = survey.unusable[0], survey.samples_run + len(survey.unusable)
        doubts.append(f"{len(survey.unusable):,} of {total:,} samples cannot be used: {first.name}")
    for output, first_doubt in {j.output: j for j in reversed(survey.doubts)}.items():
        where = f" on {first_doubt.sample_name}" if survey.samples_run > 1 else ""
        doubts.append(f"in output {output!r}{where}, {first_doubt.doubt}")
    return doubts


def _check_counts(samples: int | None, expected: list[Arrays], dump: PathLike | None) -> None:
    require(not dump or samples in (1, None), "a dump is compared on its own sample; give one")
    require(
        not expected or samples in (len(expected), None),
        f"there are {samples} input samples, but expected outputs for {len(expected)}",
    )


def _expected_outputs(model: Model, expected: Any) -> list[Arrays]:
    if expected is None:
        return []
    if isinstance(expected, str | os.PathLike):
        raise wrong_argument("expected", "arrays by output name", expected)
    names = model.output_names
    several = (
        isinstance(expected, list | tuple)
        and expected
        and (isinstance(expected[0], Mapping) or len(names) == 1)
    )
    samples = []
    for given in expected if several else [expected]:
        if not isinstance(given, Mapping):
            arrays = given if isinstance(given, list | tuple) else [given]
            require(len(arrays) <= len(names), f"the model has only {len(names)} outputs")
            given = dict(zip(names, arrays))
        require_known("expected output", given, names)
        with blame("expected"):
            samples.append({name: to_numpy(as_tensor(np.asarray(x))) for name, x in given.items()})
    return samples

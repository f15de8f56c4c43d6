"""Runs the emulation and the reference side by side, one node and one sample at a time."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from npu_emu._base.reporting.progress import track
from npu_emu.checks.accuracy.closeness import NEGLIGIBLE
from npu_emu.checks.accuracy.experiment import Arrays, Experiment, Reference, is_finite
from npu_emu.checks.accuracy.paths import OutputPath, output_paths
from npu_emu.checks.accuracy.probe import Probe, paired
from npu_emu.checks.accuracy.ranges import Ranges
from npu_emu.checks.accuracy.ranking import Choice, choices_of
from npu_emu.checks.accuracy.selection import Survivors, suppresses, survivors
from npu_emu.checks.accuracy.unsettled import undefined_results
from npu_emu.checks.accuracy.verdict import Criterion, OutputVerdict, gives_nothing
from npu_emu.checks.data.datasets import Sample
from npu_emu.checks.metrics import Metrics, as_numbers, distance, measure
from npu_emu.compiler.graph import Graph, Node, OnnxOutput
from npu_emu.errors import NoKernel, NpuEmuError
from npu_emu.layout import Tensor
from npu_emu.ops.elementwise.arithmetic import Ceil, Floor, Round, Sign
from npu_emu.runtime.stepping import Step, Stepper
from npu_emu.target.numerics.dtypes import FLOAT32, FLOAT64, is_float

Port = tuple[str, int]
"""An ONNX node's name, and the index of one of its outputs."""

Listener = Callable[[Port, Tensor, Metrics | None], None]


@dataclass(eq=False)
class SampleRun:
    """Both runs on one sample.

    Attributes:
        outputs: the emulation's, or the error that ended it.
        choices, right_choices: what the emulation and the reference did at each selection.
        flipped: the ONNX nodes whose thresholds fell differently in the two.
        suppression_counts: how many boxes the reference kept at each NMS.
    """

    outputs: Arrays | NpuEmuError = field(default_factory=dict)
    choices: dict[str, Choice] = field(default_factory=dict)
    right_choices: dict[str, Choice] = field(default_factory=dict)
    flipped: set[str] = field(default_factory=set)
    suppression_counts: list[int] = field(default_factory=list)

    def judge(self, reference: Reference) -> list[OutputVerdict]:
        if isinstance(self.outputs, NpuEmuError):
            sample, cause = reference.sample, str(self.outputs)
            return [
                OutputVerdict(name, sample.index, math.inf, cause, None, sample.name)
                for name in reference.outputs
            ]
        return reference.judge(self.outputs, self.choices)

    def is_telling(self, reference: Reference, judgements: Sequence[OutputVerdict]) -> bool:
        """Whether the sample says anything: the reference gives something, or the run breaks."""
        if isinstance(self.outputs, NpuEmuError):
            return True
        boxes = self.suppression_counts
        picks_class = not boxes and any(each.path.ranked for each in reference.criteria.values())
        if (picks_class or not gives_nothing(reference.outputs)) and (any(boxes) or not boxes):
            return True
        errors = (j.metrics.max_error if j.metrics else math.inf for j in judgements if not j.ok)
        return is_finite(reference.outputs) and not all(error < NEGLIGIBLE for error in errors)


class LayerComparison:
    """What the nodes did over all the samples so far. It holds no tensor of any of them.

    Attributes:
        so_far: for each ONNX output, the metrics of its worst sample, unless the runs part ways.
        tensors: the dtype and shape of each ONNX output in the emulation.
    """

    def __init__(self, experiment: Experiment, listener: Listener | None = None) -> None:
        self.experiment, self._listener = experiment, listener
        self.probe, self.ranges = Probe(), Ranges()
        self.so_far: dict[Port, Metrics] = {}
        self.tensors: dict[Port, str] = {}
        self.survivors: list[Survivors] = []
        self.undefined: dict[str, None] = {}
        self._paths: tuple[Graph, dict[str, OutputPath]] | None = None

    def add(self, sample: Sample, *, shows_progress: bool) -> tuple[SampleRun, Reference]:
        experiment, run = self.experiment, SampleRun()
        self.probe.overflowing.clear()
        self.ranges.overflowing.clear()
        wide = experiment.stepper(experiment.references[FLOAT32], sample, checks_indices=True)
        experiment.note_nodes(wide.graph)
        wanted = self._reference_steps(wide, run, self.ranges)
        try:
            emulation = experiment.stepper(experiment.model.compiler, sample)
        except NpuEmuError as error:
            if not wide.depends_on_data or isinstance(error, NoKernel):
                raise
            run.outputs = error
        else:
            experiment.note_nodes(emulation.graph)
            steps = emulation.steps(self._observe)
            if shows_progress:
                total = sum(not node.inserted for node in emulation.graph.nodes)
                steps = track(steps, "Comparing nodes", total)
            twins = _Twins(wanted, wide.graph, emulation.graph)
            for step in steps:
                self._compare(step, twins.of(step.node), run, sample)
            run.outputs = emulation.outputs()
        for _ in wanted:
            pass
        return run, self._reference(sample, run, wide)

    def _reference_steps(self, stepper: Stepper, run: SampleRun, ranges: Ranges) -> Iterator[Step]:
        for step in stepper.steps(ranges):
            self.experiment.checkpoint()
            run.right_choices |= choices_of(step)
            yield step

    def _reference(self, sample: Sample, run: SampleRun, wide: Stepper) -> Reference:
        experiment = self.experiment
        if not self._paths or self._paths[0] is not wide.graph:
            names, gains = experiment.model.output_names, self.ranges.small_gains
            self._paths = wide.graph, output_paths(wide.graph, names, gains)
        paths = self._paths[1]
        criteria = {
            name: Criterion(
                path,
                overflows=not path.origins.isdisjoint(self.probe.overflowing),
                flips=not path.origins.isdisjoint(run.flipped),
                any_flips=bool(run.flipped),
            )
            for name, path in paths.items()
        }
        reference = Reference(sample, wide.outputs(), criteria, run.right_choices)
        if not self.ranges.overflowing:
            return reference
        # float32 has overflowed too, as it does wherever bf16 does.
        wider, ranges = experiment.stepper(experiment.references[FLOAT64], sample), Ranges()
        for _ in self._reference_steps(wider, run, ranges):
            pass
        outputs = wider.outputs()
        overflowed = {
            name: min(culprits)
            for name, path in paths.items()
            if (culprits := path.origins & ranges.overflowing)
            and not is_finite({name: outputs[name]})
        }
        return replace(reference, outputs=outputs, dtype=FLOAT64, overflowed=overflowed)

    def _observe(self, step: Step) -> None:
        self.probe(step)
        self.undefined |= dict.fromkeys(undefined_results(step))
        for held, desc in zip(step.node.onnx_outputs, step.node.outputs):
            if held and held not in self.tensors:
                self.tensors[held] = str(desc.plain())

    def _compare(self, step: Step, twins: Sequence[Step], run: SampleRun, sample: Sample) -> None:
        node = step.node
        run.choices |= choices_of(step)
        for twin in twins:
            if twin.node.name == node.name and (counts := survivors(step, twin, sample.index)):
                self.survivors.append(counts)
                if suppresses(node):
                    run.suppression_counts.append(counts.reference)
        others = {o: y for twin in twins for o, y in zip(twin.node.onnx_outputs, twin.outputs)}
        for held, tensor in zip(node.onnx_outputs, step.outputs):
            if held:
                metrics = self._measure(held, tensor, others.get(held), node, run)
                # A device dumps a fused node's result under the name of any of its parts.
                if self._listener:
                    for origin in node.origins:
                        self._listener((origin, held.output), tensor, metrics)

    def _measure(
        self, held: OnnxOutput, tensor: Tensor, other: Tensor | None, node: Node, run: SampleRun
    ) -> Metrics | None:
        """All metrics are costly, so they are taken only of a sample that is the worst so far."""
        if other is None or other.desc.origin_shape != tensor.desc.origin_shape:
            return None
        x, y = map(as_numbers, paired(tensor, other))
        error, worst = distance(x, y), self.so_far.get(held)
        if error and (
            not is_float(other.desc.dtype) or isinstance(node.op, Floor | Ceil | Round | Sign)
        ):
            run.flipped.add(held.node)
        if worst is None or error > worst.distance * 1.001:
            self.so_far[held] = measure(x, y)
        return self.so_far[held]


class _Twins:
    """Advances the reference until it has given what a node of the emulation gives.

    The two are matched by the ONNX outputs that they hold, so their nodes need not be the same.
    """

    def __init__(self, steps: Iterator[Step], reference: Graph, emulation: Graph) -> None:
        self._steps = steps
        self._ahead, self._asked = (
            {key for node in graph.nodes if not node.inserted for key in _keys(node)}
            for graph in (reference, emulation)
        )
        self._waiting: dict[Hashable, Step] = {}

    def of(self, node: Node) -> list[Step]:
        while not self._ahead.isdisjoint(_keys(node)):
            step = next(self._steps)
            self._ahead.difference_update(_keys(step.node))
            self._waiting |= {key: step for key in _keys(step.node) if key in self._asked}
        found = (self._waiting.pop(key) for key in _keys(node) if key in self._waiting)
        return list({step.node.name: step for step in found}.values())


def _keys(node: Node) -> list[Hashable]:
    return [node.name, *filter(None, node.onnx_outputs)]

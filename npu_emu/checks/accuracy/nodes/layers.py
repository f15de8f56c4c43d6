"""Runs the emulation and the reference side by side, one node and one sample at a time."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from npu_emu._base.reporting.progress import track
from npu_emu.checks.accuracy.experiment import Experiment, is_finite
from npu_emu.checks.accuracy.judge.decisions import Decisions
from npu_emu.checks.accuracy.judge.masks import without_masked
from npu_emu.checks.accuracy.judge.paths import OutputPath, output_paths
from npu_emu.checks.accuracy.judge.sample import Arrays, Reference, Run
from npu_emu.checks.accuracy.nodes.probe import Probe, paired
from npu_emu.checks.accuracy.nodes.ranges import Ranges
from npu_emu.checks.accuracy.nodes.survivors import Survivors, suppresses, survivors
from npu_emu.checks.accuracy.unsettled import undefined_results
from npu_emu.checks.data.datasets import Sample
from npu_emu.checks.metrics import Metrics, distance, measure
from npu_emu.compiler.graph import Graph, Node, OnnxOutput
from npu_emu.errors import NoKernel, NpuEmuError
from npu_emu.layout import Tensor
from npu_emu.runtime.stepping import Step, Stepper
from npu_emu.target.numerics.dtypes import FLOAT32, FLOAT64

Port = tuple[str, int]
"""An ONNX node's name, and the index of one of its outputs."""

Listener = Callable[[Port, Tensor, Metrics | None], None]


class LayerComparison:
    """What the nodes did over the samples that it has followed. It holds no tensor of any of them.

    Attributes:
        so_far: for each ONNX output, the metrics of its worst sample, unless the runs part ways.
        tensors: the dtype and shape of each ONNX output in the emulation.
        boxes: how many the reference has kept in all, if the model has an NMS.
        followed: the indices of those samples.
    """

    def __init__(self, experiment: Experiment, listener: Listener | None = None) -> None:
        self.experiment, self._listener = experiment, listener
        self.probe, self.ranges = Probe(), Ranges()
        self.so_far: dict[Port, Metrics] = {}
        self.tensors: dict[Port, str] = {}
        self.survivors: list[Survivors] = []
        self.undefined: dict[str, None] = {}
        self.boxes: int | None = None
        self._has_sizes_of_data = False
        self.followed: set[int] = set()
        self._paths: tuple[Graph, dict[str, OutputPath]] | None = None

    def add(self, sample: Sample, *, shows_progress: bool = False) -> tuple[Run, Reference]:
        experiment, decisions = self.experiment, Decisions()
        compiler = experiment.model.compiler
        self.probe.overflowing.clear()
        self.ranges.overflowing.clear()
        wide = experiment.stepper(experiment.references[FLOAT32], sample, checks_indices=True)
        experiment.note_nodes(wide.graph, is_emulation=False)
        self._has_sizes_of_data |= wide.depends_on_data
        wanted = self._reference_steps(wide, self.ranges)

        def observe(step: Step) -> None:
            self._observe(step)
            decisions(step)

        try:
            emulation = experiment.stepper(compiler, sample)
        except NpuEmuError as error:
            if not wide.depends_on_data or isinstance(error, NoKernel):
                raise
            run = Run(compiler, error)
        else:
            experiment.note_nodes(emulation.graph, is_emulation=True)
            steps = emulation.steps(observe)
            if shows_progress:
                total = sum(not node.inserted for node in emulation.graph.nodes)
                steps = track(steps, "Comparing nodes", total)
            twins = _Twins(wanted, wide.graph, emulation.graph)
            for step in steps:
                self._compare(step, twins.of(step.node), sample)
            run = Run(compiler, emulation.outputs(), decisions, frozenset(self.probe.overflowing))
        for _ in wanted:
            pass
        self.followed.add(sample.index)
        reference = self.reference(sample, wide.outputs(), wide.graph)
        return run, self._in_float64(reference) if self.ranges.overflowing else reference

    def reference(self, sample: Sample, outputs: Arrays, graph: Graph) -> Reference:
        """Of a float32 run of `graph`."""
        experiment = self.experiment
        if not self._paths or self._paths[0] is not graph:
            self._paths = graph, output_paths(graph, list(outputs), self._has_sizes_of_data)
        exact = experiment.references[FLOAT32]
        return Reference(sample, outputs, self._paths[1], exact, experiment.roundoff)

    def _reference_steps(self, stepper: Stepper, ranges: Ranges) -> Iterator[Step]:
        for step in stepper.steps(ranges):
            self.experiment.checkpoint()
            yield step

    def _in_float64(self, reference: Reference) -> Reference:
        """For a sample on which float32 overflows too, as it does wherever bf16 does."""
        exact, ranges = self.experiment.references[FLOAT64], Ranges()
        wider = self.experiment.stepper(exact, reference.sample)
        for _ in self._reference_steps(wider, ranges):
            pass
        outputs = wider.outputs()
        overflowed = {
            name: min(culprits)
            for name, path in reference.paths.items()
            if (culprits := path.origins & ranges.overflowing)
            and not is_finite({name: outputs[name]})
        }
        return replace(
            reference, outputs=outputs, exact=exact, dtype=FLOAT64, overflowed=overflowed
        )

    def _observe(self, step: Step) -> None:
        self.probe(step)
        self.undefined |= dict.fromkeys(undefined_results(step))
        for held, desc in zip(step.node.onnx_outputs, step.node.outputs):
            if held and held not in self.tensors:
                self.tensors[held] = str(desc.plain())

    def _compare(self, step: Step, twins: Sequence[Step], sample: Sample) -> None:
        node = step.node
        for twin in twins:
            if twin.node.name == node.name and (counts := survivors(step, twin, sample.index)):
                self.survivors.append(counts)
                if suppresses(node):
                    self.boxes = counts.reference + (self.boxes or 0)
        others = {o: y for twin in twins for o, y in zip(twin.node.onnx_outputs, twin.outputs)}
        for held, tensor in zip(node.onnx_outputs, step.outputs):
            if held:
                metrics = self._measure(held, tensor, others.get(held))
                # A device dumps a fused node's result under the name of any of its parts.
                if self._listener:
                    for origin in node.origins:
                        self._listener((origin, held.output), tensor, metrics)

    def _measure(self, held: OnnxOutput, tensor: Tensor, other: Tensor | None) -> Metrics | None:
        """All metrics are costly, so they are taken only of a sample that is the worst so far."""
        if other is None or other.desc.origin_shape != tensor.desc.origin_shape:
            return None
        x, y = without_masked(*paired(tensor, other))
        error, worst = distance(x, y), self.so_far.get(held)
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

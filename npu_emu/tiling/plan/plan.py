"""A plan: how each node of a model, or one operator, is cut."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

from jax.sharding import Mesh

from npu_emu._base.arguments import as_flag
from npu_emu._base.jax_internals import is_traced
from npu_emu._base.reporting.reports import Block, Report, Table, Verdict, byte_size
from npu_emu.compiler.graph import Graph, Region
from npu_emu.errors import require, unknown
from npu_emu.ops import Op
from npu_emu.ops.core.forms import by_steps
from npu_emu.runtime import Model
from npu_emu.runtime.inputs import Feeds
from npu_emu.runtime.straight_through import is_quantised
from npu_emu.runtime.width import require_no_float64
from npu_emu.slicing.axes import length
from npu_emu.target.chips import CHIPS
from npu_emu.target.numerics.dtypes import is_float
from npu_emu.tiling.cost.budget import Budget
from npu_emu.tiling.plan.chains import chain_ends
from npu_emu.tiling.plan.node_plan import NodePlan
from npu_emu.tiling.plan.subject import BoundSubject, bind
from npu_emu.tiling.run.mesh import SHARDS
from npu_emu.tiling.run.runners import ShardedRunner, TiledRunner
from npu_emu.tiling.schedule.loops import Loop
from npu_emu.tiling.timing.result import describe_time, describe_trust

_TILES_SHOWN = 12


@dataclass(frozen=True, repr=False, eq=False)
class Plan(Report):
    """A `Plan` says how a model or an operator is cut, for given shapes. `make_plan` makes one.

    Attributes:
        graph: the subject's, with each chain as one node.
        nodes: the plan of each node, in order.
        mesh: the devices of a sharded plan.
        must_fit: whether its tiles are a core's, and so must fit the budget.
        exempt: the nodes that need not fit even so.
    """

    subject: BoundSubject
    graph: Graph
    nodes: tuple[NodePlan, ...]
    budget: Budget
    mesh: Mesh | None = None
    must_fit: bool = False
    exempt: tuple[str, ...] = ()

    _kind = "plan"
    _version = 3

    @property
    def microseconds(self) -> float:
        """The estimated times of its nodes, added up. `estimate` also knows how ATC fuses them."""
        return sum(plan.time.microseconds for plan in self.nodes if isinstance(plan.node.op, Op))

    @cached_property
    def misfits(self) -> tuple[str, ...]:
        """For each node, cut or whole, that must fit the budget and does not, what it lacks."""
        judged = (p for p in self.nodes if self.must_fit and p.name not in self.exempt)
        lacks = ((p.name, p.why_no_fit()) for p in judged if isinstance(p.node.op, Op))
        return tuple(f"node {name!r} {lack}" for name, lack in lacks if lack)

    @property
    def ok(self) -> bool:
        """Whether all that must fit does."""
        return not self.misfits

    def judging_fit(self, must_fit: bool) -> "Plan":
        """Give the same plan, with the fit of every node judged or of none."""
        must_fit = as_flag("must_fit", must_fit)
        require(not (must_fit and self.mesh), "shards are not a core's tiles; leave out must_fit")
        return replace(self, must_fit=must_fit, exempt=())

    def node(self, name: str | None = None) -> NodePlan:
        """Give the plan of the node called `name`, or of the only one that is cut."""
        plans = {plan.name: plan for plan in self.nodes}
        if name is None:
            found = [plan for plan in self.nodes if plan.splits or plan.staging] or self.nodes
            require(len(found) == 1, f"the plan has {len(found)} nodes to choose from; name one")
            return found[0]
        if name not in plans:
            raise unknown("node", name, plans)
        return plans[name]

    def run(self, inputs: Feeds, params: Mapping[str, Any] | None = None) -> Any:
        """Evaluate in tiles or shards. It works under `jax.jit` and `jax.grad`.

        Gives what the subject gives: a model's outputs by name, or an operator's Tensor or
        tuple of them. `params` replaces weights of a model, as in `Model.apply`.
        """
        source = self.subject.source
        require(
            bind(source, inputs, self.subject.numerics).graph == self.subject.graph,
            "the plan was made for inputs of other shapes, dtypes or layouts, or for data that "
            "led to other sizes; make a plan for these",
        )
        require(isinstance(params, Mapping | None), "params takes arrays by name")
        require(isinstance(source, Model) or not params, "only a model has params")
        weights: dict[str, Any] = {}
        if isinstance(source, Model) and params:
            weights = source.compiler.weights.conformed(params)[0]
            require(
                weights.keys() == params.keys(),
                "a plan runs the stored scales; make one for model.with_params(scales)",
            )
        env = self.subject.feeds(inputs)
        weights = {name: x for name, x in weights.items() if name not in env}
        if isinstance(source, Model) and is_traced((env, weights)):
            require_no_float64(self.graph)
        self.runner.run(env, weights)
        results = self.subject.results(env)
        if isinstance(source, Model):
            if is_traced((inputs, params)) and is_quantised(self.subject.graph):
                # Integer tiles have no backward kernel, so the slopes are the whole run's.
                for name, y in source.apply(params or {}, inputs).items():
                    if is_float(y.dtype):
                        results[name] = by_steps(y, lambda tiled: tiled, results[name])
            return results
        [node] = self.subject.nodes
        assert isinstance(node.op, Op)
        return node.op.as_returned(results, node.inputs)

    @cached_property
    def runner(self) -> TiledRunner | ShardedRunner:
        """What runs its tiles or shards."""
        schedules = {plan.name: plan.runnable for plan in self.nodes if plan.splits}
        if self.mesh is None:
            return TiledRunner(self.graph, schedules, self.subject.numerics)
        return ShardedRunner(self.graph, schedules, self.subject.numerics, self.mesh)

    def summary(self) -> str:
        """Say in one line how many nodes are cut, and into how many tiles."""
        cut = [plan for plan in self.nodes if plan.splits]
        tiles = sum(math.prod(plan.counts.values()) for plan in cut)
        axes = [{loop.axis for loop in plan.splits} for plan in cut]
        halos = sum(any(axis.has_halo for axis in node) for node in axes)
        reductions = sum(any(axis.is_reduced for axis in node) for node in axes)
        where = f"shards on {self.mesh.size} devices" if self.mesh else "tiles"
        return (
            f"{len(cut)} of {len(self.nodes)} nodes cut into {tiles:,} {where}: "
            f"{halos} along a window, {reductions} along a reduction"
        )

    def describe_fit(self) -> str:
        """Say in a sentence whether the tiles fit the buffers."""
        chip = self.budget.chip.name
        if not self.must_fit:
            return "Only the arithmetic is judged, and not whether a core could hold it."
        if self.ok:
            but = f", but for {len(self.exempt)} nodes that the plan exempts" * bool(self.exempt)
            return f"The tiles fit {chip}{but}."
        first, *others = self.misfits
        more = f" Nor do those of {len(others)} more nodes." if others else ""
        return (
            f"The tiles do not fit {chip}: {first}.{more} To judge the arithmetic alone, give "
            "must_fit=False (--must_fit=false)."
        )

    def _blocks(self) -> Iterator[Block]:
        yield f"{self.summary()}. Buffers of {self.budget}."
        yield Table("", _COLUMNS, list(map(_row, self.nodes)))
        cut = [plan for plan in self.nodes if plan.splits] or self.nodes
        yield from _collectives(self.nodes)
        if len(cut) == 1 and isinstance(cut[0].node.op, Op):
            yield from _details(cut[0])
        else:
            yield (
                f"The nodes' estimated times add up to {describe_time(self.microseconds)} on "
                f"{self.budget.chip.name}. No such sum was checked against a device."
            )
        if not self.ok:
            yield Verdict(False, self.describe_fit())

    def _content(self) -> Mapping[str, Any]:
        chip = self.budget.chip
        options = self.budget.options
        return {
            "devices": self.mesh.size if self.mesh else None,
            "mesh": dict(self.mesh.shape) if self._has_named_axes and self.mesh else None,
            "must_fit": self.must_fit,
            "exempt": self.exempt,
            "ok": self.ok,
            "budget": {"soc": chip.name if CHIPS.get(chip.name) == chip else chip, **options},
            "nodes": list(map(self._entry, self.nodes)),
        }

    @property
    def _has_named_axes(self) -> bool:
        return bool(self.mesh and self.mesh.axis_names != (SHARDS,))

    def _entry(self, plan: NodePlan) -> dict[str, Any]:
        node = plan.node
        entry: dict[str, Any] = {"name": node.name, "shape": node.outputs[0].origin_shape}
        if isinstance(node.op, Region):
            entry["chain"] = chain_ends(node, self.subject.graph)
        if plan.flat:
            entry["flat"] = plan.flat
        elif plan.staging:
            entry |= {"cores": plan.cores, "levels": plan.levels, "swizzle": plan.staging.swizzle}
        elif plan.splits and self._has_named_axes:
            entry["shards"] = {loop.mesh_axis: loop.axis.name for loop in plan.splits}
        elif plan.splits:
            entry |= {} if plan.sharded else {"cores": plan.cores}
            for loop in plan.splits:
                form, value = _shortest_form(loop)
                entry.setdefault(form, {})[loop.axis.name] = value
            entry["order"] = list(plan.counts)
        derived: dict[str, Any] = {"op_type": node.op_type, "notes": plan.notes}
        if isinstance(node.op, Op):
            derived |= {"beyond_adapter": plan.beyond_adapter, "misalignments": plan.misalignments}
            derived |= asdict(plan.figures)
            derived |= {"collectives": [each._asdict() for each in plan.collectives]}
        return entry | {"derived": derived}


def _shortest_form(loop: Loop) -> tuple[str, Any]:
    *sizes, tail = map(length, loop.spans)
    regular = len(set(sizes)) == 1 and tail <= sizes[0]
    return ("sizes", sizes[0]) if regular else ("ranges", loop.spans)


_COLUMNS = (
    *("node", "op", "cut", "tiles", "cores", "fullest buffer %", "moved"),
    *("tail %", "halo %", "balance %", "estimated µs", "bound by", "notes"),
)


def _row(plan: NodePlan) -> list[Any]:
    start = [plan.name, plan.node.op_type, plan.describe()]
    if not isinstance(plan.node.op, Op):
        return [*start, *[None] * 9, plan.remarks()]
    figures = plan.figures
    fullest, *shares = (
        round(100 * share, 1)
        for share in (
            figures.fullest,
            figures.tail_waste,
            figures.halo_overhead,
            figures.core_balance,
        )
    )
    notes = "; ".join(filter(None, (plan.remarks(), *plan.misalignments)))
    moved, time = byte_size(figures.bytes_moved), (round(figures.microseconds, 1), figures.bound_by)
    return [*start, figures.tiles, figures.cores_used, fullest, moved, *shares, *time, notes]


def _collectives(plans: Sequence[NodePlan]) -> Iterator[Block]:
    rows = [
        (plan.name, each.kind, each.mesh_axis, byte_size(each.nbytes), each.time.microseconds)
        for plan in plans
        for each in plan.collectives
    ]
    if rows:
        columns = "node", "collective", "mesh axis", "size", "estimated µs"
        yield Table("Between devices; these times are lower bounds", columns, rows)


def _details(plan: NodePlan) -> Iterator[Block]:
    capacity, bound, chip = plan.budget.capacity, plan.bound, plan.budget.chip
    if plan.staging:
        swizzle = f", swizzle {plan.staging.swizzle}" if plan.staging.swizzle else ""
        sizes = (
            f"{level}:{','.join(f'{axis}={size}' for axis, size in by_axis.items()) or 'whole'}"
            for level, by_axis in plan.levels.items()
        )
        yield f"Levels: {' '.join(sizes)}{swizzle}."
    if plan.ascend_c:
        yield f"In Ascend C: {', '.join(f'{name}={n}' for name, n in plan.ascend_c.items())}."
    busy = ((unit, share) for unit, share in plan.figures.units.items() if share >= 0.005)
    shares = ", ".join(f"{unit} {share:.0%}" for unit, share in busy)
    yield (
        f"Estimated time on {chip.name}: {describe_time(plan.figures.microseconds)}, bound by "
        f"{plan.figures.bound_by}. Busy: {shares}."
    )
    yield describe_trust(plan.figures.microseconds, plan.time.family, chip)
    rows = [
        (buffer, name, count, capacity[buffer], round(100 * count / capacity[buffer], 1))
        for buffer, held in plan.figures.buffers.items()
        for name, count in held.items()
    ]
    yield Table("Buffers of one core", ("buffer", "holds", "bytes", "of", "%"), rows)
    names = [f"x{index}" for index, desc in enumerate(bound.inputs) if desc]
    names += [f"y{index}" for index in range(len(bound.outputs))]
    shown = min(plan.figures.tiles, _TILES_SHOWN)
    yield Table(
        f"Origin ranges, ends included, of {shown} of {plan.figures.tiles:,} tiles",
        ("tile", "device" if plan.sharded else "core", *names),
        [(t.index, t.core, *plan.describe_tile(t)) for t in islice(plan.tiles(), shown)],
    )
    for axis, reason in plan.beyond_adapter.items():
        yield f"Huawei's graph engine (GE) would not cut {axis}: {reason}."

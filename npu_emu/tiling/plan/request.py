"""Turns what a user asks for into the plan of one node."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from npu_emu._base.arguments import as_integer
from npu_emu.compiler.graph import Node, Region
from npu_emu.errors import NpuEmuError, blame, require, require_known
from npu_emu.ops import Op
from npu_emu.ops.core.operands import Descs
from npu_emu.tiling.cost import ranking
from npu_emu.tiling.cost.budget import Budget
from npu_emu.tiling.cost.fastest import fastest
from npu_emu.tiling.cost.model import CostModel
from npu_emu.tiling.plan.node_plan import NodePlan
from npu_emu.tiling.plan.shards import mesh_loops
from npu_emu.tiling.schedule.axes import (
    Axis,
    all_axes,
    axes_of,
    find_axis,
    require_independent,
    why_no_axis,
)
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.cores import launch_loops
from npu_emu.tiling.schedule.flat import Flat, flattened, why_not_flat
from npu_emu.tiling.schedule.levels import (
    LevelSizes,
    levels_of,
    schedule_in_levels,
    why_not_in_levels,
)
from npu_emu.tiling.schedule.loops import Level, Loop, buffer_level
from npu_emu.tiling.schedule.nest import Schedule
from npu_emu.tiling.schedule.partitions import Sharding
from npu_emu.tiling.schedule.regions import bind_node, work_done_twice
from npu_emu.tiling.schedule.spans import (
    by_count,
    by_ranges,
    by_size,
    check_count,
)
from npu_emu.tiling.search import loops_by_size, loops_for_count, loops_for_levels, loops_for_mesh

ByAxis = Mapping[Any, Any]


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `make_plan` that say how to cut. With none of them, the planner does.

    Attributes:
        mesh: the number of devices along each mesh axis.
        singled_out: whether it is for nodes that the user named. Those must be cut as it says,
            and their online axes count too.
    """

    tiles: int | ByAxis | None = None
    sizes: ByAxis | None = None
    ranges: ByAxis | None = None
    flat: Flat | None = None
    cores: int | None = None
    mesh: Mapping[str, int] = field(default_factory=dict)
    shards: Mapping[str, Any] | None = None
    levels: LevelSizes | None = None
    swizzle: Any = None
    split_k: int | None = None
    minimise: str = "bytes"
    singled_out: bool = False

    def __post_init__(self) -> None:
        for name, given in ("sizes", self.sizes), ("ranges", self.ranges):
            require(isinstance(given, Mapping | None), f"{name} goes by axis, as in {{'H': ...}}")
        require(isinstance(self.flat, Flat | None), "flat takes a Flat(cores, tile_length)")
        require_known("goal to minimise", [self.minimise], ("bytes", "time"))
        if self.count is not None:
            check_count(self.count)
        for name, number in ("cores", self.cores), ("split_k", self.split_k):
            if number is not None:
                as_integer(name, number)
        forms = self.count is not None, self.by_axis, self.flat, self.levels, self.shards
        require(
            sum(map(bool, forms)) <= 1,
            "give one of a tile count, axes to cut, and the flat form; or levels; or shards",
        )
        require(not (self.flat and self.cores), "the flat form has its own number of cores")
        require(not (self.mesh and self.flat), "the flat form runs on one device")
        require(not (self.mesh and self.levels), "levels are those of one device")
        require(not (self.mesh and self.cores), "a shard has a device, so leave out cores")
        require(self.levels or not (self.order or self.split_k), "swizzle and split_k need levels")
        require(
            self.minimise == "bytes" or self.is_open,
            "minimise='time' lets the planner choose, so leave out the other ways to cut",
        )

    @property
    def count(self) -> int | None:
        return None if isinstance(self.tiles, Mapping | None) else as_integer("tiles", self.tiles)

    @property
    def order(self) -> tuple[int, int] | None:
        """The swizzle, checked."""
        if self.swizzle is None:
            return None
        require(
            isinstance(self.swizzle, list | tuple) and len(self.swizzle) == 2,
            f"swizzle takes (offset, direction), as in (3, 0), not {self.swizzle!r}",
        )
        direction = as_integer("the direction of a swizzle", self.swizzle[1], least=0)
        require(direction <= 1, f"the direction of a swizzle is 0 or 1, not {direction}")
        return as_integer("the offset of a swizzle", self.swizzle[0]), direction

    @property
    def names_a_form(self) -> bool:
        """Whether it names axes, levels or the flat form, which some nodes cannot use."""
        return bool(self.by_axis or self.flat or self.levels)

    @property
    def is_open(self) -> bool:
        """Whether it leaves the choice to the planner."""
        return not (self.names_a_form or self.count or self.mesh)

    @property
    def by_axis(self) -> list[tuple[str, Any, Any]]:
        """(form, axis, value) for each axis that is named."""
        forms = {"tiles": self.tiles, "sizes": self.sizes, "ranges": self.ranges}
        return [
            (form, *item)
            for form, given in forms.items()
            if isinstance(given, Mapping)
            for item in given.items()
        ]

    def axes(self, bound: BoundOp) -> tuple[Axis, ...]:
        """The axes of `bound` that this request may cut."""
        by_name = self.singled_out and self.names_a_form
        return all_axes(bound) if by_name or self.levels or self.shards else axes_of(bound)

    def levels_for(self, bound: BoundOp) -> LevelSizes:
        """In a model, each node takes the levels that its data passes through."""
        sizes = (self.levels or {}).items()
        return {level: s for level, s in sizes if self.singled_out or level in levels_of(bound)}


def why_whole(node: Node, request: Request) -> str | None:
    """Why `request` does not apply to this node; None if it does."""
    if not isinstance(node.op, Op):
        return "control flow cannot be cut"
    bound = bind_node(node)
    if request.flat:
        return why_not_flat(bound)
    axes = request.axes(bound)
    if not axes:
        stated = bound.cuts()
        return "no cut applies to these tensors" if stated else f"{node.op_type} states no cut here"
    if request.levels:
        return why_not_in_levels(bound, request.levels_for(bound))
    missing = (name for _, name, _ in request.by_axis if not find_axis(bound, name, axes))
    return next((why_no_axis(name, axes) for name in missing), None)


def plan_node(
    node: Node, request: Request, budget: Budget, stored: Descs, arriving: Mapping[int, Sharding]
) -> NodePlan:
    """`stored` has the layouts of the inputs in memory, and `arriving` their shards on a mesh."""
    bound = bind_node(node)
    if request.flat:
        loops = request.flat.loops(flattened(bound))
        return NodePlan(node, loops, budget, cores=request.flat.cores, flat=request.flat)
    notes: list[str] = []
    cores = math.prod(request.mesh.values()) if request.mesh else _cores(bound, request, budget)
    if request.mesh:
        schedule = Schedule(bound, _shards(node, request, arriving, notes))
    else:
        schedule = _tiles(bound, request, budget, stored, notes)
    counted = launch_loops(schedule, cores) if schedule.staging else schedule.tile_loops
    check_count(math.prod(len(loop.spans) for loop in counted))
    if isinstance(bound.op, Region):
        twice = work_done_twice(bound, schedule.tile_loops)
        notes.append(f"{twice:.1%} of the work is done twice")
    return NodePlan(
        node,
        schedule.loops,
        budget,
        cores=cores,
        mesh=tuple(request.mesh.items()),
        notes=tuple(notes),
        staging=schedule.staging,
        stored=stored,
    )


def _cores(bound: BoundOp, request: Request, budget: Budget) -> int:
    most = budget.cores_for(bound.op)
    if request.cores and (request.levels or request.minimise == "time"):
        require(
            request.cores <= most or not request.singled_out,
            f"cores={request.cores} is more than {budget.chip.name} has for {bound.op.op_type}; "
            f"the nearest valid choice is {most}",
        )
        return min(request.cores, most)
    return request.cores or most


def _tiles(
    bound: BoundOp, request: Request, budget: Budget, stored: Descs, notes: list[str]
) -> Schedule:
    cores = _cores(bound, request, budget)
    if request.levels:
        schedule = schedule_in_levels(
            bound, request.levels_for(bound), request.order, request.split_k
        )
        regions = math.prod(len(loop.spans) for loop in schedule.at(Level.CORE))
        is_dealt = schedule.staging and schedule.staging.swizzle
        require(
            is_dealt or regions <= cores,
            f"the level core makes {regions} regions, but there are {cores} cores",
        )
        return schedule
    if request.minimise == "time":
        return _fastest(bound, budget, cores, stored)
    if request.by_axis:
        return Schedule(bound, _named_loops(bound, request, notes))
    if not request.count:
        return _best_fit(bound, budget)
    loops = _cheapest_tiles(bound, request.count)
    notes += _fewer(math.prod(len(loop.spans) for loop in loops), request.count, "its axes have")
    return Schedule(bound, loops)


def _shards(
    node: Node, request: Request, arriving: Mapping[int, Sharding], notes: list[str]
) -> tuple[Loop, ...]:
    bound = bind_node(node)
    if request.shards:
        required, preferred = dict[str, Any](), dict[str, Any]()
        for mesh_axis, given in request.shards.items():
            by_node = isinstance(given, Mapping)
            name = given.get(node.name) if by_node else given
            is_required = name is not None and (by_node or request.singled_out)
            (required if is_required else preferred)[mesh_axis] = name
        return mesh_loops(bound, request.mesh, required, preferred, arriving)
    [(mesh_axis, devices)] = request.mesh.items()
    if request.by_axis:
        loops = tuple(replace(x, mesh_axis=mesh_axis) for x in _named_loops(bound, request, notes))
    else:
        count = request.count or devices
        options = loops_for_mesh(bound, mesh_axis, count)
        loops = ranking.cheapest_shards(bound, options, count, arriving)
        notes += _fewer(math.prod(len(loop.spans) for loop in loops), count, "its axes have")
    cut = [loop for loop in loops if len(loop.spans) > 1]
    if len(cut) > 1:
        names = " and ".join(loop.axis.name for loop in cut)
        raise NpuEmuError(f"a node is sharded on one axis, not on {names}; shards= takes several")
    shards = max((len(loop.spans) for loop in loops), default=1)
    require(shards <= devices, f"{shards} shards need as many devices, but there are {devices}")
    return loops


@lru_cache(maxsize=1024)
def _cheapest_tiles(bound: BoundOp, count: int) -> tuple[Loop, ...]:
    return ranking.cheapest_tiles(bound, loops_for_count(bound, count), count)


@lru_cache(maxsize=1024)
def _best_fit(bound: BoundOp, budget: Budget) -> Schedule:
    cores = budget.cores_for(bound.op)
    if Level.UB in levels_of(bound) and Level.L1 in levels_of(bound):
        return _fastest(bound, budget, cores, bound.inputs)  # Attention fits only as a flash.
    return Schedule(bound, ranking.best_fit(bound, _by_size(bound, budget, cores), budget))


@lru_cache(maxsize=1024)
def _fastest(bound: BoundOp, budget: Budget, cores: int, stored: Descs) -> Schedule:
    options: ranking.Options
    if buffer_level(bound) is Level.L1 and len(bound.members) == 1:
        options = loops_for_levels(bound)
    else:
        options = _by_size(bound, budget, cores)
    return fastest(bound, options, budget, cores, stored)


def _by_size(bound: BoundOp, budget: Budget, cores: int) -> ranking.Options:
    """Rows are cut only if no tile of whole rows fits."""
    most = ranking.most_useful_tiles(bound, budget)
    options = loops_by_size(bound, cores, most)
    has_rows = any(axis.online for axis in all_axes(bound))
    if has_rows and CostModel(bound, options).fullest(budget).min() > 1:
        return loops_by_size(bound, cores, most, online=True)
    return options


def _named_loops(bound: BoundOp, request: Request, notes: list[str]) -> tuple[Loop, ...]:
    loops, level = [], Level.MESH if request.mesh else buffer_level(bound)
    for form, name, value in request.by_axis:
        axis = find_axis(bound, name, request.axes(bound))
        assert axis
        with blame(f"axis {axis.name}"):
            if form == "ranges":
                spans = by_ranges(axis.extent, axis.grain, value)
            elif form == "sizes":
                spans = by_size(axis.extent, axis.grain, as_integer("a size", value))
            else:
                spans = by_count(axis.extent, axis.grain, as_integer("a tile count", value))
                notes += _fewer(len(spans), value, f"axis {axis.name} has")
        loops.append(Loop(axis, spans, level))
    require_independent(bound, [loop.axis for loop in loops])
    return tuple(loops)


def _fewer(found: int, wanted: int, subject: str) -> list[str]:
    return [f"{found} of {wanted} tiles: {subject} too few blocks"] if found < wanted else []

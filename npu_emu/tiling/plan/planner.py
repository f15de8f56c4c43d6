"""Makes plans: as the user asks, or to suit a chip."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from jax.sharding import Mesh

from npu_emu._base.arguments import as_names, require_type
from npu_emu.compiler.graph import Graph, Node
from npu_emu.errors import NpuEmuError, blame, nearest_hint, require, require_known
from npu_emu.ops import Op
from npu_emu.runtime import Model
from npu_emu.runtime.inputs import Feeds
from npu_emu.target.chips import Chip
from npu_emu.target.numerics import Numerics
from npu_emu.tiling.cost.budget import Budget, as_budget
from npu_emu.tiling.cost.traffic import collectives_of
from npu_emu.tiling.plan.ascend_c import from_ascend_c
from npu_emu.tiling.plan.chains import with_chain
from npu_emu.tiling.plan.node_plan import NodePlan
from npu_emu.tiling.plan.plan import Plan
from npu_emu.tiling.plan.request import ByAxis, Request, plan_node, why_whole
from npu_emu.tiling.plan.shards import check_shards
from npu_emu.tiling.plan.subject import BoundSubject, bind
from npu_emu.tiling.run.mesh import Devices, as_mesh
from npu_emu.tiling.schedule.axes import axes_of
from npu_emu.tiling.schedule.bound_op import BoundOp
from npu_emu.tiling.schedule.flat import Flat
from npu_emu.tiling.schedule.levels import read_levels
from npu_emu.tiling.schedule.partitions import Sharding, output_shardings
from npu_emu.tiling.schedule.regions import bind_node


def make_plan(
    model_or_op: Model | Op,
    inputs: Feeds,
    *,
    tiles: int | ByAxis | None = None,
    sizes: ByAxis | None = None,
    ranges: ByAxis | None = None,
    flat: Flat | None = None,
    levels: Mapping[str, Any] | None = None,
    swizzle: tuple[int, int] | None = None,
    split_k: int | None = None,
    minimise: Literal["bytes", "time"] = "bytes",
    devices: Devices | None = None,
    shards: Mapping[str, Any] | None = None,
    cores: int | None = None,
    nodes: Iterable[str] | None = None,
    chains: Iterable[tuple[str, str]] = (),
    budget: Budget | Chip | str | None = None,
    must_fit: bool | None = None,
    numerics: Numerics | None = None,
) -> Plan:
    """Plan tiles. If nothing says how to cut, the planner chooses tiles that fit the chip.

    An axis is named by the output's letter or number, and a reduced one is K.

    Args:
        model_or_op: a model from `load`, or an operator.
        inputs: as for a call. `TensorDesc`s or `jax.ShapeDtypeStruct`s are enough.
        tiles: a count for each node, or counts by axis, such as `{"H": 4, "K": 2}`.
        sizes: origin elements in a tile, by axis. The last tile is the tail.
        ranges: each tile's (first, last), by axis.
        flat: the flat form, for elementwise operators.
        levels: sizes by axis for "core", "L1", "L0" and "UB", such as
            `{"L1": {"M": 128, "N": 256, "K": 256}, "L0": {"K": 64}}`; or Ascend C's names, such
            as `{"baseM": 128, "baseN": 256, "baseK": 64, "stepKa": 4, "stepKb": 4}`.
        swizzle: the (offset, direction) of the order in which the blocks go to the cores.
        split_k: how many cores share each sum.
        minimise: what the planner chooses by: the busiest core's bytes, or the estimated time.
        devices: shard over this many devices, over a mesh, or over one of these sizes by axis.
        shards: for each axis of the mesh, the axis to cut, or the axes by node name. A node that
            lacks it follows the shards of its inputs.
        cores: how many share the tiles; by default, all that the chip has.
        nodes: cut only these, by name. By default it is all that can be cut as asked.
        chains: (first, last) node names; the nodes from one to the other are tiled depth first.
        budget: a chip, its name or a `Budget`; by default, the chip that is emulated.
        must_fit: whether every node must fit the budget; False leaves the arithmetic alone to be
            judged. By default a core's tiles must: those of an operator, and of a model with
            `budget`, `levels`, `flat` or the planner's own choice. Shards never do.
        numerics: the chip's behaviour, for an operator.

    Examples:
        Each tile of a 3 x 3 convolution reads one more row on either side.

        >>> from npu_emu import layout, ops, tiling
        >>> x, w = (layout.TensorDesc(s, "float16") for s in [(1, 16, 22, 8), (16, 16, 3, 3)])
        >>> plan = tiling.make_plan(ops.Conv2D(pads=(1, 1, 1, 1)), [x, w], sizes={"H": 8})
        >>> [tile.inputs[0][2] for tile in plan.node().tiles()]
        [(0, 8), (7, 16), (15, 21)]
    """
    subject = bind(model_or_op, inputs, numerics)
    require(devices is not None or shards is None, "shards needs devices, a mesh with its axes")
    mesh = None if devices is None else as_mesh(devices, keep_axes=shards is not None)
    graph = chained(subject, chains)
    known = [node.name for node in replace(subject, graph=graph).nodes]
    chosen = known if nodes is None else as_names("nodes", nodes)
    if mesh and shards is not None:
        check_shards(shards, mesh.axis_names, known)
    is_for_cores = isinstance(model_or_op, Op) or (budget, levels, flat) != (None, None, None)
    budget = as_budget(subject.numerics.chip if budget is None else budget)
    levels, used, buffering = from_ascend_c(levels)
    require(None in (cores, used) or cores == used, f"cores is {cores}, but usedCoreNum is {used}")
    budget = Budget(budget.chip, **{**budget.options, **buffering})
    request = Request(
        tiles=tiles,
        sizes=sizes,
        ranges=ranges,
        flat=flat,
        cores=used or cores,
        mesh=dict(mesh.shape) if mesh else {},
        shards=shards,
        levels=None if levels is None else read_levels(levels),
        swizzle=swizzle,
        split_k=split_k,
        minimise=minimise,
        singled_out=nodes is not None or len(known) == 1,
    )
    strict = request.singled_out and (request.names_a_form or bool(shards))
    plan = assemble(subject, graph, dict.fromkeys(chosen, request), budget, mesh, strict=strict)
    if request.names_a_form and all(why_whole(each.node, request) for each in plan.nodes):
        raise NpuEmuError(f"no node can be cut so: {', '.join(_some_reasons(plan))}")
    if shards and not strict:
        _require_used(plan, shards)
    plan = _with_misfits_noted(plan, chosen) if request.is_open else plan
    by_default = mesh is None and (is_for_cores or request.is_open)
    return plan.judging_fit(by_default if must_fit is None else must_fit)


def chained(subject: BoundSubject, chains: Iterable[tuple[str, str]]) -> Graph:
    require_type("chains", chains, Iterable, "a list of (first, last) node names")
    graph = subject.graph
    for ends in chains:
        valid = isinstance(ends, list | tuple) and [*map(type, ends)] == [str, str]
        require(valid, f"a chain is the names of its first and last node, not {ends!r}")
        graph = with_chain(graph, *ends)
    return graph


def assemble(
    subject: BoundSubject,
    graph: Graph,
    requests: Mapping[str, Request],
    budget: Budget,
    mesh: Mesh | None,
    *,
    strict: bool,
) -> Plan:
    """A node that cannot be cut as asked runs whole, or if `strict`, is refused."""
    nodes = {node.name: node for node in replace(subject, graph=graph).nodes}
    require_known("node", requests, nodes)
    shardings: dict[str, Sharding] = {}
    # Repeated blocks have equal nodes, which are planned and checked once.
    alike: dict[tuple[BoundOp, int], NodePlan] = {}

    def planned(node: Node, arriving: Mapping[int, Sharding]) -> NodePlan:
        request, stored = requests.get(node.name), subject.stored_inputs(node)
        if request is None:
            return NodePlan(node, (), budget)
        if reason := why_whole(node, request):
            require(not strict, reason)
            return NodePlan(node, (), budget, notes=(reason,))
        if request.mesh:
            return plan_node(node, request, budget, stored, arriving)
        key = bind_node(node), id(request)
        if (first := alike.get(key)) is None:
            first = alike[key] = plan_node(node, request, budget, stored, {})
        return first if first.node is node else replace(first, node=node)

    def on_mesh(node: Node) -> NodePlan:
        sources = enumerate(node.sources)
        arriving = {i: shardings[v.name] for i, v in sources if v and v.name in shardings}
        plan = planned(node, arriving)
        if not isinstance(node.op, Op):
            return plan
        written = output_shardings(plan.bound, plan.splits)
        shardings.update({node.results[index].name: each for index, each in written.items()})
        return replace(plan, collectives=tuple(collectives_of(plan.bound, plan.splits, arriving)))

    plans = []
    for name, node in nodes.items():
        with blame(f"node {name!r}"):
            plans.append(on_mesh(node) if mesh else planned(node, {}))
    return Plan(subject, graph, tuple(plans), budget, mesh)


def _require_used(plan: Plan, shards: Mapping[str, Any]) -> None:
    used = {loop.mesh_axis for node in plan.nodes for loop in node.loops}
    for mesh_axis in (name for name in shards if name not in used):
        cuttable = (node.bound for node in plan.nodes if isinstance(node.node.op, Op))
        names = sorted({axis.name for bound in cuttable for axis in axes_of(bound)})
        name = shards[mesh_axis]
        cause = f"their axes are {', '.join(names)}{nearest_hint(name, names)}"
        cause = "each has only one block on it" if str(name).upper() in names else cause
        raise NpuEmuError(
            f"mesh axis {mesh_axis!r}: no node can be cut on the axis {name}; {cause}"
        )


def _some_reasons(plan: Plan) -> Iterator[str]:
    return (f"{node.name!r} ({node.remarks()})" for node in plan.nodes[:3])


def _with_misfits_noted(plan: Plan, chosen: Sequence[str]) -> Plan:
    """Where nothing fits, a model's node runs whole; if it is the only one, that is an error."""
    alike: dict[BoundOp, NodePlan] = {}

    def noted(node: NodePlan) -> NodePlan:
        if node.name not in chosen or not isinstance(node.node.op, Op):
            return node
        if not (lack := alike.setdefault(node.bound, node).why_no_fit()):
            return node
        reasons = *([] if node.splits else node.notes), f"nothing fits: the closest tiling {lack}"
        require(len(chosen) > 1, f"node {node.name!r}: {'; '.join(reasons)}")
        return replace(node, loops=(), staging=None, notes=reasons)

    return replace(plan, nodes=tuple(map(noted, plan.nodes)))

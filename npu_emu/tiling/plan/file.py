"""Reads the JSON that `Plan.save` writes, and that users edit."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jax.sharding import Mesh

from npu_emu._base.arguments import as_names
from npu_emu._base.storage import PathLike, read_document
from npu_emu.errors import NpuEmuError, blame, require, require_known, unknown
from npu_emu.ops import Op
from npu_emu.runtime import Model
from npu_emu.runtime.inputs import Feeds
from npu_emu.target.chips import Chip
from npu_emu.target.numerics import Numerics
from npu_emu.tiling.cost.budget import Budget
from npu_emu.tiling.plan.ascend_c import from_ascend_c
from npu_emu.tiling.plan.node_plan import NodePlan
from npu_emu.tiling.plan.plan import Plan
from npu_emu.tiling.plan.planner import assemble, chained
from npu_emu.tiling.plan.request import Request
from npu_emu.tiling.plan.shards import check_shards
from npu_emu.tiling.plan.subject import BoundSubject, bind
from npu_emu.tiling.run.mesh import as_mesh
from npu_emu.tiling.schedule.flat import Flat
from npu_emu.tiling.schedule.levels import read_levels

_CUTS = ("tiles", "sizes", "ranges", "flat", "levels", "shards")
_OPTIONS = ("cores", "swizzle", "split_k")
_NODE_KEYS = ("name", "shape", "chain", *_CUTS, *_OPTIONS, "order", "derived")
_PLAN_KEYS = ("format", "version", "devices", "mesh", "must_fit", "exempt", "ok", "budget", "nodes")


def load_plan(
    path: PathLike, model_or_op: Model | Op, inputs: Feeds, *, numerics: Numerics | None = None
) -> Plan:
    """Read a plan from its file, and check it against the model or operator and its inputs.

    `inputs` and `numerics` are as for `make_plan`.

    Examples:
        >>> from npu_emu import layout, ops, tiling
        >>> inputs = [layout.TensorDesc((64, 16), "float16")]
        >>> _ = tiling.make_plan(ops.Relu(), inputs, sizes={0: 16}).save("plan.json")
        >>> tiling.load_plan("plan.json", ops.Relu(), inputs).node().figures.tiles
        4
    """
    subject = bind(model_or_op, inputs, numerics)
    content = read_document(path, "plan", Plan._version)
    with blame(str(path)):
        return from_document(content, subject)


def from_document(
    content: Mapping[str, Any], subject: BoundSubject, mesh: Mesh | None = None
) -> Plan:
    content = _fields_of("a plan", content, _PLAN_KEYS)
    # Version 1 did not ask whether the tiles fit, and version 2 asked it only of what is cut.
    must_fit = content.get("must_fit", content.get("version") != 1)
    require(must_fit in (True, False), '"must_fit" is true or false')
    require(isinstance(content.get("nodes"), list), 'a plan needs a list of "nodes"')
    if mesh is None and (devices := content.get("mesh", content.get("devices"))) is not None:
        mesh = as_mesh(devices, keep_axes=True)
    if mesh:
        count = content.get("devices", mesh.size)
        require(count == mesh.size, f'"devices" is {count!r}, but the mesh has {mesh.size}')
    # Before version 3, a kernel had no working memory but the scratch that the file states.
    implied = {"scratch": 0} if content.get("version") in (1, 2) else {}
    budget = _budget(content.get("budget", {}), subject.numerics.chip, implied)
    entries: dict[str, dict[str, Any]] = {}
    for listed in content["nodes"]:
        entry = _fields_of("a node", listed, _NODE_KEYS)
        require(isinstance(entry.get("name"), str), 'each node needs its "name", as a string')
        require(entry["name"] not in entries, f"node {entry['name']!r} is listed twice")
        entries[entry["name"]] = entry
    if not _has_nodes(subject, entries) and _has_nodes(unfused := subject.unfused(), entries):
        subject = unfused
    graph = chained(subject, (entry["chain"] for entry in entries.values() if "chain" in entry))
    nodes, requests = {node.name: node for node in replace(subject, graph=graph).nodes}, {}
    for name, entry in entries.items():
        if name not in nodes:
            raise unknown("node", name, nodes)
        with blame(f"node {name!r}"):
            shape = list(nodes[name].outputs[0].origin_shape)
            given = entry.get("shape", shape)
            require(given == shape, f"it was planned for the shape {given}, but has {shape}")
            if any(entry.get(key, {}) != {} for key in (*_CUTS, *_OPTIONS[1:])):
                requests[name] = _request(entry, mesh, budget)
    plan = assemble(subject, graph, requests, budget, mesh, strict=True)
    ordered = tuple(_ordered(node, entries.get(node.name, {})) for node in plan.nodes)
    exempt = as_names('"exempt"', content.get("exempt"))
    require_known("node", exempt, nodes)
    if must_fit and content.get("version") == 2:
        exempt = tuple(node.name for node in ordered if not (node.splits or node.staging))
    return replace(plan, nodes=ordered, must_fit=must_fit and mesh is None, exempt=exempt)


def _has_nodes(subject: BoundSubject, entries: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether the plan is for this graph. One that was made without fusion runs without it."""
    chains = (entry["chain"] for entry in entries.values() if "chain" in entry)
    try:
        return entries.keys() <= {node.name for node in chained(subject, chains).nodes}
    except NpuEmuError:
        return False


def _fields_of(what: str, given: Any, known: tuple[str, ...]) -> dict[str, Any]:
    """A JSON object without its nulls, which mean the same as a key that is left out."""
    require(isinstance(given, Mapping), f"{what} is an object with keys, not {given!r}")
    for key in given:
        if key not in known:
            raise unknown(f"key of {what}", key, known)
    return {key: value for key, value in given.items() if value is not None}


def _instance(cls: Any, what: str, given: Any) -> Any:
    parameters = inspect.signature(cls).parameters
    values = _fields_of(what, given, tuple(parameters))
    missing = [
        name for name, p in parameters.items() if p.default is p.empty and name not in values
    ]
    require(not missing, f"{what} also needs {' and '.join(missing)}")
    return cls(**values)


def _request(entry: Mapping[str, Any], mesh: Mesh | None, budget: Budget) -> Request:
    given = {key: entry[key] for key in (*_CUTS, *_OPTIONS) if key in entry}
    if "flat" in given:
        given["flat"] = _instance(Flat, "the flat form", given["flat"])
    if "levels" in given:
        levels, cores, buffering = from_ascend_c(given["levels"])
        require(
            budget.options.items() >= buffering.items(),
            'its depthA1, depthB1 or dbL0C asks for other buffering than the "budget" has',
        )
        given |= {"levels": read_levels(levels), "cores": cores or given.get("cores")}
    shape = dict(mesh.shape) if mesh else {}
    if "shards" in given:
        require(mesh, '"shards" needs a "mesh"')
        check_shards(given["shards"], shape, ())
    require(len(shape) <= 1 or "shards" in given, 'on a mesh of several axes it needs "shards"')
    return Request(**given, mesh=shape, singled_out=True)


def _budget(given: Any, chip: Chip, implied: dict[str, Any]) -> Budget:
    options = implied | _fields_of("a budget", given, ("soc", *Budget(chip).options))
    soc = options.pop("soc", chip)
    return Budget(_instance(Chip, "a chip", soc) if isinstance(soc, Mapping) else soc, **options)


def _ordered(plan: NodePlan, entry: Mapping[str, Any]) -> NodePlan:
    """Nest the axes as the file says, which decides the numbers and cores of the tiles."""
    order = entry.get("order", [])
    require(isinstance(order, list), f'node {plan.name!r}: "order" is a list of axis names')
    if not order:
        return plan
    order = [str(name).strip().upper() for name in order]
    order += [loop.axis.name for loop in plan.loops]
    loops = sorted(plan.loops, key=lambda loop: order.index(loop.axis.name))
    return replace(plan, loops=tuple(loops))

"""The figures of many tilings of one node, ranked by their estimated time."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from npu_emu._base.reporting.reports import Block, Shown, Table
from npu_emu.errors import NpuEmuError, blame, require
from npu_emu.ops import Op
from npu_emu.runtime import Model
from npu_emu.target.chips import Chip
from npu_emu.target.numerics import Numerics
from npu_emu.tiling.cost.budget import Budget, as_budget
from npu_emu.tiling.plan.node_plan import NodePlan
from npu_emu.tiling.plan.planner import assemble
from npu_emu.tiling.plan.request import Request, plan_node, why_whole
from npu_emu.tiling.plan.subject import bind
from npu_emu.tiling.schedule.levels import TileTooLarge, least_size, read_levels
from npu_emu.tiling.timing.accuracy import TIE, describe_error

MOST_SWEPT = 10_000
_PRINTED = ("fits", "rank", "microseconds", "bound_by", "tiles", "cores_used", "fullest")
_NOT_SWEPT = ("buffers", "work_done_twice", "units", "error")


class Sweep(Shown, list[dict[str, Any]]):
    """A list of plain records, which prints their main figures as a table.

    Attributes:
        swept: the keys that hold the sizes.
        notes: how far the times can be trusted.
    """

    swept: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def printed(self) -> list[str]:
        return [*self.swept, *_PRINTED]

    def _blocks(self) -> Iterator[Block]:
        yield Table("", self.printed, [[record[key] for key in self.printed] for record in self])
        yield from self.notes


def sweep(
    model_or_op: Model | Op,
    inputs: Any,
    sizes: Mapping[Any, Iterable[int]] | None = None,
    *,
    levels: Mapping[str, Mapping[Any, Any]] | None = None,
    swizzle: tuple[int, int] | None = None,
    split_k: int | None = None,
    node: str | None = None,
    cores: int | None = None,
    budget: Budget | Chip | str | None = None,
    numerics: Numerics | None = None,
) -> list[dict[str, Any]]:
    """Give the figures of each combination of tile `sizes`, such as `{"H": [4, 8], "C": [16, 32]}`.

    Nothing runs. A record has the size on each axis, `fits`, the counts of `Figures`, the estimated
    `microseconds`, the bytes in each buffer, and `rank`. Rank 1 is the fastest that fits and all
    within 10% of it; a tiling that does not fit has none.

    Args:
        levels: in place of `sizes`, a size or a list of sizes for each axis of each level. The
            records then have keys such as "L1.M", and come fastest first. Combinations in which a
            tile is larger than the one around it are left out.
        node: the node of a model. The rest is as for `make_plan`.

    Examples:
        >>> from npu_emu import layout, ops, tiling
        >>> inputs = [layout.TensorDesc((1024, 256), "float16")]
        >>> records = tiling.sweep(ops.Relu(), inputs, {0: [32, 512]}, budget="Ascend910B1")
        >>> [(record["tiles"], record["fits"]) for record in records]
        [(32, True), (2, False)]
    """
    subject = bind(model_or_op, inputs, numerics)
    budget = as_budget(subject.numerics.chip if budget is None else budget)
    require(sizes is None or levels is None, "give sizes or levels, not both")
    options = _by_size(sizes) if levels is None else _by_level(levels)
    require(
        math.prod(map(len, options.values())) <= MOST_SWEPT,
        f"a sweep has at most {MOST_SWEPT:,} tilings",
    )
    target = assemble(subject, subject.graph, {}, budget, None, strict=True).node(node).node

    def planned(chosen: Mapping[Any, Any]) -> NodePlan:
        nested = {
            level: {a: n for (at, a), n in chosen.items() if at == level} for level in levels or ()
        }
        form: Any = {"sizes": chosen} if levels is None else {"levels": read_levels(nested)}
        request = Request(cores=cores, swizzle=swizzle, split_k=split_k, singled_out=True, **form)
        if reason := why_whole(target, request):
            raise NpuEmuError(reason)
        return plan_node(target, request, budget, subject.stored_inputs(target), {})

    records = Sweep()
    records.swept = tuple(str(key) if levels is None else "{}.{}".format(*key) for key in options)
    for combination in itertools.product(*options.values()):
        with blame(f"node {target.name!r}"), suppress(TileTooLarge):
            plan = planned(dict(zip(options, combination)))
            records.append(dict(zip(records.swept, map(int, combination))) | _record(plan))
            error = describe_error(plan.time.family, budget.chip)
            notes = f"The times are estimates, and two within 10% are a tie. {error}", *_unfed(plan)
            records.notes = tuple(dict.fromkeys((*records.notes, *notes)))
    require(
        records or levels is None or not all(options.values()),
        "in each combination a tile is larger than the one around it",
    )
    _rank(records)
    if levels is not None:
        records.sort(key=lambda record: (not record["fits"], record["microseconds"]))
    return records


def _by_size(sizes: Any) -> dict[Any, list[Any]]:
    require(
        isinstance(sizes, Mapping)
        and sizes
        and all(isinstance(s, Iterable) for s in sizes.values()),
        "sizes takes a list for each axis, such as {'H': [4, 8, 16]}",
    )
    return {axis: list(itertools.islice(each, MOST_SWEPT + 1)) for axis, each in sizes.items()}


def _by_level(levels: Any) -> dict[Any, list[Any]]:
    require(
        isinstance(levels, Mapping) and all(isinstance(s, Mapping) for s in levels.values()),
        "levels takes sizes by level and axis, such as {'L1': {'M': [64, 128], 'N': 256}}",
    )
    return _by_size(
        {
            (level, axis): each if isinstance(each, Iterable) else [each]
            for level, by_axis in levels.items()
            for axis, each in by_axis.items()
        }
    )


def _record(plan: NodePlan) -> dict[str, Any]:
    figures = plan.figures
    numbers = {key: value for key, value in vars(figures).items() if key not in _NOT_SWEPT}
    held = {f"{name.lower()}_bytes": sum(h.values()) for name, h in figures.buffers.items()}
    return {"fits": figures.fits and not _unfed(plan), "rank": None} | numbers | held


def _unfed(plan: NodePlan) -> list[str]:
    """Why no level of a core takes such tiles, although a buffer could hold them."""
    steps = {loop: least_size(plan.bound, loop.axis, loop.level) for loop in plan.splits}
    return [
        f"On {loop.axis.name} the cube takes multiples of {step}, so other sizes do not fit."
        for loop, step in steps.items()
        if len(loop.spans) > 1 and loop.longest % step and not plan.staging
    ]


def _rank(records: Iterable[dict[str, Any]]) -> None:
    """A rank starts with the first tiling that is over 10% slower than the last rank's best."""
    rank, best = 0, 0.0
    for record in sorted((r for r in records if r["fits"]), key=lambda r: r["microseconds"]):
        if record["microseconds"] > TIE * best:
            rank, best = rank + 1, record["microseconds"]
        record["rank"] = rank

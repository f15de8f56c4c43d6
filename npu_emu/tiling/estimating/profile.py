"""Sets the kernels of a user's profile beside the nodes of a lowered graph."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from npu_emu.compiler.graph import Node
from npu_emu.layout import TensorDesc
from npu_emu.tiling.estimating.op_summary import Run, Shape
from npu_emu.tiling.estimating.report import Measurement, Row, grouped

_PLAIN_FORMATS = ("", "ND", "NCHW", "NHWC", "NCL", "NCDHW", "NDHWC", "HWCN", "N/A")
_CONVERSIONS = ("cast", "transdata")
_MOST_PADDING = 256


def compare_with_profile(
    runs: Sequence[Run], kernels: Sequence[tuple[Node, Row]]
) -> tuple[Measurement, ...]:
    """Match by name, as ATC keeps a file's names, and the rest by operator and shapes.

    A kernel's time is the median of its runs. Those with the most time to gain come first.
    """
    nodes, rows = [node for node, _ in kernels], {node.name: row for node, row in kernels}
    alike = grouped((run._replace(microseconds=0), at) for at, run in enumerate(runs))
    by_name = grouped((name, n) for n in nodes for name in dict.fromkeys((n.name, *n.origins)))
    places: dict[str, list[int]] = defaultdict(list)
    unnamed, found = [], []
    for run, own in alike.items():
        node = _named(run, by_name)
        if node is None:
            unnamed.append(run)
        elif _has_shape(run.outputs, node.outputs, 1, run.format) is False:
            remark = f"its shapes are not those of node {node.name!r}"
            found.append(_measurement([runs[at] for at in own], remark=remark))
        else:
            places[node.name] += own
    free = grouped((_kind(n.op_type), n) for n in nodes if n.name not in places)
    pools: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for run in unnamed:
        if names := tuple(n.name for n in free.get(_kind(run.op_type), ()) if _looks_like(run, n)):
            pools[names] += alike[run]
        else:
            found.append(_measurement([runs[at] for at in alike[run]]))
    for names, pool in pools.items():
        for name, own in _dealt(sorted(pool), names):
            places[name] += own
    for node in (node for node in nodes if node.name in places):
        own_runs = [runs[at] for at in places[node.name]]
        found.append(_measurement(own_runs, rows[node.name], _remark(own_runs[0], node)))
    return tuple(sorted(found, key=lambda each: (not each.slow, -each.excess, -each.microseconds)))


def _kind(op_type: str) -> str:
    """The device has several versions of an operator, such as MatMulV2 and BatchMatMulV3."""
    name = re.sub(r"(V\d+)?D?$", "", op_type).casefold()
    return "matmul" if name in ("batchmatmul", "gemm") else name


def _named(run: Run, by_name: Mapping[str, list[Node]]) -> Node | None:
    """The node of that name or, as a fused kernel joins its nodes' names, the first one in it."""
    kind = _kind(run.op_type)
    if exact := by_name.get(run.name):
        same = [node for node in exact if _kind(node.op_type) == kind]
        computing = [node for node in exact if not node.inserted and kind not in _CONVERSIONS]
        return min(same or computing, key=lambda node: node.name != run.name, default=None)
    if run.name.startswith("aclnn"):  # A framework's call names its operator, and no node.
        return None
    for name in sorted(filter(run.name.__contains__, by_name), key=lambda name: -len(name)):
        same = [n for n in by_name[name] if _kind(n.op_type) == kind and not n.inserted]
        # Conv_1 is not in Conv_12, nor is fc in fc_out.
        if same and re.search(re.escape(name) + r"(?!\d|_\d)", run.name):
            is_whole = run.name.startswith(name) and run.name[len(name) :].startswith(
                same[0].origins
            )
            if is_whole or _has_shape(run.outputs, same[0].outputs, 1, run.format):
                return same[0]
    return None


def _looks_like(run: Run, node: Node) -> bool:
    factors = min(len(run.inputs or ()), 2 if _kind(node.op_type).endswith("matmul") else 1)
    reads = _has_shape(run.inputs, node.inputs, factors)
    writes = _has_shape(run.outputs, node.outputs, 1)
    return False not in (reads, writes) and True in (reads, writes)


def _has_shape(
    shapes: Sequence[Shape] | None,
    descs: Sequence[TensorDesc | None],
    count: int,
    format: str = "",
) -> bool | None:
    """Whether the first `count` tensors have as many elements; None if the file does not say.

    A blocked `format` that is not ours may pad them in its own way.
    """

    def agree(shape: Shape, desc: TensorDesc) -> bool:
        size = math.prod(shape)
        pads = format not in (*_PLAIN_FORMATS, desc.format.name)
        is_padded = pads and desc.size <= size <= _MOST_PADDING * desc.size
        return is_padded or size in (desc.size, math.prod(desc.shape))

    if shapes is None:
        return None
    return all(agree(shape, desc) for shape, desc in zip(shapes[:count], descs) if desc)


def _dealt(pool: list[int], names: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
    """Equal layers run in turn, in each pass through the model."""
    for turn, name in enumerate(names[: len(pool)]):
        yield name, pool[turn :: len(names)]


def _remark(run: Run, node: Node) -> str:
    dtype = next((desc.dtype.name for desc in node.inputs if desc), run.dtype)
    if run.on_ai_cpu or run.dtype in (None, dtype):
        return ""
    return f"ran in {run.dtype}, estimated in {dtype}"


def _measurement(runs: Sequence[Run], row: Row | None = None, remark: str = "") -> Measurement:
    first, time = runs[0], median(run.microseconds for run in runs)
    remark = remark or "ran on the AI CPU" * first.on_ai_cpu
    node, estimate = (row.name, row.microseconds) if row else (None, None)
    slow = row is not None and time > row.range[1]
    return Measurement(first.name, first.op_type, len(runs), time, node, estimate, slow, remark)

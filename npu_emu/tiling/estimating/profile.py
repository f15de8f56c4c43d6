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
_WIDEST_BLOCK = 32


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
        elif _writes_as(run, node) is False:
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
        is_whole = re.search(re.escape(name) + r"(?!_?\d)", run.name)  # Conv_1 is not in Conv_12.
        if same and is_whole and _writes_as(run, same[0]) is not False:
            return same[0]
    return None


def _looks_like(run: Run, node: Node) -> bool:
    """A product's shapes follow from the sizes of its factors and its result."""
    factors = 2 if _kind(node.op_type).endswith("matmul") else 1
    if run.inputs is None:
        return bool(_writes_as(run, node))
    pairs = zip(run.inputs[:factors], node.inputs)
    reads_as = all(_has_size(shape, desc) for shape, desc in pairs if desc)
    return reads_as and _writes_as(run, node) is not False


def _writes_as(run: Run, node: Node) -> bool | None:
    """Whether their first results have one size; None if the file does not say."""
    if run.outputs is None:
        return None
    shape, desc = run.outputs[0], node.outputs[0]
    if run.format in (*_PLAIN_FORMATS, desc.format.name):
        return _has_size(shape, desc)
    # The device chose a blocked format of its own, which pads a matrix's sides or the channels.
    blocked = desc.origin_shape[-2:] if run.format == "FRACTAL_NZ" else desc.origin_shape[1:2]
    padding = math.prod(1 + (_WIDEST_BLOCK - 1) / max(extent, 1) for extent in blocked)
    return desc.size <= math.prod(shape) <= padding * desc.size


def _has_size(shape: Shape, desc: TensorDesc) -> bool:
    return math.prod(shape) in (desc.size, math.prod(desc.shape))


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

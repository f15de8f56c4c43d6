"""Brings what a kernel holds into fp16's range, by a power of two that is then undone."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from npu_emu.checks.accuracy.nodes.ranges import ValueRange
from npu_emu.editing.drafting.draft import Draft
from npu_emu.editing.drafting.site import Operand, Site
from npu_emu.frontend.onnx_io.values import contents, extents

_PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_LARGEST, _SMALLEST_NORMAL = float(np.finfo(np.float16).max), float(np.finfo(np.float16).tiny)
# Other inputs reach further than the samples did.
_TOO_LARGE, _AIM = _LARGEST / 2, _LARGEST / 4
# A typical value stays this far above the subnormals, so that the smaller ones keep their digits.
_LEAST_TYPICAL = 16 * _SMALLEST_NORMAL
# Such an operand, a transposed weight say, is not known to bear any halving.
_UNMEASURED = ValueRange(typical=0.0)
_MOST_DOUBLINGS = 15  # The factor itself must fit fp16.
_UNDONE = "computed at 2^-{} of its size, which a Mul undoes"


def rescale_products(
    draft: Draft, ranges: Mapping[str, ValueRange], candidates: Collection[str]
) -> list[str]:
    """Rescale those of the `candidates` that overflow; gives the nodes that must be float32.

    `ranges` has those of the reference's tensors, by name.
    """
    kept = []
    for node in draft.nodes():
        is_product = not node.domain and node.op_type in _PRODUCTS and len(node.inputs) >= 2
        if is_product and node.name in candidates and node.outputs[0].dtype is ir.DataType.FLOAT:
            kept += _rescale(Site(draft, node), ranges)
    return kept


def rescale_kernels(
    draft: Draft, ranges: Mapping[str, ValueRange], candidates: Collection[str]
) -> None:
    """For those of the `candidates` whose kernels leave fp16's range though their operands fit."""
    for node in draft.nodes():
        rescale = {"AveragePool": _rescale_pool, "NonMaxSuppression": _enlarge_boxes}.get(
            node.op_type
        )
        if rescale and not node.domain and node.name in candidates:
            site = Site(draft, node)
            rescale(site, _range(site.input(0), ranges).peak)


def _rescale_pool(site: Site, peak: float) -> None:
    """The kernel holds the sum of a window."""
    if shift := _shift(peak * math.prod(site.get("kernel_shape"))):
        x, ones = site.input(0), _unfusable_shape(site.input(0))
        [pooled] = site.again(site.op("Mul", x, site.scalar(2.0**-shift).reshape(ones)))
        site.draft.note("rescale", site.node, _UNDONE.format(shift))
        site.replace_with(site.op("Mul", pooled, site.scalar(2.0**shift).reshape(ones)))


def _enlarge_boxes(site: Site, peak: float) -> None:
    """The kernel shrinks boxes until small ones have no area. An IoU has no unit."""
    if peak and (shift := min(math.floor(math.log2(_AIM / peak)), _MOST_DOUBLINGS)) > 0:
        boxes = site.op("Mul", site.input(0), site.scalar(2.0**shift))
        site.draft.note("rescale", site.node, f"it reads its boxes at 2^{shift} times their size")
        site.replace_with(site.again(boxes, *site.node.inputs[1:]))


def _rescale(site: Site, ranges: Mapping[str, ValueRange]) -> list[str]:
    node = site.node
    result = ranges.get(node.outputs[0].name or "", ValueRange())
    if node.op_type == "Einsum" and len(node.inputs) > 2:
        return []
    operands = [_range(site.input(slot), ranges) for slot in range(len(node.inputs))]
    if max(each.peak for each in (result, *operands)) <= _TOO_LARGE:
        return []
    # Gemm's alpha comes after the product, and a bias may cancel a part of it.
    addend = sum(each.peak for each in operands[2:]) * max(abs(site.get("beta", 1)), 1)
    needed = _shift((result.peak + addend) / min(abs(site.get("alpha", 1)) or 1, 1))
    is_weight = [contents(x) is not None for x in node.inputs[:2]]
    shifts = _share(needed, operands[:2], is_weight)
    total = sum(shifts)
    scaled = [_divided(site, x, shift) for x, shift in zip(node.inputs, [*shifts, total])]
    [product] = site.again(*scaled)
    factor = np.full(_unfusable_shape(product), 2.0**total, np.float32)
    site.draft.note("rescale", node, _UNDONE.format(total))
    site.replace_with(site.op("Mul", product, factor))
    return [each.name or "" for each in site.built if each.op_type == "Mul"]


def _range(value: ir.Value | None, ranges: Mapping[str, ValueRange]) -> ValueRange:
    if (array := contents(value)) is None:
        return ranges.get(value.name or "" if value else "", _UNMEASURED)
    return range_of(array)


def range_of(array: np.ndarray) -> ValueRange:
    sizes = np.abs(array[np.isfinite(array) & (array != 0)])
    return ValueRange(float(sizes.max()), float(np.median(sizes))) if sizes.size else ValueRange()


def _shift(peak: float) -> int:
    return math.ceil(math.log2(peak / _AIM)) if peak > _AIM else 0


def _share(needed: int, operands: list[ValueRange], is_weight: list[bool]) -> list[int]:
    """The halvings of each operand. A weight costs nothing to halve, while its digits last."""
    shifts = [_shift(each.peak) if each.peak > _TOO_LARGE else 0 for each in operands]

    def preference(slot: int) -> tuple[bool, float]:
        room = operands[slot].typical / 2 ** (shifts[slot] + 1)
        return is_weight[slot] and room >= _LEAST_TYPICAL, room

    while sum(shifts) < needed:
        shifts[max(range(len(shifts)), key=preference)] += 1
    return shifts


def _divided(site: Site, x: ir.Value | None, shift: int) -> Operand:
    if x is None or not shift:
        return x
    factor, array = np.array(2.0**-shift, np.float32), contents(x)
    if array is not None:
        return np.asarray(array * factor)
    return site.op("Mul", x, factor.reshape(_unfusable_shape(x)))


def _unfusable_shape(x: ir.Value) -> tuple[int, ...]:
    """ATC folds a Mul by a scalar into the Conv before it, which would undo the rescaling."""
    return (1,) * len(extents(x) or ())

"""Nodes that have no parser, written in the forms that ATC's fusions and kernels take best."""

import math

import numpy as np
import onnx_ir as ir

from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Results, Site
from npu_emu.editing.opsets.choice import has_parser
from npu_emu.editing.rewrites.expansions import WrittenBody
from npu_emu.frontend.onnx_io.values import dtype_of, int64s, integers, rank, settled


def _gelu(site: Site) -> Results:
    x, number = site.input(0), site.scalar
    if site.get("approximate", "none") == "tanh":
        cubic = site.op("Mul", site.op("Pow", x, number(3)), number(0.044715))
        inner = site.op("Mul", site.op("Add", x, cubic), number(math.sqrt(2 / math.pi)))
        curve = site.op("Tanh", inner)
    else:
        curve = site.op("Erf", site.op("Div", x, number(math.sqrt(2))))
    return site.op("Mul", site.op("Mul", x, number(0.5)), site.op("Add", curve, number(1)))


def _layer_norm(site: Site) -> Results | None:
    if has_parser(site.node, site.draft.target) or site.is_read(1) or site.is_read(2):
        return None
    axis, epsilon = site.get("axis", -1), site.get("epsilon", 1e-5)
    return WrittenBody(site).norm(True, *site.node.inputs, axis=axis, epsilon=epsilon)


def _group_norm(site: Site) -> Results:
    x, scale, bias = site.node.inputs
    groups, epsilon = site.get("num_groups"), site.get("epsilon", 1e-5)
    is_by_group = (site.node.version or 0) < 21
    unit = [site.scalar(number).repeat(groups) for number in (1, 0)]
    grouped = site.op("Reshape", x, int64s(0, groups, -1))
    affine = (scale, bias) if is_by_group else unit
    normal = site.op("InstanceNormalization", grouped, *affine, epsilon=epsilon)
    y = site.op("Reshape", normal, site.op("Shape", x))
    if is_by_group:
        return y
    by_channel = int64s(-1, *[1] * (rank(x) - 2))
    scaled = site.op("Mul", y, site.op("Reshape", scale, by_channel))
    return site.op("Add", scaled, site.op("Reshape", bias, by_channel))


def _affine_grid(site: Site) -> Results:
    theta, (_, _, *sizes) = site.input(0), integers(site.input(1))
    ends = [1 if site.get("align_corners") else 1 - 1 / size for size in sizes]
    axes = np.meshgrid(*(np.linspace(-end, end, n) for end, n in zip(ends, sizes)), indexing="ij")
    points = np.stack([*axes[::-1], np.ones(sizes)], -1).reshape(-1, len(sizes) + 1)
    columns = site.op("Transpose", theta, perm=[0, 2, 1])
    moved = site.op("MatMul", points.astype(dtype_of(theta)), columns)
    return site.op("Reshape", moved, int64s(-1, *sizes, len(sizes)))


def _reduction_of_bools(site: Site) -> Results | None:
    x, *axes = site.node.inputs
    if dtype_of(x).kind != "b":
        return None
    [extreme] = site.again(site.op("Cast", x, to=int(ir.DataType.INT32)), *axes)
    return site.op("Greater", extreme, np.array(0, np.int32))


def _cast_like(site: Site) -> Results:
    return site.op(
        "Cast", site.input(0), to=int(settled(site.input(1).dtype)), **site.node.attributes
    )


RULES = (
    Rule("Gelu", "replace", "written with Erf or Tanh, in the form that ATC fuses", _gelu),
    Rule("LayerNormalization", "replace", "written in the form that ATC fuses", _layer_norm),
    Rule("GroupNormalization", "replace", "written with InstanceNormalization", _group_norm),
    Rule("AffineGrid", "replace", "written as a MatMul with a constant grid", _affine_grid),
    Rule("ReduceMax ReduceMin", "replace", "its bools are reduced as int32", _reduction_of_bools),
    Rule("CastLike", "replace", "written as a Cast, which older toolkits know", _cast_like),
)

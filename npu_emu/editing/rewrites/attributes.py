"""Nodes whose attributes a parser refuses or silently drops, written without those attributes."""

import ml_dtypes
import numpy as np

from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Results, Site
from npu_emu.frontend.onnx_io.values import contents, dtype_of, extent, int64s, rank

_TO_THE_END = np.iinfo(np.int64).max


def _constant(site: Site) -> Results | None:
    return None if "value" in site.node.attributes else contents(site.node.outputs[0])


def _unbounded_clip(site: Site) -> Results | None:
    """The default bounds are the largest finite numbers, so it does change an inf."""
    x = site.input(0)
    if site.input(1) is not None or site.input(2) is not None:
        return None
    if dtype_of(x).kind in "iu":
        return x
    largest = float(ml_dtypes.finfo(dtype_of(x)).max)
    return site.again(x, site.scalar(-largest), site.scalar(largest))


def _unit_block(site: Site) -> Results | None:
    return site.input(0) if site.get("blocksize") == 1 else None


def _gemm_alpha(site: Site) -> Results | None:
    """The parser keeps alpha beside a bias. A Mul would come after fp16 has overflowed."""
    if site.get("alpha", 1) == 1 or site.input(2) is not None:
        return None
    return site.again(*site.node.inputs[:2], site.scalar(0).reshape(1), beta=None)


def _grid_sample_modes(site: Site) -> Results | None:
    if site.get("mode") and site.get("padding_mode"):
        return None
    linear = "linear" if (site.node.version or 0) >= 20 else "bilinear"
    return site.again(mode=site.get("mode", linear), padding_mode=site.get("padding_mode", "zeros"))


def _one_sign_of_infinity(site: Site) -> Results | None:
    x, signs = site.input(0), (site.get("detect_positive", 1), site.get("detect_negative", 1))
    if all(signs):
        return None
    [infinite] = site.again(detect_positive=None, detect_negative=None)
    if not any(signs):
        return site.op("And", infinite, np.array(False))
    return site.op("And", infinite, site.op("Greater" if signs[0] else "Less", x, site.scalar(0)))


def _flattening_log_softmax(site: Site) -> Results | None:
    x, axis = site.input(0), site.get("axis", 1)
    if (site.node.version or 0) >= 13 or axis in (-1, rank(x) - 1):
        return None
    [rows] = site.again(site.op("Flatten", x, axis=axis % rank(x)), axis=-1)
    return site.op("Reshape", rows, site.op("Shape", x))


def _truncated_remainder(site: Site) -> Results | None:
    """Div truncates. The divisor's sign does not count, and -1 could overflow the quotient."""
    if not site.get("fmod") or (dtype := dtype_of(site.input(0))).kind != "i":
        return None
    a, b = (site.cast(site.input(at), np.promote_types(dtype, np.int32)) for at in (0, 1))
    size = site.op("Abs", b)
    return site.cast(site.op("Sub", a, site.op("Mul", site.op("Div", a, size), size)), dtype)


def _lists_no_axes(site: Site) -> bool:
    return not site.get("axes") if site.input(1) is None else extent(site.input(1), 0) == 0


def _reduction_of_nothing(site: Site) -> Results | None:
    if not (site.get("noop_with_empty_axes") and _lists_no_axes(site)):
        return None
    is_norm = site.node.op_type in ("ReduceL1", "ReduceL2")
    return site.op("Abs", site.input(0)) if is_norm else site.input(0)


def _maximum_of_all(site: Site) -> Results | None:
    x = site.input(0)
    if not _lists_no_axes(site):
        return None
    return (
        site.along("ReduceMax", x, range(rank(x)), keepdims=site.get("keepdims", 1))
        if rank(x)
        else x
    )


def _part_of_the_shape(site: Site) -> Results | None:
    start, end = site.get("start", 0), site.get("end", _TO_THE_END)
    if (start, end) == (0, _TO_THE_END):
        return None
    return site.op("Slice", site.op("Shape", site.input(0)), int64s(start), int64s(end))


def _reversed_axes(site: Site) -> Results | None:
    x = site.input(0)
    if site.get("perm"):
        return None
    return site.again(perm=list(range(rank(x)))[::-1]) if rank(x) else x


def _flatten_axis(site: Site) -> Results | None:
    axis = site.get("axis", 1)
    return site.again(axis=axis + rank(site.input(0))) if axis < 0 else None


def _one_hot_axis(site: Site) -> Results | None:
    axis = site.get("axis", -1)
    return site.again(axis=axis + rank(site.input(0)) + 1) if axis < -1 else None


_REDUCTIONS = "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd"


def _float_grid(site: Site) -> Results | None:
    """The parser reads only floats, and msModelSlim writes the offset as an integer."""
    whole = {name: float(x) for name in ("scale", "offset") if isinstance(x := site.get(name), int)}
    return site.again(**whole) if whole else None


RULES = (
    Rule(
        "::AscendQuant ::AscendAntiQuant",
        "attribute",
        "its integer scale or offset is now a float, which ATC reads",
        _float_grid,
    ),
    Rule("Constant", "attribute", "stored as an initializer", _constant),
    Rule("Clip", "attribute", "its default bounds are applied", _unbounded_clip),
    Rule("DepthToSpace", "attribute", "removed, since its blocksize is 1", _unit_block),
    Rule("Gemm", "attribute", "it gets a bias of 0, so that alpha counts", _gemm_alpha),
    Rule("GridSample", "attribute", "its default modes are written out", _grid_sample_modes),
    Rule("IsInf", "attribute", "the sign is tested apart", _one_sign_of_infinity),
    Rule("LogSoftmax", "attribute", "its flattening is written out", _flattening_log_softmax),
    Rule("Mod", "attribute", "fmod is written with Div, Mul and Sub", _truncated_remainder),
    Rule(_REDUCTIONS, "attribute", "removed, since it reduces no axis", _reduction_of_nothing),
    Rule("ReduceMax", "attribute", "its axes are listed", _maximum_of_all),
    Rule("Shape", "attribute", "start and end are applied by a Slice", _part_of_the_shape),
    Rule("Transpose", "attribute", "its default perm is written out", _reversed_axes),
    Rule("Flatten", "attribute", "its axis is counted from the front", _flatten_axis),
    Rule("OneHot", "attribute", "its axis is counted from the front", _one_hot_axis),
)

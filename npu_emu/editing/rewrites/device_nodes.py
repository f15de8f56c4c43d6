"""Standard nodes that have no parser, written as ATC's own. Other runtimes cannot run those."""

import numpy as np

from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Results, Site
from npu_emu.editing.opsets.choice import has_parser
from npu_emu.frontend.onnx_io.values import extent, rank


def _deformable_conv(site: Site) -> Results | None:
    """ONNX interleaves dy and dx, where the device takes all of dx, then dy, then the mask."""
    x, weight, offset, bias, mask = map(site.input, range(5))
    pads = site.get("pads", [0] * 4)
    if rank(x) != 4 or pads[:2] != pads[2:] or not has_parser(site.node, site.draft.target):
        return None
    channels = np.arange(extent(offset, 1), dtype=np.int64)
    dx, dy = (site.op("Gather", offset, channels[at::2].copy(), axis=1) for at in (1, 0))
    if mask is None:
        mask = site.op("Expand", site.scalar(1), site.op("Shape", dx))
    return site.custom(
        "DeformableConv2D",
        x,
        weight,
        site.op("Concat", dx, dy, mask, axis=1),
        *filter(None, [bias]),
        strides=site.get("strides", [1, 1]),
        pads=pads[:2],
        dilations=site.get("dilations", [1, 1]),
        groups=site.get("group", 1),
        deformable_groups=site.get("offset_group", 1),
    )


RULES = (
    Rule(
        "DeformConv",
        "replace",
        "written as ATC's DeformableConv2D, which other runtimes lack",
        _deformable_conv,
    ),
)

"""NonMaxSuppression and TopK, in the forms that ATC converts."""

import numpy as np
import onnx_ir as ir

from npu_emu.editing.drafting.rules import Rule
from npu_emu.editing.drafting.site import Results, Site

_LOWEST = np.finfo(np.float32).min
_NMS_DEFAULTS: tuple[np.ndarray, ...] = (
    np.zeros(1, np.int64),
    np.zeros(1, np.float32),
    np.full(1, _LOWEST),
)
_TAKE_ANY_INDEX = "Cast", "Gather", "GatherElements", "ScatterElements"


def _all_five_inputs(site: Site) -> Results | None:
    """With no threshold, ONNX keeps every score, even one that a mask has made -inf."""
    limits = [site.input(slot) for slot in range(2, 5)]
    if None not in limits:
        return None
    filled = (default if x is None else x for x, default in zip(limits, _NMS_DEFAULTS))
    scores = site.input(1)
    if limits[-1] is None:
        scores = site.op("Max", scores, np.array(np.nextafter(_LOWEST, np.float32(0))))
    return site.again(site.input(0), scores, *filled)


def _wide_indices(site: Site) -> Results | None:
    """The device's are int32."""
    uses = site.node.outputs[1].uses() if site.is_read(1) else ()
    if all(
        node.op_type == "Cast" or (node.op_type in _TAKE_ANY_INDEX and at == 1) for node, at in uses
    ):
        return None
    values, indices = site.again()
    return values, site.op("Cast", indices, to=int(ir.DataType.INT64))


RULES = (Rule("NonMaxSuppression", "attribute", "it gets all five inputs", _all_five_inputs),)
WIDE_INDICES = Rule("TopK", "int64", "a Cast makes its indices int64", _wide_indices)
"""It comes after the folding, which would remove a Cast that changes nothing."""

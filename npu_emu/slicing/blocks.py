"""The axis map that the tiler uses, which also reaches into the merged axes of filters."""

from functools import lru_cache
from typing import NamedTuple

from npu_emu.layout import TensorDesc
from npu_emu.layout.blocking import groups_per_tile
from npu_emu.slicing.axes import covering_blocks
from npu_emu.slicing.cuts import Range


class BlockAxis(NamedTuple):
    """Where an origin axis can be sliced: at `position` of `unmerged_shape`, `lanes` at a time."""

    position: int
    lanes: int

    def covering(self, span: Range) -> Range:
        return covering_blocks(span, self.lanes)


def unmerged_shape(desc: TensorDesc) -> tuple[int, ...]:
    """The device shape with merged axes apart: FRACTAL_Z is (G1, C1, H, W, N1, N0, C0)."""
    return tuple(extent for merged in desc.blocking.factors for _, extent in merged)


@lru_cache(maxsize=8192)
def block_axis(desc: TensorDesc, axis: int) -> BlockAxis | None:
    """None if no slice of the device array holds a range of this origin axis."""
    factors = dict(factor for merged in desc.blocking.factors for factor in merged)
    order, name = list(factors), desc.blocking.names[axis]
    if desc.groups > 1 and name == "N":
        sizes = dict(zip(desc.blocking.names, desc.origin_shape))
        outputs = sizes["N"] // desc.groups
        together = groups_per_tile(desc.groups, sizes.get("C", 1), outputs, desc.shape[-1])
        return BlockAxis(order.index("G1"), together * outputs)
    if name in factors:
        return BlockAxis(order.index(name), 1)
    merged_filter = "G1" in factors and desc.groups == 1 and name == "C"
    if desc.blocking.axes[axis] or merged_filter:
        return BlockAxis(order.index(f"{name}1"), factors[f"{name}0"])
    return None


def narrowed(desc: TensorDesc, axis: int, extent: int) -> TensorDesc:
    """`desc` with `extent` elements on an origin axis. A filter keeps the size of its groups."""
    shape = desc.origin_shape
    by_group = desc.groups > 1 and desc.blocking.names[axis] == "N"
    groups = desc.groups * extent // shape[axis] if by_group else desc.groups
    return desc.replace(origin_shape=(*shape[:axis], extent, *shape[axis + 1 :]), groups=groups)

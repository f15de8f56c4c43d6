"""Warnings about attention that runs here, but that a device may compute differently."""

from collections.abc import Iterator

import numpy as np

from npu_emu.ops.attention.settings import Settings, Spelling
from npu_emu.ops.attention.shapes import Sizes

_MOST_DEPTH_OF_OLD_KERNELS = 512


def about_depth(sizes: Sizes) -> Iterator[str]:
    if sizes.depth > _MOST_DEPTH_OF_OLD_KERNELS:
        yield (
            f"query has heads of depth {sizes.depth}, and older toolkits take at most "
            f"{_MOST_DEPTH_OF_OLD_KERNELS}"
        )


def about_absent_mask(
    settings: Settings, names: Spelling, sizes: Sizes, is_set: bool
) -> Iterator[str]:
    """`is_set` says that the band's attributes differ from their defaults."""
    if settings.band:
        asked = f"sparse_mode {settings.sparse_mode}"
    elif is_set and settings.visited.forbids_any(sizes.queries, sizes.keys):
        asked = _band_attributes(settings, names)
    else:
        return
    yield f"without atten_mask nothing is masked, in spite of {asked}"


def about_mask(settings: Settings, names: Spelling, mask: np.ndarray) -> Iterator[str]:
    """In mode 0, about pairs that the mask allows in blocks that the device may skip."""
    band, (queries, keys) = settings.visited, mask.shape[-2:]
    if not band.forbids_any(queries, keys):
        return
    allowed = ~mask.reshape(-1, queries, keys).all(0)
    if np.triu(allowed, band.high + 1).any() or np.tril(allowed, band.low - 1).any():
        yield (
            f"atten_mask allows pairs outside the band of {_band_attributes(settings, names)}. "
            "The mask alone is applied here, but the device skips blocks there; widen the band"
        )


def _band_attributes(settings: Settings, names: Spelling) -> str:
    return f"{names.before} {settings.before} and {names.after} {settings.after}"

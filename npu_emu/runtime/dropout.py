"""New masks for a graph's Dropout nodes."""

import zlib
from collections.abc import Mapping

import jax
from jax import Array

from npu_emu.compiler.graph import Graph
from npu_emu.errors import require


def draw_masks(graph: Graph, ratios: Mapping[str, float], key: Array) -> dict[str, Array]:
    """For the weights in `ratios`: 0 with that probability, and else what keeps the mean."""
    require(isinstance(key, jax.Array), "key takes a key, such as jax.random.key(0)")
    masks = {}
    for value in graph.weights:
        if ratio := ratios.get(value.name):
            own = jax.random.fold_in(key, zlib.crc32(ascii(value.name).encode()) >> 1)
            kept = jax.random.bernoulli(own, 1 - ratio, value.shape)
            masks[value.name] = kept.astype(value.dtype) * value.dtype.type(1 / (1 - ratio))
    return masks

"""Chooses the results that are written to memory, so that XLA does not compute them again.

XLA fuses a shared tensor into each of its readers. Along a residual stream, every block would so
repeat the additions of all the blocks before it.
"""

from collections import Counter

import jax.numpy as jnp
from jax import lax

from npu_emu._base.jax_internals import materialised
from npu_emu.compiler.graph import Graph
from npu_emu.compiler.graph.analysis import UseIndex
from npu_emu.layout import Format, Tensor
from npu_emu.ops import Op

_MOST_REPEATED = 8


def stored_nodes(graph: Graph) -> set[str]:
    """The names of the nodes whose results have several readers, and stand for much fused work."""
    index = UseIndex(graph)
    fused: Counter[str] = Counter()  # By value, the operators that each of its readers repeats.
    stored = set()
    for node in graph.nodes:
        if not isinstance(node.op, Op):
            continue
        if node.op.unit == "vector":
            work = 1 + sum(fused[value.name] for value in node.reads)
        else:  # XLA stores a plain product, but fuses the taps or the moves of a grouped one.
            work = _MOST_REPEATED + 1 if getattr(node.op, "groups", 1) > 1 else 0
        if work > _MOST_REPEATED and any(len(index.users(value)) > 1 for value in node.results):
            stored.add(node.name)
        else:
            fused.update({value.name: work for value in node.results})
    return stored


def in_memory(x: Tensor) -> Tensor:
    """`x`, stored. An image is stored with each pixel's channels in one row, as its readers want.

    LLVM unrolls a loop over the 16 lanes of a block, and with AVX2 then leaves a sigmoid scalar.
    """
    if x.desc.format not in (Format.NC1HWC0, Format.NDC1HWC0):
        return Tensor(materialised(x.data), x.desc)
    pixels = jnp.moveaxis(x.data, -4, -2)
    rows = materialised(lax.collapse(pixels, -2))
    return Tensor(jnp.moveaxis(rows.reshape(pixels.shape), -2, -4), x.desc)

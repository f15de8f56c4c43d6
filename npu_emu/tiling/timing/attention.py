"""The time of flash attention, whose scores pass from the cube to the vector cores through L2."""

from typing import NamedTuple

import numpy as np

from npu_emu.layout.blocking import TILE_ROWS, ceil_div
from npu_emu.ops.attention.base import Attention
from npu_emu.ops.core.operands import Signature
from npu_emu.target.chips import Chip
from npu_emu.tiling.timing.constants import SEPARATE_CORES, Constants
from npu_emu.tiling.timing.pipes import MTE2_START, Numbers
from npu_emu.tiling.timing.result import Time, overlap
from npu_emu.tiling.timing.work import multiplies_integers

LIBRARY_ROWS, LIBRARY_KEYS = 128, 1024

_CAUSAL_BLOCK = 512
_SOFTMAX_PASSES = 7
_BACKWARD_PRODUCTS = 5 / 2


class Tasks(NamedTuple):
    """The busiest core takes `turns` tasks, each of so many cycles on the cube, vector and L2.

    Attributes:
        memory: the cycles of one pass of all cores over the operands.
    """

    turns: Numbers
    cube: Numbers
    vector: Numbers
    scores: Numbers
    memory: Numbers


def attention_operations(op: Attention, signature: Signature) -> float:
    sizes = op.sizes(*signature.inputs)
    pairs = sizes.batch * sizes.heads * sizes.queries * _keys_visited(op, signature)
    return 2 * pairs * (sizes.depth + sizes.value_depth) * _effort(op)


def time_of_attention(
    op: Attention,
    signature: Signature,
    chip: Chip,
    tile: tuple[int, int] | None = None,
    cores: int | None = None,
) -> Time:
    """Without `tile` it is the library's kernel, the only one that was measured."""
    tasks = tasks_of(op, signature, chip, tile, cores)
    cycles = {
        "cube": tasks.turns * tasks.cube,
        "vector": tasks.turns * tasks.vector,
        "MTE2": max(tasks.turns * tasks.scores, tasks.memory),
        "launch": SEPARATE_CORES.attention_start,
    }
    is_measured = tile is None and _effort(op) == 1 and not multiplies_integers(op, signature)
    return Time(
        chip.microseconds(attention_cycles(tasks, SEPARATE_CORES)),
        {unit: chip.microseconds(each) for unit, each in cycles.items()},
        "attention" if is_measured else None,
    )


def attention_cycles(tasks: Tasks, c: Constants) -> Numbers:
    task = c.attention_task + np.maximum.reduce([tasks.cube, tasks.vector, tasks.scores])
    return c.attention_start + overlap(tasks.turns * task, tasks.memory, c.attention_exposed)


def tasks_of(
    op: Attention,
    signature: Signature,
    chip: Chip,
    tile: tuple[int, int] | None = None,
    cores: int | None = None,
) -> Tasks:
    """A task has `tile[0]` query rows of one key head, and takes `tile[1]` keys at a time."""
    sizes, keys = op.sizes(*signature.inputs), _keys_visited(op, signature)
    all_rows, depth = sizes.queries * sizes.group, (sizes.depth + sizes.value_depth) / 2
    rows, step = tile or (LIBRARY_ROWS, LIBRARY_KEYS)
    rows, steps = min(rows, all_rows), ceil_div(keys, step)
    tasks = sizes.batch * sizes.key_heads * ceil_div(all_rows, rows)
    # Steps beyond the library's each start a load, and pass the partial output once more.
    added = max(steps - ceil_div(keys, LIBRARY_KEYS), 0)
    traffic = 12 * rows * keys + 4 * keys * depth + 12 * rows * depth * (1 + added)
    read = sum(desc.nbytes for desc in signature.inputs[:3] if desc)
    total = read + sum(desc.nbytes for desc in signature.outputs)
    evicted = (total - read) * max(1 - chip.l2 / max(total, 1), 0)
    return Tasks(
        ceil_div(tasks, cores or chip.ai_cores) * _effort(op),
        ceil_div(rows, TILE_ROWS) * keys * 2 * depth / TILE_ROWS**2,
        _SOFTMAX_PASSES * rows * keys / 128,
        traffic / chip.l2_rate + added * MTE2_START,
        max((read + evicted) / chip.memory_rate, total / (chip.ai_cores * chip.l2_rate)),
    )


def _keys_visited(op: Attention, signature: Signature) -> int:
    """The mean over the queries. A causal kernel skips the blocks above the diagonal."""
    sizes = op.sizes(*signature.inputs)
    skipped = max(0, sizes.queries - _CAUSAL_BLOCK) // 2 if op.is_causal(*signature.inputs) else 0
    return max(sizes.keys - skipped, ceil_div(sizes.keys, 2))


def _effort(op: Attention) -> float:
    """A backward kernel computes five products where the forward one has two."""
    return _BACKWARD_PRODUCTS if "dy" in op.input_names else 1

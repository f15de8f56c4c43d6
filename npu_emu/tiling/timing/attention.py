"""The time of flash attention, whose scores pass from the cube to the vector cores through L2."""

from npu_emu.layout.blocking import TILE_ROWS, ceil_div
from npu_emu.ops.attention.base import Attention
from npu_emu.ops.core.operands import Signature
from npu_emu.target.chips import Chip
from npu_emu.tiling.timing.memory import LOAD_START, streaming_cycles
from npu_emu.tiling.timing.result import Time, overlap

LIBRARY_ROWS, LIBRARY_KEYS = 128, 1024

_LAUNCH_MICROSECONDS = 17
_TASK_START = 1500
_EXPOSED = 0.67
_CAUSAL_BLOCK = 512
_SOFTMAX_PASSES = 7
_BACKWARD_PRODUCTS = 5 / 2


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
    """A task has `tile[0]` query rows of one key head, and takes `tile[1]` keys at a time.

    Without `tile` it is the library's kernel, the only one that was measured.
    """
    sizes, keys = op.sizes(*signature.inputs), _keys_visited(op, signature)
    all_rows, depth = sizes.queries * sizes.group, (sizes.depth + sizes.value_depth) / 2
    rows, step = tile or (LIBRARY_ROWS, LIBRARY_KEYS)
    rows, steps = min(rows, all_rows), ceil_div(keys, step)
    tasks = sizes.batch * sizes.key_heads * ceil_div(all_rows, rows)
    turns = ceil_div(tasks, cores or chip.ai_cores) * _effort(op)
    # Steps beyond the library's each start a load, and pass the partial output once more.
    added = max(steps - ceil_div(keys, LIBRARY_KEYS), 0)
    traffic = 12 * rows * keys + 4 * keys * depth + 12 * rows * depth * (1 + added)
    task = {
        "cube": ceil_div(rows, TILE_ROWS) * keys * 2 * depth / TILE_ROWS**2,
        "vector": _SOFTMAX_PASSES * rows * keys / 128,
        "MTE2": traffic / chip.l2_rate + added * LOAD_START,
    }
    operands = sum(desc.nbytes for desc in signature.inputs[:3] if desc)
    memory = streaming_cycles(operands, sum(desc.nbytes for desc in signature.outputs), chip)
    cycles = overlap(turns * (_TASK_START + max(task.values())), memory, _EXPOSED)
    busy = {unit: chip.microseconds(turns * each) for unit, each in task.items()}
    busy["MTE2"] = max(busy["MTE2"], chip.microseconds(memory))
    return Time(
        _LAUNCH_MICROSECONDS + chip.microseconds(cycles),
        busy | {"launch": _LAUNCH_MICROSECONDS},
        "attention" if tile is None and _effort(op) == 1 else None,
    )


def _keys_visited(op: Attention, signature: Signature) -> int:
    """The mean over the queries. A causal kernel skips the blocks above the diagonal."""
    sizes = op.sizes(*signature.inputs)
    skipped = max(0, sizes.queries - _CAUSAL_BLOCK) // 2 if op.is_causal(*signature.inputs) else 0
    return max(sizes.keys - skipped, ceil_div(sizes.keys, 2))


def _effort(op: Attention) -> float:
    """A backward kernel computes five products where the forward one has two."""
    return _BACKWARD_PRODUCTS if "dy" in op.input_names else 1

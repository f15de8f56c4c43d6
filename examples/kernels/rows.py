"""Vector kernels that reduce each row of an fp16 matrix in float32."""

import numpy as np

from npu_emu.aicore import language as asc


def load_row(queue, wide, source, columns):
    """Through `queue`, into float32."""
    asc.data_copy_pad(row := queue.alloc_tensor("float16"), source, (1, 2 * columns))
    queue.enque(row)
    asc.cast(wide, row := queue.deque(), "none", columns)
    queue.free_tensor(row)


def store_row(queue, target, wide, columns):
    asc.cast(row := queue.alloc_tensor("float16"), wide, "rint", columns)
    queue.enque(row)
    asc.data_copy_pad(target, row := queue.deque(), (1, 2 * columns))
    queue.free_tensor(row)


def set_up(columns, count):
    """A pipe, its two queues, and `count` rows of float32."""
    pipe = asc.TPipe()
    queues = [pipe.queue(at, 2, 2 * columns) for at in ("VECIN", "VECOUT")]
    return pipe, *queues, *(pipe.buffer(4 * columns).get("float32") for _ in range(count))


def softmax(x, y, rows, columns):
    _, inputs, outputs, row, result, work = set_up(columns, 3)
    for at in range(asc.get_block_idx(), rows, asc.get_block_num()):
        load_row(inputs, row, x[at * columns], columns)
        asc.reduce_max(result, row, work, columns)
        asc.adds(row, row, -result.get_value(0), columns)
        asc.exp(row, row, columns)
        asc.reduce_sum(result, row, work, columns)
        asc.muls(row, row, 1 / result.get_value(0), columns)
        store_row(outputs, y[at * columns], row, columns)


def rms_norm(x, gamma, y, rstd, rows, columns, epsilon):
    pipe, inputs, outputs, row, scale, squares = set_up(columns, 3)
    statistics = pipe.queue("VECOUT", 1, 32)
    load_row(inputs, scale, gamma, columns)
    for at in range(asc.get_block_idx(), rows, asc.get_block_num()):
        load_row(inputs, row, x[at * columns], columns)
        asc.mul(squares, row, row, columns)
        asc.reduce_sum(squares, squares, squares, columns)
        factor = 1 / np.sqrt(squares.get_value(0) / columns + epsilon)
        asc.muls(row, row, factor, columns)
        asc.mul(row, row, scale, columns)
        store_row(outputs, y[at * columns], row, columns)
        asc.duplicate(saved := statistics.alloc_tensor("float32"), factor, 1)
        statistics.enque(saved)
        asc.data_copy_pad(rstd[at], saved := statistics.deque(), (1, 4))
        statistics.free_tensor(saved)


def rms_norm_grad(dy, x, rstd, gamma, dx, dgamma, rows, columns):
    """Core 0 clears dgamma, and then all add their shares to it."""
    _, inputs, outputs, slope, row, scale, terms, share = set_up(columns, 5)
    asc.duplicate(share, 0, columns)
    if asc.get_block_idx() == 0:
        asc.set_flag("V_MTE3")
        asc.wait_flag("V_MTE3")
        asc.data_copy_pad(dgamma, share, (1, 4 * columns))
    asc.sync_all()
    load_row(inputs, scale, gamma, columns)
    for at in range(asc.get_block_idx(), rows, asc.get_block_num()):
        factor = rstd.get_value(at)
        load_row(inputs, slope, dy[at * columns], columns)
        load_row(inputs, row, x[at * columns], columns)
        asc.muls(row, row, factor, columns)
        asc.mul_add_dst(share, slope, row, columns)
        asc.mul(slope, slope, scale, columns)
        asc.mul(terms, slope, row, columns)
        asc.reduce_sum(terms, terms, terms, columns)
        asc.axpy(slope, row, -terms.get_value(0) / columns, columns)
        asc.muls(slope, slope, factor, columns)
        store_row(outputs, dx[at * columns], slope, columns)
    asc.set_flag("V_MTE3")
    asc.wait_flag("V_MTE3")
    asc.set_atomic_add("float32")
    asc.data_copy_pad(dgamma, share, (1, 4 * columns))
    asc.set_atomic_none()

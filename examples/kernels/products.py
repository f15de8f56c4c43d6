"""Products of fp16 matrices in ND, whose sizes are whole tiles."""

from npu_emu import aicore
from npu_emu.aicore import language as asc


@aicore.cores(cubes=1)
def matmul(a, b, c, m, n, k, base_m, base_n, base_k, buffers=2, on_tile=lambda: None):
    """c = a @ b. The cube cores take tiles of c in turn."""
    pipe, left, right = asc.TPipe(), 2 * base_m * base_k, 2 * base_k * base_n
    a1, a2 = (pipe.queue(at, buffers, left) for at in ("A1", "A2"))
    b1, b2 = (pipe.queue(at, buffers, right) for at in ("B1", "B2"))
    sums = pipe.queue("CO1", 1, 4 * base_m * base_n)
    for row, column in own_tiles(asc.get_block_idx(), m, n, base_m, base_n):
        total = sums.alloc_tensor("float32")
        for start in range(0, k, base_k):
            load(a1, a2, a[row * k + start], base_m, base_k, k, transposes=False)
            load(b1, b2, b[start * n + column], base_k, base_n, n, transposes=True)
            x, w = a2.deque(), b2.deque()
            asc.mmad(
                total, x, w, asc.MmadParams(base_m, base_n, base_k, cmatrix_init_val=not start)
            )
            asc.pipe_barrier("M")
            a2.free_tensor(x)
            b2.free_tensor(w)
        sums.enque(total)
        mode = "F322F16" if c.dtype == "float16" else "NoQuant"
        store = asc.FixpipeParams(base_n, base_m, base_m, n, quant_pre=mode)
        asc.fixpipe(c[row * n + column], total := sums.deque(), store)
        sums.free_tensor(total)
        on_tile()


def own_tiles(block, m, n, base_m, base_n):
    corners = [(row, column) for row in range(0, m, base_m) for column in range(0, n, base_n)]
    return corners[block :: asc.get_block_num()]


def load(l1, l0, source, rows, columns, pitch, transposes):
    """Into NZ in L1, and from there into L0, one row of fractals at a time."""
    tile = l1.alloc_tensor("float16")
    asc.data_copy(tile, source, asc.Nd2NzParams(1, rows, columns, 0, pitch, rows))
    l1.enque(tile)
    tile, fractals = l1.deque(), l0.alloc_tensor("float16")
    moves = asc.LoadData2DParams(0, columns // 16, rows // 16, if_transpose=transposes)
    for at in range(0, rows, 16):
        asc.load_data(fractals[at * columns], tile[at * 16], moves)
    l0.enque(fractals)
    l1.free_tensor(tile)


@aicore.cores(cubes=1, vectors=2)
def matmul_bias(a, b, bias, c, workspace, m, n, k, base_m, base_n, base_k):
    """c = a @ b + bias. The cube hands each tile over in float32, and a vector core takes half."""
    if asc.is_aic():

        def hand_over():
            asc.cross_core_set_flag(2, "FIX", 0)
            asc.cross_core_wait_flag(1)

        matmul(a, b, workspace, m, n, k, base_m, base_n, base_k, on_tile=hand_over)
        return
    pipe, rows = asc.TPipe(), base_m // 2
    biases, inputs = pipe.queue("VECIN", 1, 2 * base_n), pipe.queue("VECIN", 1, 4 * rows * base_n)
    outputs, wide = pipe.queue("VECOUT", 1, 2 * rows * base_n), pipe.buffer(4 * base_n).get("f4")
    for row, column in own_tiles(asc.get_block_idx() // 2, m, n, base_m, base_n):
        corner = (row + asc.get_sub_block_idx() * rows) * n + column
        asc.data_copy(part := biases.alloc_tensor("float16"), bias[column], base_n)
        biases.enque(part)
        asc.cast(wide, part := biases.deque(), "none", base_n)
        biases.free_tensor(part)
        asc.cross_core_wait_flag(0)
        tile = inputs.alloc_tensor("float32")
        asc.data_copy_pad(tile, workspace[corner], (rows, 4 * base_n, 4 * (n - base_n)))
        inputs.enque(tile)
        asc.cross_core_set_flag(2, "MTE2", 1)
        tile, result = inputs.deque(), outputs.alloc_tensor("float16")
        for at in range(0, rows * base_n, base_n):
            asc.add(tile[at], tile[at], wide, base_n)
        asc.cast(result, tile, "rint", rows * base_n)
        inputs.free_tensor(tile)
        outputs.enque(result)
        asc.data_copy_pad(
            c[corner], result := outputs.deque(), (rows, 2 * base_n, 0, 2 * (n - base_n))
        )
        outputs.free_tensor(result)

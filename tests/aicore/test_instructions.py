"""Instructions against plain NumPy."""

import numpy as np
import pytest

from npu_emu import aicore
from npu_emu.aicore import language as asc
from npu_emu.layout import TensorDesc

RNG = np.random.default_rng(0)
A, B = RNG.uniform(0.5, 2, (2, 256)).astype("f4")
SIGNED = A - 1.25


def computed(body, like, *inputs):
    """`body(result, *operands)` in UB. The result starts as zeros, shaped as `like`."""

    def kernel(y, *sources):
        memory = asc.LocalMemAllocator()
        local = [memory.alloc(x.size, x.dtype) for x in (y, *sources)]
        asc.duplicate(local[0].reinterpret_cast("u2"), 0, like.nbytes // 2)
        for x, source in zip(local[1:], sources):
            asc.data_copy(x, source, source.size)
        asc.pipe_barrier()
        body(*local)
        asc.pipe_barrier()
        asc.data_copy_pad(y, local[0], (1, like.nbytes))

    run = aicore.run(kernel, TensorDesc(like.shape, like.dtype), *inputs)
    assert run.ok, run
    return run.arrays[0]


def check(expected, body, *inputs, rtol=0):
    np.testing.assert_allclose(computed(body, expected, *inputs), expected, rtol)


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "add": SIGNED + B,
        "sub": SIGNED - B,
        "mul": SIGNED * B,
        "div": SIGNED / B,
        "maximum": np.where(SIGNED > B, SIGNED, B),
        "minimum": np.where(SIGNED < B, SIGNED, B),
        "sub_relu": (SIGNED - B).clip(0),
    }.items(),
)
def test_two_sources(name, expected):
    check(expected, lambda *operands: getattr(asc, name)(*operands, 256), SIGNED, B)


@pytest.mark.parametrize(
    ("name", "expected", "rtol"),
    [
        ("exp", np.e**A, 1e-6),
        ("sqrt", A**0.5, 1e-6),
        ("reciprocal", 1 / A, 2**-8),
        ("rsqrt", A**-0.5, 2**-8),
    ],
)
def test_one_source(name, expected, rtol):
    check(expected, lambda y, x: getattr(asc, name)(y, x, 256), A, rtol=rtol)


def test_a_mask_and_strides_choose_the_elements():
    expected = np.zeros(256, "f4")
    for repeat in range(2):
        for lane in 0, 2, 9, 63:
            block, within = divmod(lane, 8)
            expected[128 * repeat + 16 * block + within] = A[64 * repeat + lane] + B[within]
    mask, strides = [1 | 1 << 2 | 1 << 9 | 1 << 63, 0], asc.BinaryRepeatParams(2, 1, 0, 16, 8, 0)
    check(expected, lambda y, a, b: asc.add(y, a, b, mask, 2, strides), A, B)


def test_repeats_accumulate_in_turn():
    strides = asc.BinaryRepeatParams(1, 1, 1, 0, 8, 0)
    check(sum(A.reshape(4, 64)), lambda y, x: asc.add(y, x, y, 64, 4, strides), A)


@pytest.mark.parametrize(
    ("mode", "expected"),
    {
        "rint": [-2, -2, 0, 0, 2, 2, 3, -3],
        "round": [-3, -2, -1, 1, 2, 3, 3, -3],
        "floor": [-3, -2, -1, 0, 1, 2, 2, -3],
        "ceil": [-2, -1, 0, 1, 2, 3, 3, -2],
        "trunc": [-2, -1, 0, 0, 1, 2, 2, -2],
    }.items(),
)
def test_a_cast_rounds_by_its_mode(mode, expected):
    x = np.float32([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 2.7, -2.7])
    check(np.int32(expected), lambda y, x: asc.cast(y, x, mode, 8), x)


def test_sums_of_repeats_blocks_and_pairs():
    for reduce, size in (
        (asc.whole_reduce_sum, 64),
        (asc.block_reduce_sum, 8),
        (asc.pair_reduce_sum, 2),
    ):
        expected = A.reshape(-1, size).sum(1)
        check(expected, lambda y, x, reduce=reduce: reduce(y, x, 64, 4, 1, 1, 8), A, rtol=1e-6)


def test_a_maximum_comes_with_its_index():
    def body(y, x, work):
        asc.reduce_max(y, x, work, 200, index=True)

    found = computed(body, A[:2], A, B)
    assert (found[0], found.view("u4")[1]) == (A[:200].max(), A[:200].argmax())


def test_compare_and_select():
    def body(y, a, b, bits):
        asc.compare(bits, a, b, "lt", 256)
        asc.select(y, bits, a, -1, 256)

    check(np.where(A < B, A, -1), body, A, B, np.zeros(32, "u1"))


def test_moves_between_lanes():
    order, square = RNG.permutation(256).astype("u4"), A.astype("f2").reshape(16, 16)
    check(A[order], lambda y, x, offsets: asc.gather(y, x, offsets, 0, 256), A, 4 * order)
    check(A[:16].repeat(8), lambda y, x: asc.brcb(y, x, 2), A)
    check(A[1::2], lambda y, x: asc.gather_mask(y, x, 2, None, (1, 4, 8, 0)), A)
    check(square.T, asc.transpose, square)


def test_sorted_groups_merge():
    def body(y, scores, indices, groups, merged):
        asc.sort32(groups, scores, indices, 2)
        asc.mrg_sort(merged, [groups, groups[64]], [32, 32])
        asc.extract(scores, y, merged, 2)

    check(np.argsort(-A[:64]).astype("u4"), body, A, np.arange(64, dtype="u4"), B, B)


def test_a_padded_copy_fills_each_piece_up_to_a_block():
    def kernel(x, y):
        local = asc.local_tensor("VECIN", 0, 16, "f4")
        asc.data_copy_pad(local, x, (2, 20, 8), asc.DataCopyPadParams(True, 1, 2, 9))
        asc.pipe_barrier()
        asc.data_copy(y, local, 16)

    run = aicore.run(kernel, np.arange(12, dtype="f4"), TensorDesc([2, 8], "f4"))
    assert run.arrays[1].tolist() == [[9, 0, 1, 2, 3, 4, 9, 9], [9, 7, 8, 9, 10, 11, 9, 9]]


@pytest.mark.parametrize("transposes", [False, True])
def test_parts_of_matrices_reach_the_cube(transposes):
    a, b = RNG.integers(-4, 5, (2, 64, 64)).astype("f2")

    @aicore.cores(cubes=1)
    def kernel(a, b, c):
        l1 = asc.LocalMemAllocator("A1")
        left, right, sums = (
            asc.local_tensor(at, 0, 2048, t)
            for at, t in (("A2", "f2"), ("B2", "f2"), ("CO1", "f4"))
        )
        parts = (16, 48, 32, 32, True) if transposes else (32, 32, 16, 48), (0, 48, 16, 32)
        for source, target, part in zip((a, b), (left, right), parts):
            asc.data_copy(
                tile := l1.alloc(4096, "f2"), source, asc.Nd2NzParams(1, 64, 64, 0, 64, 64)
            )
            asc.pipe_barrier()
            asc.load_matrix(target, tile, 64, *part)
        asc.pipe_barrier()
        asc.mmad(sums, left, right, asc.MmadParams(32, 32, 48))
        asc.pipe_barrier()
        asc.fixpipe(c, sums, asc.FixpipeParams(32, 32, 32, 32))

    run = aicore.run(kernel, a.T.copy() if transposes else a, b, TensorDesc((32, 32), "f4"))
    assert run.ok, run
    np.testing.assert_array_equal(run.arrays[2], a[32:, 16:].astype("f4") @ b[:48, 16:48])


def test_an_int8_product_starts_from_the_bias_table_and_has_a_scale_for_each_column():
    a, b = RNG.integers(-128, 128, (2, 16, 32)).astype("i1")
    bias, scales = RNG.integers(-999, 999, 16).astype("i4"), 2 ** -np.arange(4, 20, dtype="f4")

    @aicore.cores(cubes=1)
    def kernel(c, *inputs):
        l1 = asc.LocalMemAllocator("A1")
        held = [l1.alloc(x.size, x.dtype) for x in inputs]
        for tile, x in zip(held, inputs):
            asc.data_copy(tile, x, x.size)
        left, right = (asc.local_tensor(at, 0, 512, "i1") for at in ("A2", "B2"))
        asc.pipe_barrier()
        asc.load_data(left, held[0], asc.LoadData2DParams())
        asc.load_data(right, held[1], asc.LoadData2DParams())
        asc.data_copy(asc.local_tensor("C2", 0, 16, "i4"), held[2], 16)
        asc.pipe_barrier()
        how = asc.MmadParams(16, 16, 32, cmatrix_source=True, cmatrix_init_val=False)
        asc.mmad(sums := asc.local_tensor("CO1", 0, 256, "i4"), left, right, how)
        asc.pipe_barrier()
        asc.fixpipe(c, sums, asc.FixpipeParams(16, 16, 16, 16, quant_pre="VDEQF16"), scales=held[3])

    run = aicore.run(kernel, TensorDesc((16, 16), "f2"), a, b, bias, scales.view("u4").astype("u8"))
    assert run.ok, run
    expected = (a.astype(int) @ b.T + bias) * scales
    np.testing.assert_array_equal(run.arrays[0], expected.astype("f2"))

from functools import reduce

import jax
import numpy as np
import pytest

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.online import OnlineReduction
from npu_emu.ops.core.operands import descs_of, used_outputs
from npu_emu.slicing import AxisType
from npu_emu.target.numerics import REFERENCE
from tests.support import attention as oracle
from tests.support.attention import TRIANGLE, assert_matches, draw, in_layout, qkv, random_mask

slow = pytest.mark.slow
Q, K, V = qkv()


def bound(op, *inputs, **named):
    op, row = op.with_operands(*inputs, **named)
    return op, tuple(None if x is None else as_tensor(x) for x in row)


def tile_of(op, inputs, cut, span):
    tile, ranges = op.tile(cut, span, descs_of(inputs))
    parts = list(inputs)
    for at, (first, last) in ranges.items():
        parts[at] = as_tensor(inputs[at].data.take(range(first, last + 1), cut.inputs[at][0]))
    return tile, tuple(parts)


def shapes(*given):
    return [shape and TensorDesc(shape, "float16") for shape in given]


def banded():
    op = ops.FlashAttentionScore(4, "BNSD", sparse_mode=4, pre_tockens=3, next_tockens=-4)
    return bound(op, Q, K, V, atten_mask=TRIANGLE)


def masked():
    op = ops.FlashAttentionScore(4, "SBH", inner_precise=2)
    inputs = (in_layout(x, "SBH") for x in (Q, K, V))
    return bound(op, *inputs, *draw((2, 4, 1, 13)), atten_mask=random_mask(2, 1, 11, 13))


def sloped_with_dropout():
    op = ops.FlashAttentionScore(4, "BNSD", keep_prob=0.5, sparse_mode=2, pse_type=2)
    bits = np.random.default_rng(0).integers(0, 256, 200, np.uint8)
    return bound(op, *qkv(queries=13), *draw((2, 4)), bits, atten_mask=TRIANGLE)


def with_lengths():
    op = ops.PromptFlashAttention(4, num_key_value_heads=2, sparse_mode=3)
    return bound(op, *(in_layout(x, "BSH") for x in (Q, K, V)), None, TRIANGLE, [9, 6], [12, 4])


def left_padded():
    op = ops.IncreFlashAttention(4, input_layout="BNSD", num_key_value_heads=2)
    return bound(op, Q[:, :, :1], K, V, actual_seq_lengths=[7, 2], kv_padding_size=[3])


def paged_int8():
    op, rng = (
        ops.IncreFlashAttention(4, num_key_value_heads=2, block_size=5),
        np.random.default_rng(0),
    )
    [query, scale], pages = draw((2, 1, 24), (2, 12)), rng.integers(-3, 3, (2, 4, 5, 12), np.int8)
    named = {"antiquant_scale": scale, "block_table": np.int32([[3, 0], [1, 2]])}
    return bound(op, query, *pages, actual_seq_lengths=[7, 10], **named)


def gradient():
    (q, k, v), [dy] = qkv(key_heads=1), draw((2, 4, 11, 5))
    largest, total, output = oracle.attention(q, k, v, forbidden=oracle.outside_band(3, 11, 13))
    saved = {"softmax_max": largest.repeat(8, -1), "softmax_sum": total.repeat(8, -1)}
    op = ops.FlashAttentionScoreGrad(4, "BNSD", sparse_mode=3)
    return bound(op, q, k, v, dy, atten_mask=TRIANGLE, attention_in=output, **saved)


@slow
@pytest.mark.parametrize(
    ("case", "tiles"),
    [
        (banded, {1: 2, 2: 2}),
        (sloped_with_dropout, {0: 2, 1: 2}),
        (with_lengths, {0: 2, 1: 2, 2: 2}),
        (paged_int8, {0: 2, 2: 2}),
        (gradient, {1: 2, 2: 2}),
    ],
)
def test_tiles_give_the_whole_result(case, tiles):
    op, inputs = case()
    report = npu.check_tiling(op, inputs, tiles)
    assert report.ok, report
    assert all(len(loop.spans) == 2 for loop in report.plan.node().schedule.loops)
    for tiled, whole in zip(report.outputs, used_outputs(op(*inputs)), strict=True):
        assert_matches(tiled, oracle.wide(whole))


@pytest.mark.parametrize(
    "case",
    [
        banded,
        *(pytest.param(case, marks=slow) for case in (masked, sloped_with_dropout, with_lengths)),
        pytest.param(left_padded, marks=slow),
    ],
)
def test_tiles_of_keys_meet_in_the_statistics_of_a_tile_of_queries(case):
    op, inputs = case()
    assert isinstance(op, OnlineReduction)
    expected = [oracle.wide(y) for y in used_outputs(op(*inputs))]
    [keys], queries = op.online_cuts(*descs_of(inputs)), op.cuts(*descs_of(inputs))[-1]
    if case is not left_padded:
        op, inputs = tile_of(op, inputs, queries, (1, 8))
        expected = [y.take(range(1, 9), queries.outputs[at][0]) for at, y in enumerate(expected)]
    tiles, parts = zip(*(tile_of(op, inputs, keys, span) for span in [(0, 5), (6, 12)]))

    def online(parts):
        each = (tile.statistics(*x, numerics=REFERENCE) for tile, x in zip(tiles, parts))
        return tiles[1].finish(reduce(op.merge, each), *parts[1], numerics=REFERENCE)

    with jax.enable_x64(True):
        for actual, whole in zip(jax.jit(online)(parts), expected, strict=True):
            assert_matches(actual, whole)


def test_tiles_that_the_band_crosses_alike_are_equal():
    op = ops.FlashAttentionScore(1, "BSH", sparse_mode=3)
    descs = (*shapes(*[(1, 64, 8)] * 3, None, None, None), TensorDesc((2048, 2048), "bool"))
    queries, [keys] = op.cuts(*descs)[-1], op.online_cuts(*descs)
    narrowed, spans = (*shapes((1, 8, 8)), *descs[1:]), [(at, at + 7) for at in range(0, 64, 8)]
    rows = [op.tile(queries, span, descs).op for span in spans]
    tiles = {row.tile(keys, span, narrowed).op for row in rows for span in spans}
    assert len(tiles) == len(["below the diagonal", "on it", "above it"])


def test_heads_are_cut_between_groups_and_only_where_all_outputs_have_them_alike():
    descs = shapes((2, 11, 36), (2, 13, 12), (2, 13, 10))
    op = ops.PromptFlashAttention(6, num_key_value_heads=2)
    heads = op.cuts(*descs)[1]
    assert op.grain(heads, descs) == 15
    tile, ranges = op.tile(heads, (15, 29), descs)
    assert (tile.num_heads, tile.num_key_value_heads) == (3, 1)
    assert ranges == {0: (18, 35), 1: (6, 11), 2: (5, 9)}
    cuts = ops.FlashAttentionScore(6, "BSH").cuts(*descs)
    assert [(cut.type, cut.inputs[0]) for cut in cuts] == [
        (AxisType.ELEMENTWISE, (a,)) for a in (0, 1)
    ]


def test_sizes_and_causality_come_from_shapes_alone():
    op, inputs = with_lengths()
    assert op.sizes(*descs_of(inputs)) == (2, 4, 2, 11, 13, 6, 5)
    assert op.is_causal(*descs_of(inputs))
    assert not op.is_causal(*descs_of(inputs[:3]))
    op, inputs = masked()
    assert not op.is_causal(*descs_of(inputs))
    op, inputs = paged_int8()
    assert op.sizes(*descs_of(inputs)) == (2, 4, 2, 1, 10, 6, 6)
    assert op.online_cuts(*descs_of(inputs)) == []

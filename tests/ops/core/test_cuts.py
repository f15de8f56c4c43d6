"""Each cut that an operator states is true: its tiles give what the whole gives."""

import numpy as np
import pytest

from npu_emu.layout import unpack
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.operands import as_tuple
from npu_emu.ops.cube.einsum import Einsum
from npu_emu.ops.cube.int8 import QuantBatchMatmul, QuantConv2D, QuantConv2DTranspose
from npu_emu.ops.cube.recurrent import CommonLSTM
from npu_emu.ops.elementwise.arithmetic import Sigmoid, Tanh
from npu_emu.ops.extras.spectral import DFT
from npu_emu.ops.nn.axis_norm import NormStatistics
from npu_emu.ops.nn.batch_norm import BatchNorm
from npu_emu.ops.nn.grid_sample import GridSample
from npu_emu.ops.nn.group_norm import InstanceNorm
from npu_emu.ops.nn.layer_norm import RMSNormalization
from npu_emu.ops.nn.resize import ResizeD
from npu_emu.ops.tensor import cumulative, indexing, positions, reduction, selection
from npu_emu.ops.tensor.movement import TileD
from npu_emu.ops.tensor.pad import PadV3
from npu_emu.slicing import AxisType
from tests.support.nodes import integers
from tests.support.oracle import assert_close, normal

X = normal(2, 4, 6)
IMAGE = normal(2, 2, 6, 4)
PAIRS = np.int32([[1, 0], [0, 3]])


def u8(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


CASES = [
    (ResizeD([9, 8], mode="cubic"), IMAGE),
    (ResizeD([4], [2], roi=[0.2, 1.5], coordinate_transformation_mode="tf_crop_and_resize"), IMAGE),
    (PadV3([(0, 0), (7, 1), (-1, 3)]), X, np.array(2, "f")),
    (TileD([1, 2, 1]), X),
    (reduction.ArgMaxV2(1), X),
    (reduction.SquareSumV1([1]), X),
    (cumulative.Cumsum(1), X),
    (selection.TopKV2(2, 1), X),
    (indexing.GatherElements(1), X, integers(0, 4, 2, 2, 4)),
    (indexing.GatherNd(), X, PAIRS),
    (indexing.ScatterElements(1, "add"), X, integers(0, 4, 2, 2, 6), normal(2, 2, 6)),
    (indexing.ScatterNdUpdate(), X, PAIRS, normal(2, 6)),
    (positions.OneHot(4, 1), PAIRS, normal(2)),
    (positions.ReverseSequence(1, 0), X, np.int32([3, 2])),
    (positions.ScatterCache(), X, normal(2, 2, 6), np.int32([1, 2])),
    (InstanceNorm(), X, normal(4), normal(4, seed=1)),
    (RMSNormalization(), X, normal(4, 6)),
    (BatchNorm(), X, *normal(4, 4)),
    (NormStatistics([2]), X),
    (GridSample(), IMAGE, normal(2, 2, 4, 2)),
    (DFT(1), normal(2, 4, 2)),
    (Einsum("bij,jk->kbi"), X, normal(6, 2)),
    (
        CommonLSTM([Sigmoid(), Tanh(), Tanh()]),
        X,
        normal(1, 8, 6),
        normal(1, 8, 2),
        None,
        np.int32([2, 1, 2, 1]),
    ),
    (QuantBatchMatmul(), u8(2, 4, 6), u8(6, 2), u8(2, 4, 1), u8(2)),
    (QuantConv2DTranspose((2, 2, 6, 4), (1, 1, 2, 1)), u8(2, 4, 2, 3), u8(4, 2, 3, 2), None, u8(1)),
    (QuantConv2D(pads=(1, 1, 0, 0)), u8(2, 2, 4, 3), u8(4, 2, 3, 2), None, u8(1), u8(4)),
]


def results(op, arrays):
    return [np.asarray(unpack(y)) for y in as_tuple(op(*arrays))]


def tile_results(op, cut, span, arrays, descs):
    tile, parts = op.tile(cut, span, descs), list(arrays)
    for at, (first, last) in tile.ranges.items():
        parts[at] = arrays[at].take(range(first, last + 1), *cut.inputs[at])
    return results(tile.op, parts)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].op_type)
def test_two_tiles_give_the_whole(case):
    op, *arrays = case
    descs = op.infer(*(None if x is None else as_tensor(x).desc for x in arrays)).inputs
    whole = results(op, arrays)
    cuts = [cut for cut in op.cuts(*descs) if cut.type is not AxisType.REDUCEGATHER]
    assert cuts
    for cut in cuts:
        sums = cut.type is AxisType.REDUCESUM
        at, [axis] = next(iter((cut.inputs if sums else cut.outputs).items()))
        extent = (arrays if sums else whole)[at].shape[axis]
        spans = (0, extent // 2 - 1), (extent // 2, extent - 1)
        halves = zip(*(tile_results(op, cut, span, arrays, descs) for span in spans))
        for index, (expected, parts) in enumerate(zip(whole, halves, strict=True)):
            assert_close(
                np.add(*parts) if sums else np.concatenate(parts, *cut.outputs[index]), expected
            )

"""Operators with blocked operands on which `kernel_layouts` can tell whether a kernel unpacks.

The blocked extents are primes or their small multiples, which no product of the others equals.
"""

from collections.abc import Iterator
from typing import Any

import npu_emu.frontend.parsers  # noqa: F401  It imports the operators that are not exported.
from npu_emu.checks.samples import example_attributes, example_operands
from npu_emu.layout import TensorDesc
from npu_emu.ops import Op
from npu_emu.ops.core.registry import op_classes
from npu_emu.ops.transformer.base import TransformerOp

Sample = tuple[Op, tuple[TensorDesc, ...]]

_CHANNELS, _FILTERS = 37, 67
_MAPS, _VOLUMES = (2, _CHANNELS, 5, 7), (2, _CHANNELS, 3, 5, 7)
_FILTER, _CUBES = (_FILTERS, _CHANNELS, 3, 3), (_FILTERS, _CHANNELS, 3, 3, 3)
_FILTERED, _POOLED = (2, _FILTERS, 3, 5), (2, _CHANNELS, 3, 5)
_WINDOW = (1, 1, 3, 3), (1, 1, 1, 1)
_VECTOR, _ROW, _STATISTIC = (_CHANNELS,), (7,), (2, _CHANNELS, 5, 1)
_LEFT, _RIGHT = (19, _CHANNELS), (_CHANNELS, _FILTERS)
_REDUCTIONS = """
    LpNormV2 ReduceL1 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum SquareSumV1
"""


def blocked_maps(dtype: Any) -> TensorDesc:
    return _offered(_MAPS, dtype)


def _offered(shape: tuple[int, ...], dtype: Any) -> TensorDesc:
    layout = {4: ("NCHW", "NC1HWC0"), 5: ("NCDHW", "NDC1HWC0")}.get(len(shape), ())
    return TensorDesc(shape, dtype, *layout)


def _sample(name: str, *attributes: Any, on: Any = (_MAPS,), **named: Any) -> Sample:
    """`on` holds a TensorDesc, or the shape of a float32 tensor, for each operand."""
    descs = (x if isinstance(x, TensorDesc) else _offered(x, "float32") for x in on)
    return op_classes()[name](*attributes, **named), tuple(descs)


def _plain(shape: tuple[int, ...], dtype: str = "float32") -> TensorDesc:
    return TensorDesc(shape, dtype)


def kernel_samples() -> list[Sample]:
    """Samples of the operators that need more than `blocked_maps`, or that no node gives."""
    families = _cube(), _images(), _detection(), _transformer(), _attention()
    return [*_along(1), *_along(2), *(sample for family in families for sample in family)]


def _attention() -> Iterator[Sample]:
    op = op_classes()["FlashAttentionScoreGrad"](2, "BNSD")
    yield op, tuple(example_operands(op))


def _along(axis: int) -> Iterator[Sample]:
    """Operators that work along any axis, which may be the blocked one."""
    for name in _REDUCTIONS.split():
        yield _sample(name, [axis], True)
    for name in "LogSoftmaxV2", "LpNormalize", "MVNV2", "NormStatistics", "SoftmaxV2":
        yield _sample(name, [axis])
    for name in "Cumprod", "Cumsum", "CumulativeLogsumexp", "HardMax":
        yield _sample(name, axis)
    for name in "ArgMaxV2", "ArgMin":
        yield _sample(name, axis, True)
    yield _sample("SoftmaxGrad", [axis], on=[_MAPS] * 2)
    yield _sample("ConcatD", axis, on=[_MAPS] * 2)
    yield _sample("SplitVD", [1, _MAPS[axis] - 1], axis)
    yield _sample("StridedSliceD", [1], [4], [1], [axis])
    yield _sample("PadV3", [(1, 3) if other == axis else (0, 0) for other in range(4)])


def _cube() -> Iterator[Sample]:
    filter, cubes = _plain(_FILTER), _plain(_CUBES)
    yield _sample("Conv2D", on=[_MAPS, filter])
    yield _sample("Conv3D", on=[_VOLUMES, cubes])
    yield _sample("Conv2DTranspose", _MAPS, on=[_FILTERED, filter])
    yield _sample("Conv3DTranspose", _VOLUMES, on=[(2, _FILTERS, 1, 3, 5), cubes])
    yield _sample("Conv2DBackpropInput", _MAPS, on=[filter, _FILTERED])
    yield _sample("Conv2DBackpropFilter", _FILTER, on=[_MAPS, _FILTERED])
    yield _sample("QuantConv2D", on=[_plain(_MAPS, "int8"), _plain(_FILTER, "int8")])
    bytes_and_filter = [_plain(_FILTERED, "int8"), _plain(_FILTER, "int8")]
    yield _sample("QuantConv2DTranspose", _MAPS, on=bytes_and_filter)
    yield _sample("QuantSumPool", *_WINDOW, on=[_offered(_MAPS, "int8")])
    yield _sample("AscendQuant", 2.0)
    yield _sample("AscendAntiQuant", on=[_offered(_MAPS, "int8")])
    for name in "AscendDequant", "PackedRequant":
        yield _sample(name, on=[_offered(_MAPS, "int32"), _plain(())])
    yield _sample("QuantBatchMatmul", on=[_plain(_LEFT, "int8"), _plain(_RIGHT, "int8")])
    for name in "BatchMatMulV2", "GemmV2", "MatMulV2":
        yield _sample(name, on=[_LEFT, _RIGHT])


def _images() -> Iterator[Sample]:
    for name in "AvgPoolV2", "LpPool", "MaxPoolV3", "MaxPoolWithArgmaxV2":
        yield _sample(name, *_WINDOW)
    yield _sample("AvgPoolV2Grad", *_WINDOW, orig_input_shape=_MAPS, on=[_POOLED])
    yield _sample("MaxPoolV3Grad", *_WINDOW, on=[_MAPS, _POOLED, _POOLED])
    yield _sample("BNInference", on=[_MAPS, _VECTOR, _VECTOR])
    yield _sample("BatchNorm", on=[_MAPS, *[_VECTOR] * 4])
    yield _sample("InstanceNorm", on=[_MAPS, _VECTOR, _VECTOR])
    yield _sample("GroupNorm", 2, on=[(2, 2 * _CHANNELS, 5, 7), *[(2 * _CHANNELS,)] * 2])
    yield _sample("LayerNorm", on=[_MAPS, _ROW, _ROW])
    yield _sample("LayerNormGrad", on=[_MAPS, _MAPS, _STATISTIC, _STATISTIC, _ROW])
    yield _sample("RMSNormalization", on=[_MAPS, _ROW])
    yield _sample("LRN", 3)
    yield _sample("ResizeD", [9, 11], [2, 3], mode="linear")
    yield _sample("TransData", "ND")
    for name in (
        "Affine",
        "CastToExponent",
        "DynamicQuantizeLinear",
        "ScaledTanh",
        "Square",
    ):
        yield _sample(name)
    yield _sample("Cast", "float16")
    yield _sample("Fill", _MAPS, 1.0, "float32", on=[])
    yield _sample("Muls", on=[_MAPS, _plain(())])
    yield _sample("Aipp", on=[_plain((2, 5, 7, 3), "uint8")])
    for mode in "DCR", "CRD":
        yield _sample("SpaceToDepth", 2, mode=mode, on=[(2, _CHANNELS, 6, 10)])
        yield _sample("DepthToSpace", 2, mode=mode, on=[(2, 4 * _CHANNELS, 3, 5)])


def _transformer() -> Iterator[Sample]:
    for cls in op_classes().values():
        if issubclass(cls, TransformerOp):
            op = cls(**example_attributes(cls))
            yield op, tuple(example_operands(op))


def _detection() -> Iterator[Sample]:
    rois, batched = (11, 5), (1, 5, 11)
    yield _sample("PSROIPoolingV2", 1, _CHANNELS, 3, on=[(2, 9 * _CHANNELS, 5, 7), batched])
    yield _sample(
        "PSROIPoolingGradV2D", 1, _CHANNELS, 3, (5, 7), on=[(11, _CHANNELS, 3, 3), batched]
    )
    yield _sample("ROIAlign", 1, 3, 3, on=[_MAPS, rois])
    yield _sample("MaxRoiPool", 1, 3, 3, on=[_MAPS, rois])
    yield _sample("RoiExtractor", on=[_MAPS, _MAPS, rois])
    yield _sample("RoiAlign", 1, 3, 3, on=[_MAPS, (11, 4), _plain((11,), "int32")])
    yield _sample("DeformableConv2D", on=[_MAPS, _plain(_FILTER), (2, 27, 3, 5)])
    yield _sample("ReluGrad", on=[_MAPS, _MAPS])
    yield _sample("RoiAlignRotatedGradV2", 1, 2, 3, 3, on=[_MAPS, (6, 11), (11, 3, 3, _CHANNELS)])

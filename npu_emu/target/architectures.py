"""What the chips of one generation have in common. Only this file knows a generation by name."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

Dtypes = frozenset[np.dtype]

_DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}


@dataclass(frozen=True, kw_only=True)
class KernelForms:
    """Which form of each kernel a chip takes, where Huawei has written more than one.

    Attributes:
        aipp_in_fp16: AIPP normalises in fp16 steps, and not in float32.
        dequant_scale_in_fp16: AscendDequant holds its scale in fp16, and not in the fixpipe's form.
        dynamic_quant_smooths: DynamicQuant applies its smoothing scales.
        encode_takes_magnitude: BoundingBoxEncode takes the logarithm of a ratio's magnitude.
        nms_is_inclusive: in the batched NMS, an IoU that equals the threshold suppresses.
        psroi_halves_go_up: PSROIPoolingV2 rounds a corner's half up, and not to even.
        basic_transformer_kernels: prompt attention and the scaled products lack their options.
    """

    aipp_in_fp16: bool
    dequant_scale_in_fp16: bool
    dynamic_quant_smooths: bool
    encode_takes_magnitude: bool
    nms_is_inclusive: bool
    psroi_halves_go_up: bool
    basic_transformer_kernels: bool


FORMULAS = KernelForms(
    aipp_in_fp16=False,
    dequant_scale_in_fp16=False,
    dynamic_quant_smooths=True,
    encode_takes_magnitude=False,
    nms_is_inclusive=False,
    psroi_halves_go_up=False,
    basic_transformer_kernels=False,
)
"""The forms of `reference`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Architecture:
    """How a generation computes, and what ATC does for it.

    Attributes:
        cube_dtypes, vector_dtypes: the floats of each unit, where kernels.tsv does not say.
        can_overflow: whether fp16 and bf16 overflow to inf. Otherwise they always saturate.
        fixpipe_activations: those that the cube applies on its way out; none without a fixpipe.
        has_shared_core: whether the cube and the vector unit are one core, and so share kernels.
        requant_pass: the fusion that joins AscendDequant and AscendQuant, if any does.
        takes_shape_ranges: whether ATC takes a range of shapes, and not only gears.
        takes_hf32_flag: whether ATC takes --allow_hf32.
        aipp_widest_padded: the widest image that AIPP pads to.
        aipp_takes_odd_heights: whether a YUV420SP image may have an odd height.
        stand_in: the chip whose figures fill those that a user's own leaves out.
    """

    cube_dtypes: Dtypes
    vector_dtypes: Dtypes
    can_overflow: bool
    forms: KernelForms
    fixpipe_activations: tuple[str, ...]
    has_shared_core: bool
    requant_pass: str | None
    takes_shape_ranges: bool
    takes_hf32_flag: bool
    aipp_widest_padded: int
    aipp_takes_odd_heights: bool
    stand_in: str


_ALL, _NO_BF16 = "f16 bf16 f32", "f16 f32"


def _dtypes(names: str) -> Dtypes:
    return frozenset(np.dtype(_DTYPES[name]) for name in names.split())


ARCHITECTURES = {
    "910B": Architecture(
        cube_dtypes=_dtypes(_ALL),
        vector_dtypes=_dtypes(_ALL),
        can_overflow=True,
        forms=replace(FORMULAS, aipp_in_fp16=True, nms_is_inclusive=True),
        fixpipe_activations=("Relu",),
        has_shared_core=False,
        requant_pass="FIXPIPEFUSIONPASS",
        takes_shape_ranges=True,
        takes_hf32_flag=True,
        aipp_widest_padded=4096,
        aipp_takes_odd_heights=True,
        stand_in="Ascend910B2",
    ),
    "910": Architecture(
        cube_dtypes=_dtypes("f16"),
        vector_dtypes=_dtypes(_NO_BF16),
        can_overflow=False,
        forms=replace(
            FORMULAS,
            aipp_in_fp16=True,
            dequant_scale_in_fp16=True,
            dynamic_quant_smooths=False,
            encode_takes_magnitude=True,
        ),
        fixpipe_activations=(),
        has_shared_core=True,
        requant_pass=None,
        takes_shape_ranges=True,
        takes_hf32_flag=False,
        aipp_widest_padded=1080,
        aipp_takes_odd_heights=False,
        stand_in="Ascend910A",
    ),
    "310P": Architecture(
        cube_dtypes=_dtypes("f16"),
        vector_dtypes=_dtypes(_NO_BF16),
        can_overflow=False,
        forms=replace(
            FORMULAS, aipp_in_fp16=True, dynamic_quant_smooths=False, basic_transformer_kernels=True
        ),
        fixpipe_activations=(),
        has_shared_core=True,
        requant_pass="V200RequantFusionPass",
        takes_shape_ranges=True,
        takes_hf32_flag=False,
        aipp_widest_padded=1080,
        aipp_takes_odd_heights=False,
        stand_in="Ascend310P3",
    ),
    "310B": Architecture(
        cube_dtypes=_dtypes(_ALL),
        vector_dtypes=_dtypes(_ALL),
        can_overflow=False,
        forms=replace(FORMULAS, nms_is_inclusive=True, psroi_halves_go_up=True),
        fixpipe_activations=("Relu", "LeakyRelu", "PRelu"),
        has_shared_core=True,
        requant_pass="FIXPIPEFUSIONPASS",
        takes_shape_ranges=False,
        takes_hf32_flag=False,
        aipp_widest_padded=4096,
        aipp_takes_odd_heights=True,
        stand_in="Ascend310B1",
    ),
    "310": Architecture(
        cube_dtypes=_dtypes("f16"),
        vector_dtypes=_dtypes(_NO_BF16),
        can_overflow=False,
        forms=replace(
            FORMULAS, aipp_in_fp16=True, dequant_scale_in_fp16=True, psroi_halves_go_up=True
        ),
        fixpipe_activations=(),
        has_shared_core=True,
        requant_pass=None,
        takes_shape_ranges=True,
        takes_hf32_flag=False,
        aipp_widest_padded=1080,
        aipp_takes_odd_heights=False,
        stand_in="Ascend310",
    ),
}

"""What the chips of one generation have in common. Only this file knows a generation by name."""

from dataclasses import dataclass, replace
from typing import Literal

import ml_dtypes
import numpy as np

from npu_emu.target.kernel_steps import (
    AS_USUAL,
    FORMULA,
    NO_STEPS,
    TUNED_SOFTMAX_SHAPES,
    ByMode,
    KernelSteps,
)

Dtypes = frozenset[np.dtype]

_DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}


@dataclass(frozen=True, kw_only=True)
class KernelForms(KernelSteps):
    """Which form of each kernel a chip takes, where Huawei has written more than one.

    The fields below change what an operator means on a chip, and so hold for a user's kernel too.

    Attributes:
        aipp_in_fp16: AIPP normalises in fp16 steps, and not in float32.
        dequant_scale_in_fp16: AscendDequant holds its scale in fp16, and not in the fixpipe's form.
        dynamic_quant_smooths: DynamicQuant applies its smoothing scales.
        encode_takes_magnitude: BoundingBoxEncode takes the logarithm of a ratio's magnitude.
        grid_sample: whether a GridSample of images has only a float32 kernel.
        newton_steps: how many refine the estimate of a reciprocal.
        nms_is_inclusive: in the batched NMS, an IoU that equals the threshold suppresses.
        psroi_halves_go_up: PSROIPoolingV2 rounds a corner's half up, and not to even.
        basic_transformer_kernels: prompt attention and the scaled products lack their options.
    """

    aipp_in_fp16: bool
    dequant_scale_in_fp16: bool
    dynamic_quant_smooths: bool
    encode_takes_magnitude: bool
    grid_sample: Literal["formula", "float32"]
    newton_steps: int
    nms_is_inclusive: bool
    psroi_halves_go_up: bool
    basic_transformer_kernels: bool


FORMULAS = KernelForms(
    **vars(NO_STEPS),
    aipp_in_fp16=False,
    dequant_scale_in_fp16=False,
    dynamic_quant_smooths=True,
    encode_takes_magnitude=False,
    grid_sample=FORMULA,
    newton_steps=2,
    nms_is_inclusive=False,
    psroi_halves_go_up=False,
    basic_transformer_kernels=False,
)
"""The forms of `reference`."""

_ON_EVERY_CHIP = replace(
    FORMULAS,
    avg_pool="filter",
    batch_norm="add_then_scale",
    cast_wraps=True,
    clip_upper_first=True,
    cumsum="in_turn",
    group_norm="raw_moments",
    gru="fp16_state",
    leaky_relu="fp16_slope",
    log_in_nz="floored",
    lp_norm="floored",
    mish=ByMode("estimate", "refined"),
    square_sum=ByMode("fp16_squares", "fp16_squares"),
)
_SINCE_310P = replace(
    _ON_EVERY_CHIP,
    gelu=ByMode("parabola", "tanh"),
    layer_norm=ByMode("fp16_variance", "fp16_variance"),
    layer_norm_in_ragged_nz=FORMULA,
    log_softmax="log_of_sum",
    softmax="fp16_shift",
    softmax_in_nz=ByMode("estimate", "refined"),
)
_STEPS_OF_910B = replace(
    _SINCE_310P,
    cumsum_widens_below=16,
    grid_sample="float32",
    mish=ByMode("estimate", "division"),
    nms="areas",
    roi_align="no_least_side",
    sigmoid=ByMode("division", FORMULA),
    sigmoid_after_cube=ByMode(AS_USUAL, "division"),
)
# Like the 310P, but for the kernels that name this chip, and for those that it lacks.
_STEPS_OF_910 = replace(
    _SINCE_310P,
    bilinear_resize="fp16_weights",
    erf="three_terms",
    layer_norm_in_nz=ByMode("raw_moments", AS_USUAL),
    lstm="fp16_gates",
    nms="thousandths",
    pow="signed",
    sigmoid=ByMode("division", "division"),
)
_STEPS_OF_310P = replace(
    _STEPS_OF_910,
    grid_sample="float32",
    nms="hundredths",
    sigmoid=ByMode("polynomial", FORMULA),
    sigmoid_after_cube=ByMode(AS_USUAL, "refined"),
    sin_cos="float32_periods",
    softmax_estimated_shapes=TUNED_SOFTMAX_SHAPES,
)
_STEPS_OF_310B = replace(
    _SINCE_310P,
    layer_norm_in_nz=ByMode("raw_moments", AS_USUAL),
    lstm="fp16_gates",
    newton_steps=1,
    nms="areas",
    reduce_mean=ByMode("fp16", FORMULA),
    roi_align="no_least_side",
    sigmoid=ByMode("estimate", "refined"),
)
_STEPS_OF_310 = replace(
    _ON_EVERY_CHIP,
    elu="fp16",
    erf="fp16_exp",
    gelu=ByMode("parabola", "fp16"),
    instance_norm="estimate",
    layer_norm=ByMode("fp16", FORMULA),
    log_softmax="fp16",
    lstm="fp16_exp",
    newton_steps=1,
    nms="thousandths",
    pow="fp16",
    real_div="reciprocal",
    reduce_mean=ByMode("fp16", FORMULA),
    reduce_sum="fp16",
    sigmoid=ByMode("estimate", "refined"),
    sin_cos="fp16_periods",
    softmax="fp16_exp",
    softplus="fp16",
    sqrt=ByMode("estimate", FORMULA),
    square_sum=ByMode("fp16_squares", FORMULA),
    swish="fp16_exp",
    tanh="fp16",
    whole_image_pool=ByMode("fp16_sum", FORMULA),
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Architecture:
    """How a generation computes, and what ATC does for it.

    Attributes:
        cube_dtypes, vector_dtypes: the floats of each unit, where kernels.tsv does not say.
        can_overflow: whether fp16 and bf16 overflow to inf. Otherwise they always saturate.
        fixpipe_activations: those that the cube applies on its way out; none without a fixpipe.
        has_shared_core: whether the cube and the vector unit are one core, and so share kernels.
        has_emulated_core: whether `aicore` models its pipes and instructions.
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
    has_emulated_core: bool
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
        forms=replace(_STEPS_OF_910B, aipp_in_fp16=True, nms_is_inclusive=True),
        fixpipe_activations=("Relu",),
        has_shared_core=False,
        has_emulated_core=True,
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
            _STEPS_OF_910,
            aipp_in_fp16=True,
            dequant_scale_in_fp16=True,
            dynamic_quant_smooths=False,
            encode_takes_magnitude=True,
        ),
        fixpipe_activations=(),
        has_shared_core=True,
        has_emulated_core=False,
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
            _STEPS_OF_310P,
            aipp_in_fp16=True,
            dynamic_quant_smooths=False,
            basic_transformer_kernels=True,
        ),
        fixpipe_activations=(),
        has_shared_core=True,
        has_emulated_core=False,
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
        forms=replace(_STEPS_OF_310B, nms_is_inclusive=True, psroi_halves_go_up=True),
        fixpipe_activations=("Relu", "LeakyRelu", "PRelu"),
        has_shared_core=True,
        has_emulated_core=False,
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
            _STEPS_OF_310, aipp_in_fp16=True, dequant_scale_in_fp16=True, psroi_halves_go_up=True
        ),
        fixpipe_activations=(),
        has_shared_core=True,
        has_emulated_core=False,
        requant_pass=None,
        takes_shape_ranges=True,
        takes_hf32_flag=False,
        aipp_widest_padded=1080,
        aipp_takes_odd_heights=False,
        stand_in="Ascend310",
    ),
}

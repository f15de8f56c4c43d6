"""The forms of the vector kernels that do not simply compute in float32 and round once.

A form is a name here, and a function in `ops/steps`. docs/steps.md gives the steps of each.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, Generic, Literal, NamedTuple, TypeVar

FORMULA: Final = "formula"
"""The operator's own formula, rounded once."""

AS_USUAL: Final = "as_usual"
"""For a special case that a chip does not have: the kernel's usual form."""

_Form = TypeVar("_Form", covariant=True)
Shapes = frozenset[tuple[int, ...]]


class ByMode(NamedTuple, Generic[_Form]):
    """A kernel's form in each implementation mode."""

    high_performance: _Form
    high_precision: _Form


@dataclass(frozen=True, kw_only=True)
class KernelSteps:
    """The form of each such kernel. A field is named after its operator, or a special case of it.

    Attributes:
        cast_wraps: a float that becomes an int8 or a uint8 wraps, and is not clamped.
        clip_upper_first: ClipByValue gives min, and not max, where min is the larger.
        cumsum_widens_below: a last axis that is shorter than this is summed in float32.
        layer_norm_in_nz: for rows of FRACTAL_NZ that are short enough for the cube.
        layer_norm_in_ragged_nz: for those whose length is no multiple of 16.
        sigmoid_after_cube: in the kernel of the convolution or matrix product before it.
        softmax_in_nz: for rows of FRACTAL_NZ whose length is a multiple of 16.
        softmax_estimated_shapes: in FRACTAL_NZ, these shapes take the estimate in either mode.
        whole_image_pool: AvgPoolV2 with a single window, and no pads.
    """

    avg_pool: Literal["formula", "filter", "fp16_sum"]
    batch_norm: Literal["formula", "add_then_scale"]
    bilinear_resize: Literal["formula", "fp16_weights"]
    cast_wraps: bool
    clip_upper_first: bool
    cumsum: Literal["formula", "in_turn", "in_runs"]
    cumsum_widens_below: int
    elu: Literal["formula", "fp16"]
    erf: Literal["formula", "three_terms", "fp16_exp"]
    gelu: ByMode[Literal["formula", "tanh", "fp16", "parabola"]]
    group_norm: Literal["formula", "raw_moments"]
    gru: Literal["formula", "fp16_state", "fp16_gates"]
    instance_norm: Literal["formula", "estimate"]
    layer_norm: ByMode[Literal["formula", "fp16_variance", "fp16_scale", "fp16"]]
    layer_norm_in_nz: ByMode[Literal["as_usual", "raw_moments"]]
    layer_norm_in_ragged_nz: Literal["as_usual", "formula"]
    leaky_relu: Literal["formula", "fp16_slope"]
    log_in_nz: Literal["formula", "floored"]
    log_softmax: Literal["formula", "log_of_sum", "fp16"]
    lp_norm: Literal["formula", "floored", "split"]
    lstm: Literal["formula", "fp16_gates", "fp16_exp"]
    mish: ByMode[Literal["formula", "estimate", "refined", "division"]]
    nms: Literal["formula", "areas", "narrowed_areas", "hundredths", "thousandths"]
    pow: Literal["formula", "signed", "fp16"]
    real_div: Literal["formula", "reciprocal"]
    reduce_mean: ByMode[Literal["formula", "fp16"]]
    reduce_sum: Literal["formula", "fp16"]
    roi_align: Literal["formula", "no_least_side"]
    sigmoid: ByMode[Literal["formula", "estimate", "refined", "division", "polynomial"]]
    sigmoid_after_cube: ByMode[Literal["as_usual", "refined", "division"]]
    sin_cos: Literal["formula", "float32_periods", "fp16_periods"]
    softmax: Literal["formula", "fp16_shift", "fp16_exp"]
    softmax_estimated_shapes: Shapes
    softmax_in_nz: ByMode[Literal["as_usual", "estimate", "refined"]]
    softplus: Literal["formula", "fp16"]
    sqrt: ByMode[Literal["formula", "estimate"]]
    square_sum: ByMode[Literal["formula", "fp16_squares"]]
    swish: Literal["formula", "fp16_exp"]
    tanh: Literal["formula", "fp16"]
    whole_image_pool: ByMode[Literal["formula", "fp16_sum"]]


NO_STEPS = KernelSteps(
    avg_pool=FORMULA,
    batch_norm=FORMULA,
    bilinear_resize=FORMULA,
    cast_wraps=False,
    clip_upper_first=False,
    cumsum=FORMULA,
    cumsum_widens_below=0,
    elu=FORMULA,
    erf=FORMULA,
    gelu=ByMode(FORMULA, FORMULA),
    group_norm=FORMULA,
    gru=FORMULA,
    instance_norm=FORMULA,
    layer_norm=ByMode(FORMULA, FORMULA),
    layer_norm_in_nz=ByMode(AS_USUAL, AS_USUAL),
    layer_norm_in_ragged_nz=AS_USUAL,
    leaky_relu=FORMULA,
    log_in_nz=FORMULA,
    log_softmax=FORMULA,
    lp_norm=FORMULA,
    lstm=FORMULA,
    mish=ByMode(FORMULA, FORMULA),
    nms=FORMULA,
    pow=FORMULA,
    real_div=FORMULA,
    reduce_mean=ByMode(FORMULA, FORMULA),
    reduce_sum=FORMULA,
    roi_align=FORMULA,
    sigmoid=ByMode(FORMULA, FORMULA),
    sigmoid_after_cube=ByMode(AS_USUAL, AS_USUAL),
    sin_cos=FORMULA,
    softmax=FORMULA,
    softmax_estimated_shapes=frozenset(),
    softmax_in_nz=ByMode(AS_USUAL, AS_USUAL),
    softplus=FORMULA,
    sqrt=ByMode(FORMULA, FORMULA),
    square_sum=ByMode(FORMULA, FORMULA),
    swish=FORMULA,
    tanh=FORMULA,
    whole_image_pool=ByMode(FORMULA, FORMULA),
)
"""Every kernel as its formula."""


def _doublings(first: int, last: int) -> Iterator[int]:
    return (first << power for power in range((last // first).bit_length()))


# By the number of heads, the fewest and the most windows of a Swin transformer.
_SWIN_WINDOWS = {3: (512, 4096), 4: (512, 4096), 6: (128, 4096), 8: (128, 1024), 12: (32, 1024)}
_SWIN_WINDOWS |= {16: (32, 256), 24: (8, 256), 32: (8, 64), 48: (8, 64)}

TUNED_SOFTMAX_SHAPES: Shapes = frozenset(
    [
        *((batch, 8732, 81) for batch in (8, 16)),
        *((batch, 50, 50) for batch in (64, *_doublings(96, 768))),
        *((batch, 197, 197) for batch in _doublings(96, 384)),
        *((n, heads, 49, 49) for heads, ends in _SWIN_WINDOWS.items() for n in _doublings(*ends)),
    ]
)
"""Those of SSD, ViT and Swin, which Huawei's softmax lists one by one."""

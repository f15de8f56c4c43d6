"""ATC's precision modes."""

from enum import StrEnum

from npu_emu.errors import unknown


class Precision(StrEnum):
    """ATC's --precision_mode values, and `reference`, which is the same on every chip."""

    REFERENCE = "reference"
    FORCE_FP16 = "force_fp16"
    MUST_KEEP_ORIGIN_DTYPE = "must_keep_origin_dtype"
    FORCE_FP32 = "force_fp32"
    ALLOW_FP32_TO_FP16 = "allow_fp32_to_fp16"
    ALLOW_FP32_TO_BF16 = "allow_fp32_to_bf16"
    ALLOW_MIX_PRECISION_FP16 = "allow_mix_precision_fp16"
    ALLOW_MIX_PRECISION_BF16 = "allow_mix_precision_bf16"


_NAMES = {mode.value: mode for mode in Precision} | {
    "cube_fp16in_fp32out": Precision.FORCE_FP32,
    "allow_mix_precision": Precision.ALLOW_MIX_PRECISION_FP16,
    # The values of --precision_mode_v2
    "fp16": Precision.FORCE_FP16,
    "origin": Precision.MUST_KEEP_ORIGIN_DTYPE,
    "mixed_float16": Precision.ALLOW_MIX_PRECISION_FP16,
    "mixed_bfloat16": Precision.ALLOW_MIX_PRECISION_BF16,
}


def find_precision(name: str) -> Precision:
    try:
        return _NAMES[str(name).strip().lower()]
    except KeyError:
        raise unknown("precision mode", name, _NAMES) from None

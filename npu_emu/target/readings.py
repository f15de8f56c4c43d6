"""Where the sources leave two readings of the device open. The emulator takes the likelier one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from npu_emu.target.architectures import KernelForms
from npu_emu.target.kernel_steps import AS_USUAL, FORMULA, ByMode


@dataclass(frozen=True, eq=False)
class Reading:
    """The less likely reading of one open fact.

    Attributes:
        op_types: the device operators whose results it may change.
        test: the one test on a device that would settle it, as a sentence.
        changes: by field of `KernelForms`, what replaces each form, on the chips that have it.
        fusion_off: the pass that does not run under it, if any.
    """

    name: str
    op_types: tuple[str, ...]
    test: str
    changes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    fusion_off: str | None = None

    def applied_to(self, forms: KernelForms) -> KernelForms:
        def swapped(name: str) -> Any:
            entry, swaps = getattr(forms, name), self.changes[name]
            if isinstance(entry, ByMode):
                return ByMode(*(swaps.get(form, form) for form in entry))
            return swaps.get(entry, entry)

        return replace(forms, **{name: swapped(name) for name in self.changes})


_OF_KERNELS = [
    Reading(
        "avg_pool_without_filter",
        ("AvgPoolV2",),
        "Run a 3x3 AveragePool with count_include_pad 1 on an 8x8 image of 30,000: with a filter "
        "it gives about 30,000, and without one the sum overflows.",
        {"avg_pool": {"filter": "fp16_sum"}},
    ),
    Reading(
        "batch_norm_rounds_once",
        ("BNInference",),
        "Run a lone BatchNormalization with scale 1e-6, bias 1, mean 0 and variance 1 on zeros: it "
        "gives 1 only if the kernel scales before it adds.",
        {"batch_norm": {"add_then_scale": FORMULA}},
    ),
    Reading(
        "cumsum_in_runs",
        ("Cumsum",),
        "Run this CumSum on ones, with its axis 4,096 long: one running sum ends at 2,048, and an "
        "axis that is cut into runs goes further.",
        {"cumsum": {"in_turn": "in_runs"}},
    ),
    Reading(
        "grid_sample_narrows",
        ("GridSample",),
        "Dump a GridSample whose grid is an input of the model, and see whether the operator reads "
        "that grid as float32 or as fp16.",
        {"grid_sample": {"float32": FORMULA}},
    ),
    Reading(
        "gru_rounds_gates",
        ("CommonGRU",),
        "Dump a GRU, and see whether DynamicGRUV2 writes its gates, which it then rounds to fp16.",
        {"gru": {"fp16_state": "fp16_gates"}},
    ),
    Reading(
        "layer_norm_outside_nz",
        ("LayerNorm",),
        "Dump this LayerNorm, and see whether it reads x as FRACTAL_NZ or as ND.",
        {
            "layer_norm_in_nz": {"raw_moments": AS_USUAL},
            "layer_norm_in_ragged_nz": {FORMULA: AS_USUAL},
        },
    ),
    Reading(
        "layer_norm_v3",
        ("LayerNorm",),
        "Run a lone LayerNormalization on a row with a deviation of 400: LayerNormV3 gives a row "
        "with a deviation of 1, and LayerNorm's variance overflows.",
        {"layer_norm": {"fp16_variance": "fp16_scale"}},
    ),
    Reading(
        "log_outside_nz",
        ("Log",),
        "Take the Log of a MatMul that gives 0: in FRACTAL_NZ the result is -15.9.",
        {"log_in_nz": {"floored": FORMULA}},
    ),
    Reading(
        "lp_norm_is_split",
        ("LpNormV2",),
        "Run ReduceL2 on (300, 400): one kernel gives 500, and two overflow in between.",
        {"lp_norm": {"floored": "split"}},
    ),
    Reading(
        "lstm_rounds_everywhere",
        ("CommonLSTM",),
        "Run an LSTM whose cell starts at 4 and gains 0.001 at each of 1,000 steps: a cell in fp16 "
        "stays at 4, and one in float32 reaches 5.",
        {"lstm": {FORMULA: "fp16_gates"}},
    ),
    Reading(
        "nms_always_narrows",
        ("NonMaxSuppressionV6",),
        "Run a float32 NonMaxSuppression on one box with sides of 0.1: it selects nothing if a "
        "pass casts the boxes to fp16.",
        {"nms": {"areas": "narrowed_areas"}},
    ),
    Reading(
        "nms_does_not_shrink",
        ("NonMaxSuppressionV6",),
        "Run NonMaxSuppression on two equal boxes from 0.5 to 0.6: only a kernel that does not "
        "shrink them selects exactly one.",
        {"nms": {"areas": FORMULA, "thousandths": FORMULA}},
    ),
    Reading(
        "periods_in_float32",
        ("Sin", "Cos"),
        "Run Sin on 30,000: it gives -0.80 only if the count of periods stays in float32.",
        {"sin_cos": {"fp16_periods": "float32_periods"}},
    ),
    Reading(
        "recurrent_state_in_float32",
        ("CommonLSTM", "CommonGRU"),
        "Dump this layer, and see whether it reads its bias, and so holds its state, as fp16 or as "
        "float32.",
        {"lstm": {"fp16_gates": FORMULA, "fp16_exp": FORMULA}, "gru": {"fp16_state": FORMULA}},
    ),
    Reading(
        "sigmoid_stays_apart",
        ("Sigmoid",),
        "Dump this model, and see whether the Sigmoid is a kernel of its own or part of the "
        "convolution or product before it.",
        {"sigmoid_after_cube": {"refined": AS_USUAL, "division": AS_USUAL}},
    ),
    Reading(
        "softmax_outside_nz",
        ("SoftmaxV2",),
        "Take the Softmax of a MatMul of this shape in which one class is certain: in FRACTAL_NZ "
        "that class gets 0.998, and elsewhere 1.",
        {"softmax_in_nz": {"estimate": AS_USUAL, "refined": AS_USUAL}},
    ),
]

# The passes that change numbers, and that no source later than 2022 names.
_OF_2022 = {
    "AConv2dMulFusion": "Conv2D",
    "CastCastFusionPass": "Cast",
    "ForceFp16CastFusionPass": "Cast",
    "GeluFusionPass": "Gelu",
    "GeluONNXFusionPass": "Gelu",
    "LayerNormONNXMULFusionPass": "LayerNorm",
    "Pow2SquareFusionPass": "Square",
    "RealDiv2MulsFusionPass": "Muls",
    "SoftplusTanhMulPass": "Mish",
    "TBEConvAddFusion": "Conv2D",
}
_OF_PASSES = [
    Reading(
        f"no_{name}",
        (op_type,),
        f"Convert this model with ATC, and see whether fusion_result.json lists {name}.",
        fusion_off=name,
    )
    for name, op_type in _OF_2022.items()
]

READINGS = {reading.name: reading for reading in (*_OF_KERNELS, *_OF_PASSES)}

"""What each version of an operator changed, and how a node does without that change.

A version that is in neither table is not known to keep its meaning one opset down.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from npu_emu.editing.drafting.site import Operand
from npu_emu.frontend.onnx_io.values import dtype_of, extent, int64s, integers, rank


class Obstacle(Exception):
    """Why a node has no equal at a lower opset."""


@dataclass
class Form:
    """The inputs and attributes that `node` is to have."""

    node: ir.Node
    inputs: list[Operand]
    attributes: dict[str, Any]

    def input(self, slot: int) -> Any:
        return self.inputs[slot] if slot < len(self.inputs) else None


Step = Callable[[Form], None]

_MOVERS = "Constant ConstantOfShape Flatten Identity If Loop Pad Reshape Scan Shape Size Squeeze"
_MOVERS += " Transpose Unsqueeze"

ONLY_NEW_DTYPES = {
    18: "OptionalGetElement",
    19: "Constant Equal Identity If Loop Reshape Scan Shape Size DequantizeLinear",
    20: "ConstantOfShape IsInf IsNaN ReduceMax ReduceMin",
    21: f"{_MOVERS} Cast CastLike QLinearMatMul",
    22: """Acos Acosh Asin Asinh Atan Atanh Bernoulli Conv ConvTranspose Cos Cosh Det Dropout Elu
        EyeLike GRU GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish
        InstanceNormalization LSTM LpNormalization LpPool MaxRoiPool MaxUnpool Mish Multinomial
        NegativeLogLikelihoodLoss RNN RandomNormal RandomNormalLike RandomUniform
        RandomUniformLike RoiAlign Round Selu Sin Sinh Softplus Softsign Tan ThresholdedRelu""",
    23: f"{_MOVERS} Cast CastLike",
    24: f"{_MOVERS} SplitToSequence TopK QuantizeLinear DequantizeLinear",
    25: f"{_MOVERS} Cast CastLike QuantizeLinear DequantizeLinear",
    28: """Cast Celu Compress DepthToSpace Einsum OneHot ReduceLogSum ReduceLogSumExp
        ReverseSequence Unique QuantizeLinear DequantizeLinear""",
    29: "GatherND",
}
"""By version, the operators that it changed in nothing but their dtypes."""


def _without(**harmless: Any) -> Step:
    """New attributes, each with the value at which it, or each item of it, does nothing."""

    def step(form: Form) -> None:
        for name, value in harmless.items():
            own = form.attributes.pop(name, value)
            if any(each != value for each in (own if isinstance(own, list) else [own])):
                raise Obstacle(f"it has {name}={own}")

    return step


def _for_new_dtypes(*names: str) -> Step:
    """New attributes that act only on dtypes which the lower opset lacks anyway."""

    def step(form: Form) -> None:
        for name in names:
            form.attributes.pop(name, None)

    return step


def _never(name: str, *new_values: str) -> Step:
    def step(form: Form) -> None:
        if form.attributes.get(name) in new_values:
            raise Obstacle(f"it has {name}={form.attributes[name]}")

    return step


def _axes_as_attribute(form: Form) -> None:
    axes = [] if form.input(1) is None else integers(form.input(1))
    if form.attributes.pop("noop_with_empty_axes", 0) and not axes:
        raise Obstacle("it has noop_with_empty_axes=1")
    form.inputs[1:] = []
    form.attributes |= {"axes": axes} if axes else {}


def _pads_for_all_axes(form: Form) -> None:
    if form.input(3) is not None:
        pads = np.zeros((2, rank(form.input(0))), np.int64)
        pads[:, integers(form.input(3))] = np.reshape(integers(form.input(1)), (2, -1))
        form.inputs[1] = pads.ravel()
    form.inputs[3:] = []


def _listed_parts(form: Form) -> None:
    if count := form.attributes.pop("num_outputs", 0):
        size = extent(form.input(0), form.attributes.get("axis", 0))
        part = -(-size // count)
        form.inputs[1:] = [int64s(*[part] * (count - 1), size - part * (count - 1))]


def _grid_sample_mode(form: Form) -> None:
    if rank(form.input(0)) != 4:
        raise Obstacle("it does not sample an image of two axes")
    mode = form.attributes.get("mode", "linear")
    form.attributes["mode"] = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)


def _no_window_in_the_padding(form: Form) -> None:
    """From opset 22, ceil_mode leaves out a last window that would start beyond the input."""
    given = form.attributes
    if not given.get("ceil_mode") or given.get("auto_pad", "NOTSET").startswith("SAME"):
        return
    count = len(given["kernel_shape"])
    strides, dilations = (given.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = given.get("pads") or [0] * 2 * count
    spans = [(side - 1) * step + 1 for side, step in zip(given["kernel_shape"], dilations)]
    if all(end + stride <= span for end, stride, span in zip(pads[count:], strides, spans)):
        return
    drops, adds = [], []
    for axis, (stride, span) in enumerate(zip(strides, spans)):
        size = extent(form.input(0), axis + 2) + pads[axis]
        slack = size + pads[count + axis] - span
        drops.append(-(-slack // stride) * stride >= size)
        adds.append(slack % stride > 0 and not drops[-1])
    if any(drops) and any(adds):
        raise Obstacle("under ceil_mode, its last window would start in the padding")
    given["ceil_mode"] = int(any(adds))


def _matrix_operand(form: Form) -> None:
    if rank(form.input(0)) != 2:
        raise Obstacle("its first operand is no matrix")


def _integer_or_truncated(form: Form) -> None:
    if not form.attributes.get("fmod") and dtype_of(form.input(0)).kind not in "iu":
        raise Obstacle("it takes floats with fmod=0")


_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare"

STEPS: dict[tuple[str, int], Step] = {
    **{(f"Reduce{name}", 18): _axes_as_attribute for name in _REDUCTIONS.split()},
    ("AveragePool", 19): _without(dilations=1),
    ("AveragePool", 22): _no_window_in_the_padding,
    ("Cast", 19): _for_new_dtypes("saturate"),
    ("Cast", 24): _for_new_dtypes("round_mode"),
    ("CastLike", 19): _for_new_dtypes("saturate"),
    ("CastLike", 24): _for_new_dtypes("round_mode"),
    ("DequantizeLinear", 21): _without(block_size=0),
    ("DequantizeLinear", 23): _without(output_dtype=0),
    ("Gemm", 29): _matrix_operand,
    ("GridSample", 20): _grid_sample_mode,
    ("LpPool", 18): _without(ceil_mode=0, dilations=1),
    ("MaxPool", 22): _no_window_in_the_padding,
    ("Mod", 28): _integer_or_truncated,
    ("Pad", 18): _pads_for_all_axes,
    ("Pad", 19): _never("mode", "wrap"),
    ("QuantizeLinear", 19): _for_new_dtypes("saturate"),
    ("QuantizeLinear", 21): _without(block_size=0, output_dtype=0),
    ("QuantizeLinear", 23): _without(precision=0),
    ("Range", 27): _for_new_dtypes("stash_type"),
    ("Resize", 18): _without(antialias=0, axes=None, keep_aspect_ratio_policy="stretch"),
    ("Resize", 19): _never("coordinate_transformation_mode", "half_pixel_symmetric"),
    ("ScatterElements", 18): _never("reduction", "max", "min"),
    ("ScatterND", 18): _never("reduction", "max", "min"),
    ("ScatterElements", 29): _never("reduction", "mean"),
    ("ScatterND", 29): _never("reduction", "mean"),
    ("SpaceToDepth", 28): _without(mode="DCR"),
    ("Split", 18): _listed_parts,
}

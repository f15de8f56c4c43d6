"""Boxes to and from the deltas that a detector predicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.broadcasting import common_dtype, promote
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.detection.operands import Detection, require_floats
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics import Numerics, exact
from npu_emu.target.numerics.dtypes import FLOAT16, FLOAT32


class _BoxCoder(Detection):
    """Two inputs (n, 4) give one. Each row is worked on as two pairs of (x, y)."""

    means: Sequence[float]
    stds: Sequence[float]

    def validate(self) -> None:
        for name, values in (("means", self.means), ("stds", self.stds)):
            require(
                len(values) == 4 and all(map(math.isfinite, values)),
                f"{name} takes 4 finite values, not {values}",
            )

    def operands(self, numerics: Numerics, **inputs: Tensor) -> tuple[np.dtype, Array, Array]:
        """The dtype that steps are rounded to, and the two inputs, widened."""
        arrays = {name: tensor.data for name, tensor in inputs.items()}
        require_floats(**arrays)
        first, second = arrays.values()
        require(
            first.shape == second.shape and first.shape[-1:] == (4,),
            f"{' and '.join(arrays)} must both be (n, 4), not {first.shape} and {second.shape}",
        )
        dtype = common_dtype(first.dtype, second.dtype)
        return dtype, numerics.widen(first.astype(dtype)), numerics.widen(second.astype(dtype))

    def cuts(self, first: TensorDesc, second: TensorDesc) -> list[Cut]:
        return free_cuts(range(first.rank - 1), inputs=(0, 1))


@dataclass(frozen=True)
class BoundingBoxDecode(_BoxCoder):
    """Move and scale boxes by predicted deltas.

    rois (n, 4) as (x1, y1, x2, y2), and deltas (n, 4), give boxes (n, 4).

    With d = deltas * stds + means and `max_shape` = (H, W), for x and likewise for y:

        w = x2 - x1 + 1        centre = (x1 + x2) / 2 + w * d[0]
        reach = w / 2 * exp(d[2], clipped to +-|ln wh_ratio_clip|)
        (centre - reach + 0.5, centre + reach - 0.5), clipped to [0, W - 1]

    In fp16 every step rounds. The gradient is zero where a clip holds.
    """

    max_shape: Sequence[int]
    means: Sequence[float] = (0.0, 0.0, 0.0, 0.0)
    stds: Sequence[float] = (1.0, 1.0, 1.0, 1.0)
    wh_ratio_clip: float = 0.016

    def validate(self) -> None:
        super().validate()
        require(
            len(self.max_shape) == 2 and min(self.max_shape) > 0,
            f"max_shape takes a positive (H, W), not {self.max_shape}",
        )
        require(self.wh_ratio_clip > 0, f"wh_ratio_clip must be above 0, not {self.wh_ratio_clip}")

    def kernel(self, rois: Tensor, deltas: Tensor, *, numerics: Numerics) -> Tensor:
        dtype, boxes, raw = self.operands(numerics, rois=rois, deltas=deltas)
        step = partial(numerics.step, dtype=dtype)

        def constant(values: Sequence[float]) -> Array:
            return step(jnp.array(values, raw.dtype, ndmin=raw.ndim))

        shift, growth = _halves(step(step(raw * constant(self.stds)) + constant(self.means)))
        most = constant([abs(math.log(self.wh_ratio_clip))])
        low, high = _halves(boxes)
        size = step(step(high - low) + 1)
        centre = step(step(size * shift) + step(step(low + high) * 0.5))
        reach = step(step(step(jnp.exp(_clip(growth, -most, most))) * size) * 0.5)
        corners = [step(step(centre - reach) + 0.5), step(step(centre + reach) - 0.5)]
        last = constant([length - 1 for length in reversed(self.max_shape)] * 2)
        return as_tensor(_clip(jnp.concatenate(corners, -1), 0, last))


@dataclass(frozen=True)
class BoundingBoxEncode(_BoxCoder):
    """Compute the deltas that turn anchor boxes into true boxes.

    anchor_box and ground_truth_box (n, 4) give deltas (n, 4).

    With c = (low + high) / 2 and w = high - low + 1, they are (c_truth - c_anchor) / w_anchor and
    ln(w_truth / w_anchor), less `means` and over `stds`. A chip computes in fp16, whatever the
    dtype. A negative ratio gives NaN; the first-generation 910 takes its magnitude.
    """

    means: Sequence[float] = (0.0, 0.0, 0.0, 0.0)
    stds: Sequence[float] = (1.0, 1.0, 1.0, 1.0)

    def validate(self) -> None:
        super().validate()
        require(all(self.stds), f"stds must not hold a zero: {self.stds}")

    def kernel(self, anchor_box: Tensor, ground_truth_box: Tensor, *, numerics: Numerics) -> Tensor:
        dtype, *boxes = self.operands(
            numerics, anchor_box=anchor_box, ground_truth_box=ground_truth_box
        )
        wide = boxes[0].dtype
        on_chip = not numerics.is_reference and wide == FLOAT32
        step = partial(numerics.step, dtype=FLOAT16 if on_chip else dtype)

        def centre_and_size(box: Array) -> tuple[Array, Array]:
            low, high = _halves(step(box))
            return step(step(low + high) * 0.5), step(step(high - low) + 1)

        (centre, size), (true_centre, true_size) = map(centre_and_size, boxes)
        shift = step(exact.divide(step(true_centre - centre), size))
        ratio = step(exact.divide(true_size, size))
        growth = step(jnp.log(jnp.abs(ratio) if numerics.forms.encode_takes_magnitude else ratio))
        means, factors = (
            step(jnp.array(values, wide, ndmin=shift.ndim))
            for values in (self.means, [1 / std for std in self.stds])
        )
        return as_tensor(step(step(jnp.concatenate([shift, growth], -1) - means) * factors))


class YoloxBoundingBoxDecode(Detection):
    """Turn the predictions of YOLOX into boxes.

    priors (N, 4) as (x, y, stride_x, stride_y), and predictions d (B, N, 4), give (B, N, 4).

    The corners are prior_xy + d[:2] * stride -+ exp(d[2:]) * stride / 2, and are not clipped.
    """

    main_input = 1

    def compute(self, priors: Array, bboxes: Array) -> Array:
        require_floats(priors=priors, bboxes=bboxes)
        require(
            bboxes.ndim == 3 and bboxes.shape[2] == 4 and priors.shape == bboxes.shape[1:],
            f"it takes priors (N, 4) and then bboxes (B, N, 4), not {priors.shape}, {bboxes.shape}",
        )
        priors, bboxes = promote(priors, bboxes)
        (origin, stride), (shift, growth) = _halves(priors[None]), _halves(bboxes)
        centre, reach = origin + shift * stride, jnp.exp(growth) * stride / 2
        return jnp.concatenate([centre - reach, centre + reach], -1)

    def cuts(self, priors: TensorDesc, bboxes: TensorDesc) -> list[Cut]:
        return [*free_cuts([0], [1]), Cut(AxisType.ELEMENTWISE, {0: (0,), 1: (1,)}, {0: (1,)})]


def _halves(rows: Array) -> tuple[Array, Array]:
    return rows[..., :2], rows[..., 2:]


def _clip(x: Array, low: Array | float, high: Array) -> Array:
    """A clip whose gradient is 0 on a bound, where jnp.clip would give one half."""
    return jnp.where(x <= low, low, jnp.where(x >= high, high, x))

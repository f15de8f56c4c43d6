"""Greedy non-maximum suppression, with results of a fixed size and a count."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu.errors import require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.forms import WithForms
from npu_emu.ops.core.op import Op
from npu_emu.ops.detection.operands import Detection, require_floats
from npu_emu.ops.steps.boxes import NMS, Removal, by_iou, corners_of
from npu_emu.slicing import Cut
from npu_emu.target.numerics import Numerics

_NONE = -1


def suppress(boxes: Array, scores: Array, eligible: Array, limit: int, removal: Removal) -> Array:
    """The boxes that survive in each image and class, best first: int32 (B, C, limit), then -1.

    boxes are (B, 1 or C, N, 4); scores and eligible are (B, C, N). A box that removes
    itself is left out. Of equal scores, the lower index comes first.
    """
    images, classes, count = scores.shape
    if 0 in (limit, *scores.shape):
        return jnp.full((images, classes, limit), _NONE, jnp.int32)
    corners, scores = lax.stop_gradient((boxes.swapaxes(2, 3), scores))
    numbers = jnp.arange(count, dtype=jnp.int32)
    State = tuple[Array, Array, Array]

    def one_class(at: Array) -> Array:
        image, label = jnp.divmod(at, classes)
        box, score = corners[image, label % corners.shape[1]], scores[image, label]
        removed_by = removal(box)

        def take_best(state: State) -> State:
            taken, alive, chosen = state
            top = jnp.where(alive, score, -jnp.inf).max()
            best = jnp.where(alive & (score == top), numbers, count).min()
            removed = removed_by(best)
            chosen = chosen.at[taken].set(jnp.where(removed[best], _NONE, best))
            taken = jnp.where(removed[best], taken, taken + 1)
            return taken, alive & ~removed & (numbers != best), chosen

        alive = eligible[image, label] & ~jnp.isnan(score)
        start = jnp.int32(0), alive, jnp.full(limit, _NONE, jnp.int32)
        return lax.while_loop(lambda s: (s[0] < limit) & s[1].any(), take_best, start)[2]

    chosen = lax.map(one_class, jnp.arange(images * classes, dtype=jnp.int32))
    return chosen.reshape(images, classes, limit)


@dataclass(frozen=True)
class BatchMultiClassNonMaxSuppression(Op):
    """Keep the best boxes of each class in each image, and suppress those that overlap them.

    boxes (B, N, 1 or C, 4) and scores (B, N, C) give boxes (B, M, 4), scores (B, M), classes
    (B, M) as floats, and an int32 count (B,), for M = `max_total_size`.

    Optional inputs: clip_window (B, 4), to which boxes are clipped first, and num_valid_boxes
    (B,). Each class keeps at most `max_size_per_class` of its scores above `score_threshold`;
    the best M of all follow in falling order, and then zeros. The 310B and the 910B1-4 also
    suppress at an IoU equal to `iou_threshold`, and drop boxes with no area.
    """

    score_threshold: float
    iou_threshold: float
    max_size_per_class: int
    max_total_size: int
    change_coordinate_frame: bool = False

    no_gradient = (2,)
    selects = True
    suppresses = True

    def validate(self) -> None:
        sizes = self.max_size_per_class, self.max_total_size
        require(
            all(isinstance(size, int) and size > 0 for size in sizes),
            f"max_size_per_class and max_total_size must be positive integers, not {sizes}",
        )
        require(
            not np.isnan([self.score_threshold, self.iou_threshold]).any(), "a threshold is NaN"
        )

    def kernel(
        self,
        boxes: Tensor,
        scores: Tensor,
        clip_window: Tensor | None = None,
        num_valid_boxes: Tensor | None = None,
        *,
        numerics: Numerics,
    ) -> list[Tensor]:
        arrays = self.arrays((boxes, scores, clip_window, num_valid_boxes), numerics)
        return list(map(as_tensor, self._select(numerics.forms.nms_is_inclusive, *arrays)))

    def _select(
        self,
        inclusive: bool,
        boxes: Array,
        scores: Array,
        window: Array | None,
        valid: Array | None,
    ) -> tuple[Array, ...]:
        self._check(boxes, scores, window, valid)
        (images, count, classes), most = scores.shape, self.max_total_size
        boxes, scores = boxes.swapaxes(1, 2), scores.swapaxes(1, 2)
        if window is not None:
            frame = lax.stop_gradient(window).astype(boxes.dtype)[:, None, None]
            low, high = jnp.tile(frame[..., :2], 2), jnp.tile(frame[..., 2:], 2)
            boxes = jnp.clip(boxes, low, high)
        eligible = scores > self.score_threshold
        if valid is not None:
            eligible &= lax.broadcasted_iota(valid.dtype, scores.shape, 2) < valid[:, None, None]
        if inclusive:
            eligible &= (boxes[..., 2:] - boxes[..., :2]).prod(-1) > 0
        exceeds = jnp.greater_equal if inclusive else jnp.greater
        limit = min(self.max_size_per_class, most, count)
        removal = by_iou(lambda iou: exceeds(iou, self.iou_threshold))
        chosen = suppress(boxes, scores, eligible, limit, removal)
        if self.change_coordinate_frame:
            boxes = (boxes - low) / (high - low)

        # Class by class, so that a stable sort gives equal scores to the lower class.
        image = jnp.arange(images, dtype=jnp.int32)[:, None]
        index, label = lax.collapse(chosen, 1), np.repeat(np.arange(classes, dtype=np.int32), limit)
        rank = jnp.where(
            index == _NONE, jnp.inf, -lax.stop_gradient(scores)[image, label[None], index]
        )
        labels = jnp.broadcast_to(label, index.shape)
        index, labels = (part[:, :most] for part in lax.sort((rank, index, labels))[1:])
        kept = index != _NONE
        results = (
            jnp.where(kept[..., None], boxes[image, labels % boxes.shape[1], index], 0),
            jnp.where(kept, scores[image, labels, index], 0),
            jnp.where(kept, labels, 0).astype(scores.dtype),
        )
        widths = [(0, 0), (0, most - kept.shape[1]), (0, 0)]
        return *(jnp.pad(x, widths[: x.ndim]) for x in results), kept.sum(1, dtype=jnp.int32)

    def _check(
        self, boxes: Array, scores: Array, window: Array | None, valid: Array | None
    ) -> None:
        require_floats(boxes=boxes, scores=scores)
        require(
            scores.ndim == 3 and boxes.shape in [(*scores.shape, 4), (*scores.shape[:2], 1, 4)],
            f"it takes boxes (B, N, 1 or C, 4) and scores (B, N, C), not {boxes.shape} and "
            f"{scores.shape}",
        )
        require(window is None or window.shape == (len(boxes), 4), "clip_window must be (B, 4)")
        require(valid is None or valid.shape == (len(boxes),), "num_valid_boxes must be (B,)")
        require(
            window is not None or not self.change_coordinate_frame,
            "change_coordinate_frame needs the input clip_window",
        )

    def cuts(self, *inputs: TensorDesc | None) -> list[Cut]:
        return free_cuts([0], [at for at, desc in enumerate(inputs) if desc], range(4))


@dataclass(frozen=True)
class NonMaxSuppressionV6(Detection, WithForms):
    """ONNX's NonMaxSuppression, on boxes (B, N, 4) and scores (B, C, N).

    It gives int32 rows (image, class, box), padded to a static size, and the number of valid rows.
    """

    max_output_size: int
    iou_threshold: float = 0.0
    score_threshold: float | None = None
    center_point_box: bool = False

    forms = NMS
    selects = True
    suppresses = True

    def validate(self) -> None:
        require(
            0 <= self.iou_threshold <= 1, f"iou_threshold is from 0 to 1, not {self.iou_threshold}"
        )

    def kernel(self, boxes: Tensor, scores: Tensor, *, numerics: Numerics) -> list[Tensor]:
        steps = self.steps((boxes.desc, scores.desc), numerics)
        return list(map(as_tensor, self._select(steps, *self.arrays((boxes, scores), numerics))))

    def _select(
        self, steps: Callable[..., tuple[Array, Removal]] | None, boxes: Array, scores: Array
    ) -> tuple[Array, Array]:
        require(
            scores.ndim == 3 and boxes.shape == (*scores.shape[::2], 4),
            f"it takes boxes (B, N, 4) and scores (B, C, N), not {boxes.shape} and {scores.shape}",
        )
        if steps:
            corners, removal = steps(boxes, self.center_point_box, self.iou_threshold)
        else:
            corners = corners_of(boxes, self.center_point_box)
            removal = by_iou(lambda iou: iou > self.iou_threshold)
        least, limit = self.score_threshold, max(min(self.max_output_size, scores.shape[2]), 0)
        eligible = jnp.ones(scores.shape, bool) if least is None else scores > least
        chosen = suppress(corners[:, None], scores, eligible, limit, removal)
        rows = jnp.stack([*jnp.indices(chosen.shape, jnp.int32)[:2], chosen], -1).reshape(-1, 3)
        kept = chosen.ravel() != _NONE
        places = jnp.where(kept, jnp.cumsum(kept, dtype=jnp.int32) - 1, len(rows))
        return jnp.zeros_like(rows).at[places].set(rows, mode="drop"), kept.sum(dtype=jnp.int32)

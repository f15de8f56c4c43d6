"""The built-in metrics: how far an output `x` agrees with the reference's `y`, where 1 is fully.

Each gives None for an output that does not suit it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

MIN_IOU = 0.5
CTC_BLANK = 0


def _top(k: int, x: np.ndarray, y: np.ndarray) -> float | None:
    """The share of rows in which the reference's best class is among the emulation's best `k`."""
    if y.ndim == 4 and y.shape[1] > 1:  # Segmentation has its classes on axis 1.
        x, y = (np.moveaxis(a, 1, -1) if a.ndim == 4 else a for a in (x, y))
    classes = next((extent for extent in y.shape[::-1] if extent > 1), 0)
    if classes <= k or not y.size:
        return None
    if x.shape != y.shape:
        return 0.0
    xs, ys = np.nan_to_num(x.reshape(-1, classes), nan=-np.inf), y.reshape(-1, classes)
    best = ys.argmax(1, keepdims=True)
    own = np.take_along_axis(xs, best, 1)
    # Of equal scores, the earlier class is taken, as by argmax.
    ahead = (xs > own) | ((xs == own) & (np.arange(classes) < best))
    return float((ahead.sum(1) < k).mean())


def _matched_boxes(x: np.ndarray, y: np.ndarray) -> float | None:
    """The share of boxes with a partner of `MIN_IOU`, in the run that has more of them."""
    if y.ndim < 2 or not 4 <= y.shape[-1] <= 7 or x.shape[-1] != y.shape[-1]:
        return None
    xs, ys = (a.reshape(-1, a.shape[-1])[:, :4] for a in (x, y))
    total = max(int(np.count_nonzero(_area(a) > 0)) for a in (xs, ys))
    matched = 0
    if xs.shape == ys.shape:  # Most boxes keep their place, which saves trying every pair.
        in_place = _iou(xs, ys) >= MIN_IOU
        matched, xs, ys = int(in_place.sum()), xs[~in_place], ys[~in_place]
    for box in ys[_area(ys) > 0]:
        overlaps = _iou(xs, box)
        if overlaps.max(initial=0) >= MIN_IOU:
            matched, xs = matched + 1, np.delete(xs, overlaps.argmax(), 0)
    return matched / total if total else 1.0


def _area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(-1)


@np.errstate(all="ignore")
def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    corners = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    shared = _area(np.concatenate(corners, -1))
    return np.nan_to_num(shared / (_area(a) + _area(b) - shared))


def _same_texts(x: np.ndarray, y: np.ndarray) -> float | None:
    """The share of sequences whose greedy CTC texts are the same."""
    if y.ndim not in (2, 3) or y.shape[-1] < 2 or not y.size:
        return None
    if y.ndim == 3 and y.shape[1] == 1:  # Time comes first, as in PyTorch.
        x, y = (a.swapaxes(0, 1) for a in (x, y))

    def texts(logits: np.ndarray) -> list[list[int]]:
        frames = np.atleast_2d(logits.argmax(-1))
        is_new = (np.diff(frames, prepend=-1) != 0) & (frames != CTC_BLANK)
        return [row[new].tolist() for row, new in zip(frames, is_new)]

    wanted = texts(y)
    return sum(a == b for a, b in zip(texts(x), wanted)) / len(wanted) if x.size else 0.0


def _mask_iou(x: np.ndarray, y: np.ndarray) -> float | None:
    """Of the pixels whose probability is above a half. Values outside [0, 1] are logits."""
    if y.ndim < 2 or not y.size:
        return None
    if x.shape != y.shape:
        return 0.0
    threshold = 0.5 if 0 <= y.min() <= y.max() <= 1 else 0
    found, wanted = x > threshold, y > threshold
    return float((found & wanted).sum() / union) if (union := (found | wanted).sum()) else 1.0


def _cosine(x: np.ndarray, y: np.ndarray) -> float | None:
    """The mean over the vectors."""
    if y.size < 2:
        return None
    return _mean_cosine(_vectors(x), _vectors(y)) if x.shape == y.shape else 0.0


def rank_correlation(x: np.ndarray, y: np.ndarray) -> float | None:
    """Spearman's, as the mean over the vectors."""
    if y.size < 2:
        return None
    if x.shape != y.shape:
        return 0.0

    def centred_ranks(values: np.ndarray) -> np.ndarray:
        ranked = np.sort(values)
        return (
            np.searchsorted(ranked, values) + np.searchsorted(ranked, values, "right") - len(values)
        )

    return _mean_cosine(*(np.apply_along_axis(centred_ranks, 1, _vectors(a)) for a in (x, y)))


def _vectors(x: np.ndarray) -> np.ndarray:
    """Along the last long axis, or one for each picture."""
    if x.ndim >= 4 and x[0].size > 1:
        return x.reshape(len(x), -1)
    return x.reshape(-1, next(extent for extent in x.shape[::-1] if extent > 1))


@np.errstate(all="ignore")
def _mean_cosine(xs: np.ndarray, ys: np.ndarray) -> float:
    xs, ys = xs.astype(float), ys.astype(float)
    cosines = (xs * ys).sum(1) / np.sqrt(np.square(xs).sum(1) * np.square(ys).sum(1))
    return float(np.where((xs == ys).all(1), 1, np.nan_to_num(cosines)).mean())


class Agreement(NamedTuple):
    """`needs` says which output suits `measure`."""

    measure: Callable[[np.ndarray, np.ndarray], float | None]
    needs: str


AGREEMENTS = {
    "top1": Agreement(partial(_top, 1), "whose last axis has classes"),
    "top5": Agreement(partial(_top, 5), "whose last axis has more than five classes"),
    "boxes": Agreement(_matched_boxes, "of 4 to 7 columns, of which the first are corners"),
    "ctc": Agreement(_same_texts, "of the shape (batch, time, classes)"),
    "mask": Agreement(_mask_iou, "that is a map of probabilities or logits"),
    "cosine": Agreement(_cosine, "that holds vectors"),
    "rank": Agreement(rank_correlation, "that holds scores"),
}

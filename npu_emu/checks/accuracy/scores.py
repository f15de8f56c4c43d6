"""Measures of a model's quality for both runs side by side: the user's own, and built-in ones."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from npu_emu._base.arguments import wrong_argument
from npu_emu.checks.accuracy.experiment import Arrays
from npu_emu.errors import NpuEmuError, require, require_known
from npu_emu.target.numerics.dtypes import is_float

MIN_IOU = 0.5

# Gives (name, the emulation's value, the reference's) from their outputs and a sample's index.
_Scorer = Callable[[Arrays, Arrays, int], Iterator[tuple[str, float, float]]]
# Gives the share in which an output agrees with the reference's, or None if it does not suit.
_Agreement = Callable[[np.ndarray, np.ndarray], float | None]


@dataclass(frozen=True)
class Score:
    """The mean of one measure over the samples. A built-in one is 1 for the reference."""

    metric: str
    emulated: float
    reference: float
    samples: int


class Scores:
    """Adds up `metric`: a function, the name of a built-in one, or a list of those."""

    def __init__(self, metric: Any) -> None:
        listed = metric if isinstance(metric, list | tuple) else [metric]
        self._scorers = [_scorer(each) for each in listed if each is not None]
        self._sums: dict[str, np.ndarray] = {}

    def add(self, emulated: Arrays, reference: Arrays, index: int) -> None:
        seen: Counter[str] = Counter()
        for scorer in self._scorers:
            for name, *values in scorer(emulated, reference, index):
                seen[name] += 1
                name += f" {seen[name]}" if seen[name] > 1 else ""
                self._sums[name] = self._sums.get(name, 0) + np.array([*values, 1])

    def means(self) -> list[Score]:
        return [
            Score(name, float(emulated / count), float(reference / count), int(count))
            for name, (emulated, reference, count) in self._sums.items()
        ]


def _scorer(metric: Any) -> _Scorer:
    if callable(metric):
        return partial(_users_scores, metric, _takes_index(metric))
    if not isinstance(metric, str):
        raise wrong_argument("metric", "a function, a name such as 'top1', or a list", metric)
    built_in: dict[str, _Agreement] = {
        "top1": partial(_top, 1),
        "top5": partial(_top, 5),
        "boxes": _matched_boxes,
    }
    name = metric.strip().lower().replace("-", "").replace("_", "")
    require_known("metric", [name], built_in)
    return partial(_built_in_scores, name, built_in[name])


def _takes_index(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return False
    required = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    require(len(required) <= 2, "metric takes a function of (outputs) or of (outputs, index)")
    return len(required) == 2


def _users_scores(
    function: Callable[..., Any], takes_index: bool, emulated: Arrays, reference: Arrays, index: int
) -> Iterator[tuple[str, float, float]]:
    def values(outputs: Arrays) -> Mapping[str, float]:
        copies = {name: np.array(x) for name, x in outputs.items()}
        name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "metric")
        try:
            given = function(copies, index) if takes_index else function(copies)
        except Exception as error:  # A user's function may raise anything.
            raise NpuEmuError(f"the metric {name!r} raised {error!r} on sample {index}") from error
        by_name = given if isinstance(given, Mapping) else {name: given}
        try:
            return {str(key): float(np.mean(np.add(x, 0.0))) for key, x in by_name.items()}
        except (TypeError, ValueError):
            raise NpuEmuError(f"metric must give a number, or numbers by name: {given!r}") from None

    ours, theirs = values(emulated), values(reference)
    return ((name, ours[name], theirs[name]) for name in ours if name in theirs)


def _built_in_scores(
    metric: str,
    agreement: _Agreement,
    emulated: Arrays,
    reference: Arrays,
    index: int,
) -> Iterator[tuple[str, float, float]]:
    """On the first output that suits it."""
    for name, y in reference.items():
        suits = is_float(y.dtype) and y.ndim
        if (
            suits
            and (share := agreement(emulated[name].astype(float), y.astype(float))) is not None
        ):
            return iter([(f"{metric} of {name}", share, 1.0)])
    wanted = "4 to 7 columns, of which the first are corners" if metric == "boxes" else "classes"
    raise NpuEmuError(f"the metric {metric} needs a float output whose last axis has {wanted}")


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

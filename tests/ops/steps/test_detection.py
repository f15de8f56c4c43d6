"""The forms of NonMaxSuppression and of the operators that sample, against NumPy."""

import numpy as np
import pytest

from npu_emu import Numerics, ops
from npu_emu.layout import unpack
from npu_emu.ops.detection.nms import NonMaxSuppressionV6
from npu_emu.target.readings import READINGS
from tests.support.nodes import ints, one_node
from tests.support.oracle import run_onnxruntime
from tests.support.steps import SOCS, Half, assert_takes_steps, halves, load, on_chip, under

pytestmark = [pytest.mark.optimised, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

RNG = np.random.default_rng(0)
NEAR = RNG.uniform(0, 0.5, (12, 30, 2))
BOXES = np.concatenate([NEAR, NEAR + RNG.uniform(0.1, 0.5, NEAR.shape)], -1)
SCORES = RNG.permuted(np.tile(np.arange(1, 31), (12, 1, 1)), axis=-1).astype(np.float16)


def sides(a, b):
    return np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)


def greedy(boxes, outlives, stays=lambda box: True):
    rows = []
    for image, (own, scores) in enumerate(zip(boxes, SCORES[:, 0])):
        waiting = list(np.argsort(-scores))
        while waiting:
            best = waiting.pop(0)
            rows += [[image, 0, best]] * bool(stays(own[best]))
            waiting = [other for other in waiting if outlives(own[best], own[other])]
    return rows


def by_iou(boxes):
    def outlives(a, b):
        shared = sides(a, b).prod()
        return not shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared) > 0.4

    return greedy(boxes, outlives)


def by_areas(h, boxes):
    def bound(a, b):
        first, second = (h(h(box[2:] - box[:2]).prod()) for box in (a, b))
        return h(h(first + second) * h(h(0.4) / h(1 + h(0.4))))

    return greedy(
        h(boxes * h(0.001)),
        lambda a, b: h(h(sides(a, b)).prod()) < bound(a, b),
        lambda box: bound(box, box) > 0,
    )


def by_offset(h, boxes, factor):
    near, far = np.split(h(boxes * h(factor)), 2, -1)
    return by_iou(np.concatenate([near, h(far - 1) + 1], -1))


def selected(boxes, numerics, scores=SCORES, **attributes):
    rows, count = NonMaxSuppressionV6(30, 0.4, **attributes)(boxes, scores, numerics=numerics)
    return np.asarray(rows.data)[: int(count.data)].tolist()


@pytest.mark.parametrize("chip", SOCS)
def test_nms_shrinks_its_boxes(chip):
    h = Half(chip)
    for scale in (1, 640):
        boxes = h(BOXES * scale)
        if chip in ("310B", "910B"):
            expected = by_areas(h, boxes)
        else:
            expected = by_offset(h, boxes, 0.01 if chip == "310P" else 0.001)
        assert selected(boxes.astype(np.float16), Numerics(SOCS[chip])) == expected
        assert scale > 1 or expected != by_iou(boxes)


def test_centres_and_sizes_shrink_too():
    boxes = np.float16([[[300, 300, 100, 100], [310, 300, 100, 100], [0.5, 0.5, 0.1, 0.1]]])
    found = selected(boxes, Numerics(), np.float16([[[1, 2, 3]]]), center_point_box=True)
    assert found == [[0, 0, 1]]


def test_nms_under_its_other_readings():
    h = Half("910B")
    boxes, kept = h(BOXES).astype(np.float32), Numerics(precision="origin")
    assert selected(boxes, kept) == by_iou(h(BOXES))
    assert selected(boxes, Numerics().under(READINGS["nms_does_not_shrink"])) == by_iou(h(BOXES))
    assert selected(boxes, kept.under(READINGS["nms_always_narrows"])) == by_areas(h, h(BOXES))


@pytest.mark.parametrize(
    ("chip", "mode", "expected"),
    [("910B", 1, 2.25), ("310B", 1, 2.25), ("310P", 1, 2.5), ("910B", 0, 2.5)],
)
def test_the_least_side_of_a_roi(chip, mode, expected):
    ramp = np.broadcast_to(np.arange(8, dtype="f"), (1, 1, 8, 8))
    op = ops.ROIAlign(0.25, 1, 1, roi_end_mode=mode)
    found = op(ramp, np.float32([[0, 8, 8, 9, 9]]), numerics=Numerics(SOCS[chip]))
    assert unpack(found).item() == expected


@pytest.mark.parametrize("chip", ["310P", "910B"])
def test_a_310p_rounds_the_four_weights_of_a_bilinear_resize(chip):
    x, h = halves(1, 19, 5, 6), Half(chip)
    steps, once = np.zeros((2, 1, 19, 7, 11))
    for i, j in np.ndindex(7, 11):
        (row, down), (column, across) = divmod(i * 5 / 7, 1), divmod(j * 6 / 11, 1)
        for a, b in np.ndindex(2, 2):
            pixel = x[..., min(int(row) + a, 4), min(int(column) + b, 5)].astype(float)
            weight = (down if a else 1 - down) * (across if b else 1 - across)
            steps[..., i, j] += pixel * h(weight)
            once[..., i, j] += pixel * weight
    model, inputs = one_node(
        "Resize", 17, x, None, None, ints(1, 19, 7, 11), coordinate_transformation_mode="asymmetric"
    )
    model.graph.node[0].attribute.add(name="mode", s=b"linear", type="STRING")
    expected = (h(steps), h(once))[:: 1 if chip == "310P" else -1]
    assert_takes_steps(load(model, chip)(inputs)["out0"], *expected, share=0.01)


@pytest.mark.parametrize("chip", ["310P", "910B"])
def test_force_fp16_does_not_narrow_a_grid(chip):
    x, grid = halves(1, 2, 200, 200).astype("f"), RNG.uniform(-1, 1, (1, 4, 4, 2)).astype("f")
    network, inputs = one_node("GridSample", 16, x, grid)
    expected = run_onnxruntime(network, inputs)["out0"]
    np.testing.assert_allclose(on_chip(chip, "GridSample", x, grid, opset=16), expected, atol=1e-4)
    if chip == "910B":
        narrowed = under(READINGS["grid_sample_narrows"], load(network, chip))(inputs)["out0"]
        assert abs(narrowed - expected).max() > 1e-2

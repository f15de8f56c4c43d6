"""Planted faults that leave an output close as a whole, and right work that looks like them."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

from npu_emu.checks.accuracy.judge.verdict import deviation
from npu_emu.checks.metrics import measure
from tests.support.oracle import normal


def ruling(x, y, **known):
    """With no noise known, none excuses an element."""
    return deviation(np.float32(x), np.float32(y), **known)


def as_fp16_leaves_it(y, noise=2e-3):
    """Rounded, with the noise of a deep network in proportion to each channel's spread."""
    spread = y.std(tuple(range(y.ndim - 1))) if y.size > y.shape[-1] else y.std()
    return np.float16(y + noise * spread * normal(*y.shape, seed=9))


def softmax(x):
    exponentials = np.exp(x - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def with_changed(y, index, value):
    x = y.copy()
    x[index] = value
    return x, y


DETECTIONS = np.abs(normal(1, 500, 6)) * np.float32([640, 640, 640, 640, 0.3, 0.3])
LOGITS = normal(1, 12, 300)
CLASS_MAP = normal(1, 5, 9, 9) + 3000 + 100 * normal(9, 9)
FAULTS = {
    r"\[:, :, 5\]": with_changed(DETECTIONS, np.s_[..., 5], 0.25),
    r"\[:, 5, :\]": with_changed(DETECTIONS.transpose(0, 2, 1), np.s_[:, 5], 0.25),
    r"\[77, :\]": with_changed(normal(2000, 16), 77, 0),
    r"\[3, :, :\]|\[:, 20, :\]": with_changed(normal(40, 50, 16), (3, 20), 0),
    "differences along axis 2|loses a lead": (np.float16(LOGITS - 1500), LOGITS - 1500),
    "differences along axis 1": (np.float16(CLASS_MAP), CLASS_MAP),
}


@pytest.mark.parametrize("remark", FAULTS)
def test_a_fault_that_the_whole_hides_is_found_and_placed(remark):
    x, y = FAULTS[remark]
    assert measure(x, y).agree
    found = ruling(x, y)
    assert found.severity >= 1
    assert re.search(remark, found.remark), found.remark


def test_a_clear_winner_that_an_offset_costs_its_lead_is_found():
    """bf16 has steps of 0.5 here, which is a small error beside a spread of 4."""
    y = np.clip(4 * normal(3, 500), -9, 9) - 100
    y[1, [10, 20]] = -90.2, -89.8
    assert "the best of [1, :] loses a lead of 0.4" in ruling(y.astype(bfloat16), y).remark
    assert ruling(np.float16(y), y).severity < 1


def test_one_row_of_logits_under_an_offset_is_found_among_sound_ones():
    y = normal(1, 400, 50)
    y[0, 7] += 3000
    assert ruling(np.float16(y), y).severity >= 1


@pytest.mark.parametrize(
    "pair",
    [
        with_changed(DETECTIONS, (0, 3, 4), DETECTIONS[0, 3, 4] + 0.15),
        with_changed(np.float32([[310, 120, 505, 400, 0.9, 0.2, 0.1]]), (0, 4), 0.5),
    ],
)
def test_one_wrong_score_is_a_fault_unless_rounding_the_data_explains_it(pair):
    assert ruling(*pair).severity >= 1
    assert ruling(*pair, beyond_noise=np.zeros_like).severity < 1


DEAD_CHANNELS = 50 * normal(1, 30, 30, 40) - 50 * np.linspace(0, 4, 40, dtype="f")
HEALTHY = {
    "detections": (as_fp16_leaves_it(DETECTIONS), DETECTIONS),
    "an embedding": (as_fp16_leaves_it(normal(1, 4000)), normal(1, 4000)),
    "short rows": (as_fp16_leaves_it(normal(20000, 4)), normal(20000, 4)),
    "tails that flush": tuple(
        softmax(t(5 * LOGITS).astype("f")).astype(t) for t in (np.half, np.single)
    ),
    "dead channels": tuple(
        np.maximum(y, 0) for y in (as_fp16_leaves_it(DEAD_CHANNELS), DEAD_CHANNELS)
    ),
    "a mild offset": (as_fp16_leaves_it(3 * LOGITS - 100), 3 * LOGITS - 100),
    "saturated scores": (np.float16(0.9995 + 1e-4 * LOGITS), 0.9995 + 1e-4 * LOGITS),
    "a constant": (np.full((4, 9), 1000.5), np.full((4, 9), 1000.3)),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_what_fp16_only_rounds_is_not_flagged(name):
    found = ruling(*HEALTHY[name])
    assert found.severity < 1, found.remark


SPARSE_SCORES = np.abs(normal(100, 5)) * np.float32([640, 640, 640, 640, 0])
SPARSE_SCORES[:6, 4] = 0.7


@pytest.mark.parametrize("table", [DETECTIONS[0, :4], SPARSE_SCORES], ids=["few rows", "sparse"])
def test_a_column_of_few_scores_has_its_own_scale(table):
    assert ruling(*with_changed(table, np.s_[:, 4], table[:, 4] / 2)).severity >= 1
    assert ruling(np.float16(table), table) == (pytest.approx(0, abs=0.1), "")


def test_one_lost_element_is_found_and_placed():
    found = ruling(*with_changed(normal(300, 300) + 0.5, (7, 9), 1.5 + normal(300, 300)[7, 9]))
    assert found.severity >= 1
    assert "[7, 9] is off by 1" in found.remark


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo("f").min, -np.inf])
def test_masked_logits_neither_hide_a_fault_nor_are_one(fill):
    def masked(logits, depth):
        return np.where(np.arange(300) < 200, logits, depth)

    y, clipped = masked(LOGITS, fill), max(fill, -65504)
    assert ruling(masked(np.float16(LOGITS), clipped), y).severity < 0.1
    assert ruling(masked(LOGITS[..., ::-1], clipped), y).severity >= 1
    assert not ruling(masked(LOGITS, 0), y).severity < 1


@pytest.mark.parametrize("large", [66000, -66000, -3e5])
def test_a_saturated_value_fails_however_close_it_is(large):
    y = np.float32([large, 1, 2, 3])
    assert ruling(np.clip(y, -65504, 65504), y).remark == "1 of 4 values are saturated"


def test_whole_numbers_and_bools_must_be_equal():
    y = np.arange(100_000) < 200
    assert deviation(y & (np.arange(y.size) >= 2), y) == (4, "2 of 100,000 differ")
    assert deviation(y, y) == (0, "")

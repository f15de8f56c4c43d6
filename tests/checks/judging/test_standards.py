"""Each limit of each standard, from both sides. The numbers are those of the standards' tables."""

import numpy as np
import pytest

import npu_emu as npu
from npu_emu.checks.judging import Expectation
from npu_emu.checks.judging.standards import as_standard, by_standard
from npu_emu.layout import TensorDesc

COUNT = 2000


def broken(standard, errors, dtype="fp16", exact=1.0, others=0.0, hf32=False):
    """`errors` and `others` are those of the first elements, in the kernel and the other device."""
    exact, zeros = np.broadcast_to(np.float64(exact), COUNT), np.zeros(COUNT)
    actual, peer = (exact + np.pad(np.ravel(e), (0, COUNT - np.size(e))) for e in (errors, others))
    expectation = Expectation(TensorDesc([COUNT], dtype), exact, peer, zeros, zeros, hf32=hf32)
    found = by_standard(standard, actual, expectation)
    assert found.ok != found.wrong.any()
    return " | ".join(str(rule) for rule in found.rules if not rule.ok)


@pytest.mark.parametrize(
    ("dtype", "hf32", "allowed", "cap"),
    [
        ("fp16", False, 2**-9 + 2**-9, 0.1),
        ("bf16", False, 2**-6 + 2**-6, 1),
        ("fp32", False, 2**-10 + 2**-16, 0.01),
        ("fp32", True, 2**-9 + 2**-10, 0.1),
    ],
)
def test_a_allows_one_element_in_100_but_caps_it(dtype, hf32, allowed, cap):
    def judge(errors):
        return broken("A", errors, dtype, hf32=hf32)

    assert not judge([0.99 * allowed] * COUNT)
    assert not judge([1.01 * allowed] * 20)
    assert "outside atol + rtol |g| is 0.0105, where the limit is 0.01" in judge(
        [1.01 * allowed] * 21
    )
    assert not judge(0.99 * cap)
    assert "over its cap is 1.5," in judge(1.5 * cap)


def test_the_cap_of_a_is_32_ulp_at_least():
    assert not broken("A", 32, exact=1024)
    assert "cap" in broken("A", 33, exact=1024)


@pytest.mark.parametrize(("dtype", "t"), [("fp16", 2**-10), ("bf16", 2**-7), ("fp32", 2**-13)])
def test_b_limits_the_mean_and_the_largest_relative_error(dtype, t):
    assert not broken("B", [0.99 * t] * COUNT, dtype)
    assert "mean relative" in broken("B", [1.01 * t] * COUNT, dtype)
    assert not broken("B", 9.9 * t, dtype)
    assert "largest relative" in broken("B", 10.1 * t, dtype)


def test_b_counts_small_values_against_the_other_run():
    exact, off = np.where(np.arange(COUNT) < 50, 2.0**-12, 1), 1.1 * 2**-16
    assert not broken("B", [0.9 * 2**-16] * 50, exact=exact)
    assert not broken("B", [off] * 2, exact=exact)
    assert "small values that are off is 3, where the limit is 2" in broken(
        "B", [off] * 3, exact=exact
    )
    assert not broken("B", [off] * 10, exact=exact, others=[off] * 5)
    assert broken("B", [off] * 11, exact=exact, others=[off] * 5)


def test_c_sets_errors_against_the_other_devices():
    others = 2.0**-14 * (-1) ** np.arange(COUNT)
    assert not broken("C", 1.9 * others, others=others)
    assert "RMS error over the other device's is 2.1," in broken("C", 2.1 * others, others=others)
    assert not broken("C", 9.9 * others[0], others=others)
    assert "largest relative" in broken("C", 10.1 * others[0], others=others)
    assert "bias" in broken("C", np.abs(others), others=others)


def test_the_ulp_test_of_c():
    others = 0.9 * 2.0**-10 * (-1) ** np.arange(COUNT)
    assert not broken("C", 2 * others[:1], others=others)
    assert "over 1 ulp off is 0.001," in broken("C", 2 * others[:2], others=others)
    assert not broken("C", 2 * others[:9], others=np.append(2 * others[:10], others[10:]))
    ulps = 2.0**-23 * (-1) ** np.arange(COUNT)
    assert "ulp" not in broken("C", 63 * ulps, "fp32", others=ulps)
    assert "over 32 ulp" in broken("C", 65 * ulps, "fp32", others=ulps)


@pytest.mark.parametrize("standard", "ABC")
@pytest.mark.parametrize("exact", [1.0, 0.0])
def test_a_nan_fails_and_equal_results_pass(standard, exact):
    assert broken(standard, np.nan, exact=exact)
    assert not broken(standard, 0, exact=exact)


def test_bad_input():
    with pytest.raises(npu.NpuEmuError, match="unknown standard 'D'; choose from A, B, C"):
        as_standard("D")
    with pytest.raises(npu.NpuEmuError, match="not float64"):
        broken("A", 0, "float64")

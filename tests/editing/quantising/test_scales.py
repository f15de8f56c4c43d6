import numpy as np
import pytest

from npu_emu.editing.int8.layers import to_int8
from npu_emu.editing.quantising.scales import Ifmr, arq, asymmetric_arq
from tests.support.data import cases, read_vectors

F32 = np.float32


def arq_vectors(root):
    listed = read_vectors(root, "quantisation")["cases"]
    return [case for case in listed if case["origin"] == "amct"]


@pytest.mark.parametrize("case", cases(arq_vectors, lambda case: case["name"]))
def test_amcts_vectors(case):
    weights, options = F32(case["inputs"]["weights"]), case["attrs"]
    if case["function"] == "quantise_weights":
        steps = to_int8(weights, F32(options["scale"])[:, None], F32(options["offset"])[:, None])
        assert steps.tolist() == case["expected"]
        return
    rows = weights if options["channel_wise"] else weights.reshape(1, -1)
    scales, offsets = asymmetric_arq(rows) if options.get("asymmetric") else (arq(rows), 0)
    actual = scales if case["function"] == "arq_scale" else offsets
    np.testing.assert_allclose(actual, case["expected"], rtol=0, atol=case["atol"])


def test_arq_uses_the_longer_side_of_int8_for_a_negative_extreme():
    scales = arq(F32([[-2, 1], [-1, 2], [1e-6, 0]]))
    assert scales.tolist() == [2 / 128, F32(2 / 127), 1]


def ifmr_by_sorting(x, symmetric):
    ordered, k = np.sort(x), x.size - int(0.999999 * x.size)
    high, low, best = max(ordered[-k], F32(0)), min(ordered[k - 1], F32(0)), (np.inf,)
    for ratio in F32(np.arange(70, 131) / 100):
        top = ratio * (max(high, -low) if symmetric else high)
        bottom = -top if symmetric else low
        scale = top / (128 if high < -low else 127) if symmetric else (top - low) / 255
        error = np.mean(np.square(np.rint(x.clip(bottom, top) / scale) * scale - x, dtype=float))
        if error < best[0]:
            best = error, scale, 0 if symmetric else -np.rint(low / scale) - 128
    return best[1:]


def ifmr(parts, symmetric=False):
    search = Ifmr(symmetric)
    for see in search.see_range, search.see_errors:
        for part in parts:
            see(part)
    return search.best()


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("low", "high"), [(None, None), (0, None), (None, 0.5)])
def test_ifmr_over_several_samples_is_that_of_all_their_values(symmetric, low, high):
    x = np.random.default_rng(0).normal(size=50_000).clip(low, high).astype(F32)
    assert ifmr(np.split(x, [7, 40_000]), symmetric) == ifmr_by_sorting(x, symmetric)


@pytest.mark.slow
def test_ifmr_leaves_out_one_value_in_a_million():
    x = np.random.default_rng(0).uniform(0, 1, 1_100_000).astype(F32)
    x[5] = 1000
    scale, offset = ifmr(np.split(x, 2))
    assert (scale, offset) == ifmr_by_sorting(x, False)
    assert scale < 1.31 / 255


def test_ifmr_of_zeros():
    assert ifmr([np.zeros(4, F32)]) == (1, -128)

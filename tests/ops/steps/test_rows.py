"""The forms of sums, softmax, norms and pooling against their steps in NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper

from npu_emu import Numerics, ops
from npu_emu.layout import pack, unpack
from npu_emu.target.readings import READINGS
from tests.support.nodes import Stored, ints, one_node, scalar
from tests.support.oracle import make_model
from tests.support.steps import (
    PRECISE,
    SOCS,
    Half,
    assert_takes_steps,
    estimate,
    estimate_rsqrt,
    halves,
    load,
    on_chip,
    under,
)

pytestmark = [pytest.mark.optimised, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

LAST = {"axis": -1, "keepdims": True}


def wide(x):
    return np.asarray(x, np.float64)


def other_reading(name, chip, op_type, *operands, **attributes):
    model, inputs = one_node(op_type, 17, *operands, **attributes)
    return under(READINGS[name], load(model, chip))(inputs)["out0"]


@pytest.mark.parametrize(("chip", "blocked"), [("310", False), ("310B", True)])
def test_a_mean_scales_each_term_in_fp16(chip, blocked):
    x, h = halves(2, 19, 20, 30, scale=0.01, shift=0.002), Half(chip)
    rows = wide(x).reshape(2, 19, 1, -1)
    once = h(rows.mean(**LAST))
    found = on_chip(chip, "GlobalAveragePool", x, blocked=blocked)
    assert_takes_steps(found, h.tree(h(rows * h(1 / 600))), once, share=0)
    assert_takes_steps(on_chip(chip, "GlobalAveragePool", x, mode=PRECISE), once, share=0.03)


def test_a_small_mean_of_a_large_image_vanishes_only_on_a_310b():
    x = np.full((1, 1, 320, 320), 0.002, np.float16)
    means = [on_chip(chip, "GlobalAveragePool", x).item() for chip in ("310B", "310P")]
    assert means == [0, x.flat[0]]


def test_a_310_sums_in_fp16_whatever_the_layout():
    x, h = halves(3, 40, 2, 5, scale=9000), Half("310")
    rows = np.moveaxis(wide(x), 1, -1)
    found = on_chip("310", "ReduceSum", x, ints(1), keepdims=0, blocked=True, mode=PRECISE)
    assert_takes_steps(found, h.tree(rows)[..., 0], h(rows.sum(-1)), share=0)


@pytest.mark.parametrize(("chip", "narrows"), [("910B", True), ("310", False)])
def test_squares_are_rounded_unless_a_310_is_asked(chip, narrows):
    x, h = halves(50, 300, scale=2e-4), Half(chip)
    once, steps = (h(squares.sum(**LAST)) for squares in (wide(x) ** 2, h(wide(x) ** 2)))
    found = on_chip(chip, "ReduceSumSquare", x, axes=[1], mode=PRECISE)
    assert_takes_steps(found, *((steps, once) if narrows else (once, steps)), share=0.02)


def test_a_norm_is_never_zero_and_overflows_only_if_it_is_split():
    x = np.float16([[0, 0], [300, 400]])
    assert on_chip("910B", "ReduceL1", x, axes=[1]).tolist() == [[2**-23], [700]]
    assert on_chip("910B", "ReduceL2", x, axes=[1]).tolist() == [[2**-23], [500]]
    assert other_reading("lp_norm_is_split", "910B", "ReduceL2", x, axes=[1])[1] == np.inf


def running(h, x):
    sums = [np.zeros(x.shape[1:])]
    for row in x:
        sums.append(h(sums[-1] + row))
    return np.stack(sums[1:])


@pytest.mark.parametrize(("chip", "reverse"), [("310P", 0), ("910B", 1)])
def test_a_running_sum_stays_in_fp16(chip, reverse):
    x, h = halves(2, 40, 3, 2, shift=50), Half(chip)
    terms = np.moveaxis(wide(x), 1, 0)[:: 1 - 2 * reverse]
    steps, once = (
        np.moveaxis(y[:: 1 - 2 * reverse], 0, 1) for y in (running(h, terms), h(terms.cumsum(0)))
    )
    found = on_chip(chip, "CumSum", x, scalar(1, np.int64), reverse=reverse, blocked=True)
    assert_takes_steps(found, steps, once, share=0)


def test_only_a_910b_widens_a_short_running_sum():
    x, last = np.float16([2048, *[1] * 14]), scalar(-1, np.int64)
    assert [on_chip(chip, "CumSum", x, last)[-1] for chip in ("910B", "310B")] == [2062, 2048]


def test_a_sum_of_ones_stops_unless_its_axis_is_cut():
    x, last = np.ones(4096, np.float16), scalar(0, np.int64)
    np.testing.assert_array_equal(
        on_chip("910B", "CumSum", x, last, exclusive=1), np.arange(4096).clip(0, 2048)
    )
    h, runs = Half("910B"), np.pad(np.ones(4096), (0, 64)).reshape(64, 65)
    before = running(h, np.append(0, runs.sum(1)[:-1]))
    expected = h(before[:, None] + runs.cumsum(1)).ravel()[:4096]
    assert_takes_steps(
        other_reading("cumsum_in_runs", "910B", "CumSum", x, last), expected, share=0
    )


def softmax(shifted, exp=np.exp, inverse=lambda total: 1 / total):
    return exp(shifted) * inverse(exp(shifted).sum(**LAST))


@pytest.mark.parametrize(
    ("chip", "format", "shape", "form"),
    [
        ("910B", "ND", (40, 48), "shift"),
        ("310", "FRACTAL_NZ", (40, 48), "exp"),
        ("910B", "FRACTAL_NZ", (40, 48), "estimate"),
        ("310B", "FRACTAL_NZ", (2, 20, 48), "estimate"),
        ("310B", "FRACTAL_NZ", (40, 50), "shift"),
        ("310P", "FRACTAL_NZ", (64, 50, 50), "estimate"),
        ("310P", "FRACTAL_NZ", (4, 50, 50), "shift"),
    ],
)
def test_softmax(chip, format, shape, form):
    x, h = halves(*shape, scale=2), Half(chip)
    shifted = wide(x) - x.max(**LAST)
    steps = {
        "shift": softmax(h(shifted)),
        "exp": softmax(h(shifted), lambda d: h(np.exp(d))),
        "estimate": softmax(h(shifted), inverse=estimate),
    }
    found = ops.SoftmaxV2()(pack(x, format), numerics=Numerics(SOCS[chip]))
    assert_takes_steps(unpack(found), h(steps[form]), h(softmax(shifted)), share=0.004)


def after_product(nodes, x, weights=None):
    """A model in which `nodes` read x as "p", in FRACTAL_NZ."""
    product = helper.make_node("MatMul", ["x", "eye"], ["p"])
    stored = {"eye": np.eye(x.shape[-1], dtype=x.dtype), **(weights or {})}
    return make_model([product, *nodes], {"x": x}, weights=stored)


@pytest.mark.parametrize("mode", [None, PRECISE])
def test_high_precision_refines_the_estimate_of_a_softmax(mode):
    x, h = halves(40, 32, scale=2), Half("310B")
    x[0, 0] = 100

    def inverse(total):
        return estimate(total) * (2 - total * estimate(total) if mode else 1)

    model = load(after_product([helper.make_node("Softmax", "p", "y", "node")], x), "310B", mode)
    found = model(x)["y"]
    assert_takes_steps(found, h(softmax(h(wide(x) - x.max(**LAST)), inverse=inverse)), share=0.004)
    assert found[0, 0] == (1 if mode else 1 - 2**-9)
    assert under(READINGS["softmax_outside_nz"], model)(x)["y"][0, 0] == 1


def test_log_softmax_takes_the_logarithm_of_the_sum():
    x = np.float32([[0, -20]])
    assert on_chip("910B", "LogSoftmax", x, precision="origin").tolist() == [[0, -20]]
    assert on_chip("910B", "LogSoftmax", x, precision="reference")[0, 0] < 0


def test_a_310_rounds_every_step_of_log_softmax():
    x, h = halves(60, 37, scale=3), Half("310")
    shifted = wide(x) - x.max(**LAST)
    steps = h(h(shifted) - h(np.log(h.tree(h(np.exp(h(shifted)))))))
    assert_takes_steps(on_chip("310", "LogSoftmax", x), steps, h(np.log(softmax(shifted))))


GAMMA, BETA = halves(48, shift=1), halves(48, seed=1)
# Rows that are ordinary, far from 0, too wide for fp16's variance, and too narrow for it.
ROWS = np.concatenate(
    [halves(8, 48, scale=s, shift=m) for s, m in [(1, 0), (1, 300), (400, 0), (1e-4, 0)]]
)


def layer_norm(x, narrow_mean=wide, narrow_variance=wide, narrow_scale=wide):
    centred = wide(x) - narrow_mean(wide(x).mean(**LAST))
    scale = narrow_scale((narrow_variance((centred**2).mean(**LAST)) + 1e-9) ** -0.5)
    return centred * scale * GAMMA + BETA


def normalised(chip, **options):
    weights = Stored(GAMMA), Stored(BETA)
    return on_chip(chip, "LayerNormalization", ROWS, *weights, epsilon=1e-9, **options)


@pytest.mark.parametrize(("chip", "mode"), [("910B", None), ("310P", PRECISE), ("310B", None)])
def test_layer_norm_narrows_its_statistics(chip, mode):
    h, found = Half(chip), normalised(chip, mode=mode)
    assert_takes_steps(found, h(layer_norm(ROWS, h, h)), h(layer_norm(ROWS)))
    assert (found[16:24] == BETA).all() == (chip == "910B")


def test_layer_norm_v3_would_narrow_the_scale_instead():
    h, operands = Half("910B"), (ROWS, Stored(GAMMA), Stored(BETA))
    found = other_reading("layer_norm_v3", "910B", "LayerNormalization", *operands, epsilon=1e-9)
    assert_takes_steps(found, h(layer_norm(ROWS, h, narrow_scale=h)), h(layer_norm(ROWS, h, h)))


def test_a_310_rounds_every_step_of_layer_norm_unless_it_is_asked():
    h, x = Half("310"), wide(ROWS)
    d = h(x - h.tree(h(x * h(1 / 48))))
    r = h(np.exp(h(-0.5 * h(np.log(h(h.tree(h(h(d * d) * h(1 / 48))) + h(1e-9)))))))
    once = h(layer_norm(ROWS))
    assert_takes_steps(normalised("310"), h(h(h(d * r) * GAMMA) + BETA), once)
    np.testing.assert_allclose(normalised("310", mode=PRECISE), once, rtol=1e-3, atol=1e-4)


def in_parts():
    steps = [
        ("ReduceMean", "p", "mean"),
        ("Sub", "p mean", "d"),
        ("Pow", "d two", "square"),
        ("ReduceMean", "square", "variance"),
        ("Add", "variance epsilon", "raised"),
        ("Sqrt", "raised", "deviation"),
        ("Div", "d deviation", "standard"),
        ("Mul", "standard gamma", "scaled"),
        ("Add", "scaled beta", "node"),
    ]
    return [
        helper.make_node(op, reads.split(), [name], name, **{"axes": [-1]} if "Mean" in op else {})
        for op, reads, name in steps
    ]


@pytest.mark.parametrize(
    ("chip", "mode", "is_whole", "shape", "overflows"),
    [
        ("310P", None, False, (16, 48), False),
        ("310B", None, False, (2, 16, 48), False),
        ("910B", None, False, (16, 40), False),
        ("910B", None, False, (16, 48), True),
        ("310P", PRECISE, False, (16, 48), True),
        ("310P", None, False, (8, 48), True),
        ("310P", None, True, (16, 48), True),
    ],
)
def test_which_layer_norms_in_nz_keep_float32(chip, mode, is_whole, shape, overflows):
    x, length = halves(*shape, scale=600).astype("f"), shape[-1]
    weights = {"gamma": np.ones(length, "f"), "beta": np.zeros(length, "f")}
    weights |= {"two": np.float32(2), "epsilon": np.float32(1e-5)}
    whole = helper.make_node("LayerNormalization", ["p", "gamma", "beta"], ["node"], "node")
    network = after_product([whole] if is_whole else in_parts(), x, weights)
    model, h = load(network, chip, mode), Half(chip)
    narrowed = h((x - h(wide(x).mean(**LAST))) / h(wide(x).var(**LAST)) ** 0.5)
    sound = h((x - wide(x).mean(**LAST)) / wide(x).std(**LAST))
    np.testing.assert_allclose(model(x)["node"], narrowed if overflows else sound, 1e-3, 1e-6)
    if chip == "310P" and not overflows:
        plain = under(READINGS["layer_norm_outside_nz"], model)
        np.testing.assert_allclose(plain(x)["node"], narrowed, 1e-3, 1e-6)


def test_raw_moments_cancel_where_the_mean_is_large():
    """The sums of these are exact in any order, but the square of their mean is not."""
    x = np.float16([1024] * 13 + [1025] * 3)
    mean = np.float32(wide(x).mean())
    variances = wide(x).var(), np.float32((wide(x) ** 2).mean()) - mean * mean
    once, steps = (Half("310P")((wide(x) - mean) / (v + 1e-5) ** 0.5) for v in variances)
    ones, zeros = np.ones(16, "e"), np.zeros(16, "e")
    grouped = on_chip(
        "310P", "GroupNormalization", x[None, None], ones[:1], zeros[:1], num_groups=1, opset=21
    )
    rows = pack(np.tile(x, (16, 1)), "FRACTAL_NZ")
    on_cube, *_ = ops.LayerNorm(epsilon=1e-5)(rows, ones, zeros, numerics=Numerics("Ascend310P3"))
    for found in (grouped[0, 0], unpack(on_cube)[0]):
        assert_takes_steps(found, steps, once, share=0)


def test_a_310_estimates_the_root_of_an_instance_norm():
    x, h = halves(2, 20, 30), Half("310")
    centred, raised = wide(x) - wide(x).mean(**LAST), wide(x).var(**LAST) + 1e-5
    found = on_chip("310", "InstanceNormalization", x, np.ones(20, "e"), np.zeros(20, "e"))
    assert_takes_steps(found, h(centred * estimate_rsqrt(raised)), h(centred / raised**0.5))


@pytest.mark.parametrize(("chip", "constant"), [("910B", True), ("310P", True), ("310P", False)])
def test_batch_norm_adds_and_then_scales(chip, constant):
    x, h = halves(2, 19, 6, 6, shift=5).astype("f"), Half(chip)
    gamma, beta, mean = (halves(19, seed=seed, shift=seed**2).astype("f") for seed in range(3))
    gamma[:2], beta[:2], variance = (1e-6, 0), (1, 0), np.full(19, 2.5, "f")
    weights = [Stored(w) if constant else w for w in (gamma, beta, mean, variance)]
    found = on_chip(chip, "BatchNormalization", x, *weights, blocked=True)
    b = wide(gamma) / (2.5 + 1e-5) ** 0.5
    a, b, shift = (v[:, None, None] for v in (np.nan_to_num(beta / b) - mean, b, beta - mean * b))
    steps, once = h(h(x + h(a)) * h(b)), h(x * b + shift)
    assert_takes_steps(found, *((steps, once) if constant else (once, steps)), share=0.004)


IMAGE = halves(1, 19, 8, 9, scale=3000, shift=6000)
WINDOW = {"kernel_shape": [3, 3], "strides": [1, 2]}


def windows(x, pad):
    padded = np.pad(wide(x), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    seen = sliding_window_view(padded, (3, 3), (2, 3))[:, :, :, ::2]
    return seen.reshape(*seen.shape[:4], 9)


@pytest.mark.parametrize(
    ("chip", "attributes", "rounds_sum"),
    [
        ("910B", {"pads": [1] * 4}, True),
        ("310P", {}, True),
        ("310B", {"pads": [1] * 4, "count_include_pad": 1}, False),
        ("910B", {"auto_pad": "VALID"}, False),
    ],
)
def test_average_pool_is_a_convolution_with_fp16_factors(chip, attributes, rounds_sum):
    h, pad = Half(chip), int("pads" in attributes)
    sums = windows(IMAGE, pad).sum(-1)
    counts = windows(np.ones_like(IMAGE), pad).sum(-1) if rounds_sum else 9
    steps = h((h(sums) if rounds_sum else sums) * h(1 / counts))
    found = on_chip(chip, "AveragePool", IMAGE, **WINDOW, **attributes)
    assert_takes_steps(found, steps, h(sums / counts))


def test_average_pool_without_a_filter_would_sum_in_fp16():
    h, seen = Half("310P"), windows(IMAGE, 1)
    attributes = WINDOW | {"pads": [1] * 4, "count_include_pad": 1}
    found = other_reading("avg_pool_without_filter", "310P", "AveragePool", IMAGE, **attributes)
    assert_takes_steps(found, h(h.tree(seen)[..., 0] * h(1 / 9)), h(seen.mean(-1)), share=0)


@pytest.mark.parametrize(("chip", "mode"), [("310", None), ("310", PRECISE), ("910B", None)])
def test_only_a_310_sums_a_whole_image_in_fp16(chip, mode):
    h, rows = Half(chip), wide(IMAGE).reshape(1, 19, 1, 72)
    expected = h.tree(rows) * h(1 / 72) if (chip, mode) == ("310", None) else rows.mean(**LAST)
    found = on_chip(chip, "AveragePool", IMAGE, kernel_shape=[8, 9], mode=mode)
    assert_takes_steps(found, h(expected), share=0)

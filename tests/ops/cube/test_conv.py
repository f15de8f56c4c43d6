import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.helper import make_node as node

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import pack, unpack
from tests.support.oracle import (
    assert_close,
    assert_matches_onnxruntime,
    assert_zero_padding,
    make_model,
    normal,
    with_nan_padding,
)


def looped(x, w, bias, strides, pads, dilations, groups):
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), pads[:2], pads[2:]])
    reach = [d * (k - 1) + 1 for k, d in zip(w.shape[2:], dilations)]
    sizes = [(size - r) // s + 1 for size, r, s in zip(x.shape[2:], reach, strides)]
    y = np.zeros((len(x), len(w), *sizes))
    for o, p, q in np.ndindex(y.shape[1:]):
        first, top, left = o // (len(w) // groups) * w.shape[1], p * strides[0], q * strides[1]
        window = x[:, first : first + w.shape[1], top : top + reach[0], left : left + reach[1]]
        y[:, o, p, q] = (window[..., :: dilations[0], :: dilations[1]] * w[o]).sum((1, 2, 3))
    return y + bias[:, None, None]


def tuples(low, high, count):
    return st.tuples(*[st.integers(low, high)] * count)


@settings(max_examples=30)
@given(
    channels=st.sampled_from(
        [(1, 3, 5), (1, 18, 17), (19, 1, 1), (5, 1, 2), (3, 6, 7), (2, 16, 16)]
    ),
    kernel=st.sampled_from([(1, 1), (3, 3), (2, 3)]),
    strides=tuples(1, 3, 2),
    pads=tuples(0, 2, 4),
    dilations=tuples(1, 2, 2),
    c0=st.sampled_from([8, 16]),
)
def test_conv2d_on_device_layouts(channels, kernel, strides, pads, dilations, c0):
    groups, inputs, outputs = channels
    x, w = normal(2, groups * inputs, 7, 6), normal(groups * outputs, inputs, *kernel)
    bias = normal(len(w))
    op = ops.Conv2D((1, 1, *strides), pads, (1, 1, *dilations), groups)
    image, filter = pack(x, "NC1HWC0", c0=c0), pack(w, "FRACTAL_Z", c0=c0, groups=groups)
    y = op(with_nan_padding(image), with_nan_padding(filter), bias)
    assert (y.desc.format.name, y.desc.c0) == ("NC1HWC0", c0)
    assert_zero_padding(y)
    assert_close(unpack(y), looped(x, w, bias, strides, pads, dilations, groups).astype(x.dtype))


@pytest.mark.parametrize(
    ("kernel", "strides", "pads", "dilations"),
    [
        ((3, 3), (1, 1), (1, 1, 1, 1), (1, 1)),
        ((2, 3), (2, 1), (0, 2, 1, 0), (1, 2)),
        ((1, 4), (1, 3), (0, 0, 2, 2), (1, 1)),
    ],
)
def test_few_pixels_and_a_large_filter_make_one_product(kernel, strides, pads, dilations):
    x, w, bias = normal(2, 18, 4, 5), normal(1829, 18, *kernel), normal(1829)
    op = ops.Conv2D((1, 1, *strides), pads, (1, 1, *dilations))

    def ours(x, w):
        return unpack(op(x, w, bias))

    def exact(x, w):
        return looped(x, w, bias, strides, pads, dilations, 1)

    assert "conv_general_dilated" not in str(jax.make_jaxpr(ours)(x, w))
    y, pull_back = jax.vjp(ours, x, w)
    assert_close(y, exact(x, w).astype(np.float32))
    dy, along_x, along_w = (normal(*a.shape, seed=1) for a in (y, x, w))
    changes = exact(along_x, w) - exact(0 * x, w), exact(x, along_w) - exact(x, 0 * w)
    for gradient, direction, change in zip(pull_back(dy), (along_x, along_w), changes):
        terms = np.float64(gradient) * direction
        assert abs(terms.sum() - (dy * change).sum()) < 1e-6 * np.abs(terms).sum()


@pytest.mark.parametrize("groups", [1, 2, 20])
def test_fp16_is_rounded_once_after_the_bias(groups):
    rng = np.random.default_rng(0)  # Eighths, whose sums are exact in float32 but not in fp16.
    x, w, bias = (
        (rng.integers(-200, 200, shape) / 8).astype(np.float16)
        for shape in [(1, 20, 5, 5), (20, 20 // groups, 3, 3), (20,)]
    )
    y = ops.Conv2D(groups=groups)(x, w, bias, numerics=npu.Numerics())
    expected = looped(x, w, bias, (1, 1), (0, 0, 0, 0), (1, 1), groups).astype(np.float16)
    np.testing.assert_array_equal(unpack(y), expected, strict=True)


def test_an_inf_stays_in_its_group_and_its_windows():
    x, w = normal(1, 6, 6, 6), normal(6, 3, 3, 3)
    x[0, 0, 0, 0] = np.inf
    bad = ~np.isfinite(unpack(ops.Conv2D(groups=2)(x, w)))
    assert np.argwhere(bad).tolist() == [[0, o, 0, 0] for o in range(3)]


@pytest.mark.slow
@settings(max_examples=40)
@given(data=st.data(), rank=st.integers(1, 3), transposed=st.booleans())
def test_onnx_convolutions(data, rank, transposed):
    groups, inputs, outputs = data.draw(st.sampled_from([(1, 17, 3), (4, 1, 1), (2, 3, 9)]))
    kernel, strides = data.draw(tuples(1, 3, rank)), data.draw(tuples(1, 2, rank))
    attributes = {"group": groups, "strides": strides}
    if auto_pad := data.draw(st.sampled_from(["", "", "SAME_UPPER", "SAME_LOWER", "VALID"])):
        attributes["auto_pad"] = auto_pad
        kernel = tuple(map(max, kernel, strides))
    else:
        attributes["pads"] = data.draw(tuples(0, 2, 2 * rank))
        attributes["dilations"] = data.draw(tuples(1, 2, rank))
        if transposed:
            attributes["output_padding"] = [data.draw(st.integers(0, s - 1)) for s in strides]
    x = {"x": normal(2, groups * inputs, *(5, 6, 7)[:rank])}
    shape = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    weights = {"w": normal(*shape, *kernel), "b": normal(groups * outputs)}
    conv = node("ConvTranspose" if transposed else "Conv", ["x", "w", "b"], ["y"], **attributes)
    assert_matches_onnxruntime(make_model([conv], x, weights=weights), x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ops.Conv2D()(normal(1, 3, 4, 4), normal(2, 5, 1, 1)),
            "5 input channels but gets 3",
        ),
        (lambda: ops.Conv2D()(normal(1, 3, 2, 2), normal(2, 3, 5, 5)), "does not fit"),
        (lambda: ops.Conv2D(strides=(2, 2)), "one positive integer for each axis"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        call()


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(
    ("sizes", "kernel", "pads"),
    [
        ((8, 9), (2, 3), (0, 0, 0, 0)),
        ((7, 11), (2, 3), (1, 0, 1, 2)),
        ((9,), (4,), (1, 0)),
        ((4, 5, 6), (2, 2, 3), (0, 1, 0, 0, 0, 1)),
    ],
)
def test_windows_that_lie_side_by_side_make_one_product(op_type, sizes, kernel, pads):
    inputs = {"x": normal(2, 5, *sizes)}
    layer = node(op_type, ["x", "w"], ["y"], strides=kernel, pads=pads)
    model = assert_matches_onnxruntime(
        make_model([layer], inputs, weights={"w": normal(5, 5, *kernel)}), inputs
    )
    program = str(jax.make_jaxpr(model.apply)(model.params, inputs))
    assert ("dot_general" in program, "conv_general" in program) == (True, False)

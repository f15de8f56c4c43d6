import numpy as np
import pytest

import npu_emu as npu
from tests.support import int8
from tests.support.int8 import F16, F32, deploy_model, node, packed


def random_bytes(rng, *shape):
    return rng.integers(-128, 128, shape).astype(np.int8)


def layer(op_type, x, offset, weights, *after, **attributes):
    """AscendQuant at scale 1 and the layer, which gives "sums"."""
    nodes = [
        node("AscendQuant", "x", "q", scale=1.0, offset=float(offset)),
        node(op_type, " ".join(["q", *(n for n in weights if n in "wb")]), "sums", **attributes),
        *after,
    ]
    return deploy_model(nodes, {"x": x}, weights, [nodes[-1].name])


def run(model, x, **options):
    [y] = npu.load(model, **options)(x).values()
    return y


def random_convolution(seed):
    rng = np.random.default_rng(seed)
    rank, transposed = [2, 2, 1, 2, 3][seed // 2 % 5], seed % 2
    group, offset = int(rng.choice([1, 1, 2, 5])), int(rng.integers(-128, 128))
    inputs, outputs = rng.integers(1, 40 if group == 1 else 4, 2)
    kernel, strides, dilations = (rng.integers(1, top, rank).tolist() for top in (4, 4, 3))
    geometry = {
        "strides": strides,
        "pads": rng.integers(0, 3, 2 * rank).tolist(),
        "dilations": dilations,
        "group": group,
    }
    x = random_bytes(rng, 2, inputs * group, *rng.integers(5, 9, rank)).astype(F32) - offset
    shape = (inputs * group, outputs) if transposed else (outputs * group, inputs)
    w, b = random_bytes(rng, *shape, *kernel), rng.integers(-(2**28), 2**28, outputs * group)
    sums = (int8.conv_transpose if transposed else int8.conv)(x, w, **geometry)
    weights = {"w": w, "b": b.astype(np.int32)}
    model = layer("ConvTranspose" if transposed else "Conv", x, offset, weights, **geometry)
    return model, x, sums + b.reshape(-1, *[1] * rank)


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 14))]
)
def test_convolutions_give_the_sums_of_a_numpy_loop(seed):
    model, x, sums = random_convolution(seed)
    y = run(model, x)
    assert y.dtype == np.int32
    np.testing.assert_array_equal(y, sums)


@pytest.mark.parametrize(
    ("op_type", "channels", "kernel"),
    [
        ("Conv", 131, 3),
        ("ConvTranspose", 131, 3),
        ("Conv", 2, 23),
    ],
)
def test_sums_beyond_float32s_whole_numbers_are_exact(op_type, channels, kernel):
    rng = np.random.default_rng(0)
    x = rng.integers(253, 256, (1, channels, kernel, kernel + 1)).astype(F32)
    shape = (3, channels) if op_type == "Conv" else (channels, 3)
    w = rng.integers(-128, -125, (*shape, kernel, kernel)).astype(np.int8)
    loop = int8.conv if op_type == "Conv" else int8.conv_transpose
    sums = loop(x, w, (1, 1), (0,) * 4, (1, 1), 1)
    assert np.any(sums.astype(F32).astype(np.int64) != sums)
    np.testing.assert_array_equal(run(layer(op_type, x, -128, {"w": w}), x), sums)


def test_gemm_subtracts_the_offset_and_adds_its_bias():
    rng = np.random.default_rng(0)
    x, w = random_bytes(rng, 5, 70).astype(F32) + 9, random_bytes(rng, 19, 70)
    b = rng.integers(-9999, 9999, 19).astype(np.int32)
    y = run(layer("Gemm", x, -9, {"w": w, "b": b}, transB=1), x)
    np.testing.assert_array_equal(y, x.astype(np.int64) @ w.T + b)


def test_a_matmuls_channels_are_its_last_axis_and_a_convolutions_its_second():
    rng = np.random.default_rng(0)
    x, scales = random_bytes(rng, 2, 4, 4).astype(F32) - 3, rng.uniform(1e-3, 1, 4).astype(F32)
    w, bias = random_bytes(rng, 4, 4), np.int32([1, -20, 300, 4000])
    after = node("Add", "bias sums", "biased"), node("AscendDequant", "biased s", "y")
    model = layer("MatMul", x, 3, {"w": w, "bias": bias, "s": packed(scales)}, *after)
    np.testing.assert_array_equal(run(model, x), int8.dequant(x.astype(int) @ w + bias, scales))

    dequant = node("AscendDequant", "sums s", "y")
    model = layer("Conv", x, 3, {"w": w[..., None], "s": packed(scales)}, dequant)
    np.testing.assert_array_equal(run(model, x), int8.dequant(w @ x.astype(int), scales[:, None]))


@pytest.mark.parametrize("counts_pads", [0, 1])
def test_average_pooling_sums_and_its_area_joins_the_scale(counts_pads):
    x = random_bytes(np.random.default_rng(0), 1, 35, 5, 6).astype(F32) + 7
    window = {"strides": (2, 1), "pads": (1, 1, 1, 0)}
    sums, areas = (
        int8.conv(data, np.ones((35, 1, 3, 2)), **window, dilations=(1, 1), group=35)
        for data in (x, np.ones_like(x))
    )
    options = {"kernel_shape": (3, 2), "count_include_pad": counts_pads, **window}
    dequant = node("AscendDequant", "sums s", "y")
    model = layer("AveragePool", x, -7, {"s": packed([0.3])}, dequant, **options)
    scale = F32(0.3) / (F32(6) if counts_pads else areas.astype(F32))
    np.testing.assert_array_equal(run(model, x), int8.dequant(sums, scale))


def test_global_average_pooling():
    x = random_bytes(np.random.default_rng(0), 2, 3, 5).astype(F32) + 7
    dequant = node("AscendDequant", "sums s", "y")
    model = layer("GlobalAveragePool", x, -7, {"s": packed([0.5])}, dequant)
    y = run(model, x, precision="reference")
    np.testing.assert_allclose(y, x.mean(2, keepdims=True) / 2, rtol=1e-6)


def between(*middle):
    x = random_bytes(np.random.default_rng(0), 1, 2, 4, 4).astype(F32) + 5
    nodes = [
        node("AscendQuant", "x", "q", scale=1.0, offset=-5.0),
        node("AscendQuant", "x", "other", scale=1.0, offset=-4.0),
        *middle,
        node("MatMul", "moved w", "y"),
    ]
    return deploy_model(nodes, {"x": x}, {"w": np.ones((8, 1), np.int8)}), x


def test_the_offset_follows_data_that_is_pooled_and_moved():
    pool = node("MaxPool", "q", "pooled", kernel_shape=(2, 2), strides=(2, 2))
    model, x = between(pool, node("Flatten", "pooled", "moved"))
    assert run(model, x).item() == x.reshape(2, 2, 2, 2, 2).max((2, 4)).sum()


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (node("Neg", "q", "moved"), r"node 'y'.*offset.*unknown: node 'moved'"),
        (node("Concat", "q other", "moved", axis=3), "node 'moved'.* several offsets"),
    ],
)
def test_an_offset_that_cannot_be_followed_is_refused(middle, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        run(*between(middle))


@pytest.mark.parametrize(
    ("offset", "weights", "attributes", "message"),
    [
        (0.5, {"w": np.int8([[1]])}, {}, "offset 0.5"),
        (0, {"w": F32([[1]])}, {}, "weights are float32"),
        (0, {"w": np.int8([[1]]), "b": F32([1])}, {}, "bias is float32"),
        (0, {"w": np.int8([[1]])}, {"alpha": 2.0}, "alpha and beta"),
    ],
)
def test_a_malformed_layer_is_named(offset, weights, attributes, message):
    x = F32([[1]])
    with pytest.raises(npu.NpuEmuError, match=f"node 'sums'.*{message}"):
        run(layer("Gemm", x, offset, weights, **attributes), x)


def network(channels=40):
    """Each of the int8 operators, in a chain."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2, channels, 6, 6)).astype(F32)
    nodes = [
        node("AscendQuant", "x", "q", scale=30.0, offset=-3.0),
        node("Conv", "q w b", "conv", pads=(1, 1, 1, 1)),
        node("AscendRequant", "conv r", "requant"),
        node("ConvTranspose", "requant w b", "up", strides=(2, 2)),
        node("AscendDequant", "up s", "dequant"),
        node("AscendQuant", "dequant", "again", scale=3.0, offset=11.0),
        node("AscendAntiQuant", "again", "z", scale=0.3, offset=11.0),
        node("AveragePool", "again", "pool", kernel_shape=(3, 3), pads=(1, 1, 1, 1)),
        node("AscendDequant", "pool s", "y"),
    ]
    scales = packed(rng.uniform(1e-4, 5e-4, channels))
    weights = {
        "w": random_bytes(rng, channels, channels, 3, 3),
        "b": rng.integers(-999, 999, channels).astype(np.int32),
        "s": scales,
        "r": scales | np.uint64(1 << 46 | 5 << 37),
    }
    return npu.load(deploy_model(nodes, {"x": x}, weights, "yz"), fusion=False), x


def test_int8_data_has_32_lanes_and_sums_and_floats_have_16():
    model, x = network()
    results = {n.name: n.outputs[0] for n in model.lower(x).nodes}
    lanes = {
        name: (str(results[name].dtype), results[name].c0) for name in ("up", "dequant", "again")
    }
    assert lanes == {"up": ("int32", 16), "dequant": ("float16", 16), "again": ("int8", 32)}
    assert results["again"].shape == (2, 2, 13, 13, 32)
    assert not any(n.op_type == "TransData" and n.onnx_name == "up" for n in model.lower(x).nodes)


@pytest.mark.slow
@pytest.mark.parametrize("tiles", [{"C": 2}, {"N": 2, "H": 3}])
def test_every_int8_operator_tiles(tiles):
    model, x = network()
    report = npu.check_tiling(model, x, tiles, junk=True)
    assert report.ok
    rows = [line.split() for line in str(report).splitlines()]
    cut = {row[0] for row in rows if row[2:] and row[2] in tiles}
    assert cut >= {"conv", "requant", "up", "dequant", "again", "z", "pool", "y"}


def test_a_mode_that_atc_refuses_for_quantised_models_warns():
    x = F16([[1]])
    with pytest.warns(npu.NpuEmuWarning, match="quantised model under force_fp32"):
        npu.load(layer("Gemm", x, 0, {"w": np.int8([[1]])}), precision="force_fp32")

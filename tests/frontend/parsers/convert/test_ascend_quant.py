import numpy as np
import pytest

import npu_emu as npu
from tests.support import int8
from tests.support.data import cases, read_vectors
from tests.support.int8 import F16, F32, deploy_model, node, packed
from tests.support.nodes import one_node

NORMAL = np.random.default_rng(0).normal(size=4096).astype(F32)
SUMS = np.random.default_rng(1).integers(-(2**20), 2**20, (64, 3)).astype(np.int32)
SCALES = F32([1.2345e-3, -0.0321, 0.9])


def run(op_type, x, scale=None, load=None, **attributes):
    """`scale` is the second input if it is an array, and else the attribute."""
    weights = {"s": scale} if isinstance(scale, np.ndarray) else {}
    if not weights and scale is not None:
        attributes["scale"] = scale
    one = node(op_type, "x s" if weights else "x", "y", **attributes)
    return npu.load(deploy_model([one], {"x": x}, weights), **load or {})(x)["y"]


def node_vectors(root):
    return [c for c in read_vectors(root, "quantisation")["cases"] if c["origin"] == "ascend_doc"]


@pytest.mark.parametrize("case", cases(node_vectors, lambda case: case["name"]))
def test_published_vectors(case):
    inputs, reference = case["inputs"], {"precision": "reference"}
    if case["function"] == "dequant":
        sums, scale = np.int32(inputs["acc"]), np.uint64(inputs["deq_scale"])
        results = [run("AscendDequant", sums, scale, reference)]
    else:
        is_quant = case["function"] == "quant"
        x = F32(inputs["x"]) if is_quant else np.int8(inputs["q"])
        op_type = "AscendQuant" if is_quant else "AscendAntiQuant"
        results = [run(op_type, x, load=load, **case["attrs"]) for load in ({}, reference)]
    for y in results:
        np.testing.assert_allclose(y, case["expected"], rtol=0, atol=case["atol"])


def test_quant_works_in_fp16_and_so_differs_from_the_reference():
    on_device = run("AscendQuant", NORMAL, 37.3, offset=-14.0)
    np.testing.assert_array_equal(on_device, int8.quant(NORMAL, 37.3, -14))
    exact = run("AscendQuant", NORMAL, 37.3, {"precision": "reference"}, offset=-14.0)
    np.testing.assert_array_equal(exact, np.clip(np.rint(NORMAL / F32(1 / 37.3)) - 14, -128, 127))
    assert 0.002 < np.mean(on_device != exact) < 0.03


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("Round", [-2, 0, 2]), ("Floor", [-2, 0, 1]), ("Ceil", [-1, 1, 2]), ("Trunc", [-1, 0, 1])],
)
def test_quant_adds_its_offset_before_it_rounds(mode, expected):
    y = run("AscendQuant", F32([-2.5, -0.5, 0.5]), 1.0, offset=1.0, round_mode=mode)
    assert y.tolist() == expected


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B1"])
def test_quant_of_every_fp16_value(soc):
    x = np.arange(1 << 16, dtype=np.uint16).view(F16)
    x = x[~np.isnan(x)]
    with np.errstate(over="ignore"):
        expected = int8.quant(x, 3.3, -7)
    np.testing.assert_array_equal(run("AscendQuant", x, 3.3, {"soc": soc}, offset=-7.0), expected)


def test_a_quant_scale_beyond_fp16_is_applied_as_two_roots():
    x, root = NORMAL / 5000, F16(np.sqrt(2e5))
    expected = np.clip(np.rint(x.astype(F16) * root * root), -128, 127)
    np.testing.assert_array_equal(run("AscendQuant", x, 2e5), expected)
    np.testing.assert_array_equal(run("AscendQuant", x, float(root), sqrt_mode=1), expected)


def test_anti_quant():
    q = np.arange(-128, 128).astype(np.int8)
    y = run("AscendAntiQuant", q, 0.0371, offset=-14.0, dtype=1)
    assert y.dtype == F16
    np.testing.assert_array_equal(y, (q.astype(F16) + 14) * F16(0.0371))


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend310B1", "Ascend910B1"])
def test_dequant_truncates_its_scale_and_saturates(soc):
    y = run("AscendDequant", SUMS, packed(SCALES), {"soc": soc})
    assert y.dtype == F32
    assert y.max() == 65504
    np.testing.assert_array_equal(y, int8.dequant(SUMS, SCALES))


@pytest.mark.parametrize("soc", ["Ascend310", "Ascend910A"])
def test_the_first_chips_hold_dequants_scale_in_fp16(soc):
    sums = SUMS // 100
    y = run("AscendDequant", sums, packed(SCALES), {"soc": soc}, relu_flag=1)
    np.testing.assert_array_equal(y, (sums.astype(F32) * SCALES.astype(F16)).astype(F16).clip(0))
    root = np.sqrt(F32(3e-6)).astype(F16)
    y = run("AscendDequant", SUMS, packed([3e-6]), {"soc": soc})
    np.testing.assert_array_equal(y, (SUMS.astype(F32) * root).astype(F16) * root)


@pytest.mark.parametrize(("dtype", "relu"), [(np.int8, 0), (np.uint8, 0), (np.int8, 1)])
def test_requant_unpacks_its_offset_and_its_sign(dtype, relu):
    scales, offsets = SCALES / 200, np.array([-200, 3, 255])
    high = (offsets & 0x1FF) << 37 | (dtype == np.int8) << 46
    y = run("AscendRequant", SUMS, packed(scales) | high.astype(np.uint64), relu_flag=relu)
    steps = np.rint(SUMS.astype(F32) * int8.s19(scales)).clip(0 if relu else -256, 255)
    assert y.dtype == dtype
    np.testing.assert_array_equal(
        y, (steps + offsets).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    )


@pytest.mark.parametrize(
    ("op_type", "x", "scale", "attributes", "message"),
    [
        ("AscendQuant", NORMAL, np.nan, {}, "scale is nan"),
        ("AscendQuant", NORMAL, 0.0, {}, "scale is 0"),
        ("AscendQuant", NORMAL, 1.0, {"offset": np.inf}, "offset is inf"),
        ("AscendQuant", NORMAL, 1.0, {"dst_type": "INT4"}, "INT4.* not modelled"),
        ("AscendQuant", SUMS, 1.0, {}, "takes floats"),
        ("AscendAntiQuant", NORMAL, 1.0, {}, "takes int8"),
        ("AscendDequant", SUMS, SCALES, {}, "must be uint64"),
        ("AscendDequant", SUMS, packed([1, 2]), {}, "2 entries, but needs 1, or 3"),
        ("AscendDequant", SUMS, packed([]), {}, "0 entries"),
        ("AscendDequant", SUMS, packed([np.inf]), {}, "not finite"),
        ("AscendDequant", SUMS, packed([1]) | np.uint64(1 << 40), {}, "weight offset"),
        ("AscendDequant", SUMS, packed([1]), {"dtype": 10}, "dtype"),
        ("AscendDequant", NORMAL, packed([1]), {}, "takes int32"),
        ("AscendRequant", SUMS, packed([1]) | np.uint64(1 << 36), {}, "shift"),
    ],
)
def test_a_malformed_node_is_named(op_type, x, scale, attributes, message):
    with pytest.raises(npu.NpuEmuError, match=f"node 'y'.*{message}"):
        run(op_type, x, scale, **attributes)


def test_int16_nodes_are_refused():
    with pytest.raises(npu.NpuEmuError, match="AscendRequantS16 x1: y"):
        run("AscendRequantS16", SUMS, packed([1]))


def test_an_absent_scale_is_0_as_for_atc_and_has_no_reference():
    model, inputs = one_node("AscendQuant", 11, F32([9]), offset=3.0, quant_bit=8)
    with pytest.warns(npu.NpuEmuWarning, match="no float scale"):
        assert npu.load(model)(inputs)["out0"].tolist() == [3]
    with pytest.raises(npu.NpuEmuError, match="has no scale"):
        npu.load(model, precision="reference")(inputs)

"""The numbers that the graph engine's own unit tests assert."""

import numpy as np
import pytest

from npu_emu import NpuEmuError
from npu_emu.layout import Format, Tensor, TensorDesc, pack, unpack
from tests.support.data import read_vectors


def emulated(case):
    """Not the old tile height of 32, a vector as a matrix, or a format that is not emulated."""
    is_vector = case["format"] in ("FRACTAL_NZ", "FRACTAL_ZZ") and len(case["origin_shape"]) < 2
    known = {case["format"], case["origin_format"]} <= Format.__members__.keys()
    return known and not is_vector and case.get("m0", 16) == 16


def elements(case, key, shape):
    if "bit patterns" in case["values"]:
        return np.array(case[key], np.uint16).view(np.float16).reshape(shape)
    return np.array(case[key], case["dtype"]).reshape(shape)


def test_elements(test_data):
    cases = list(filter(emulated, read_vectors(test_data, "layouts")["data"]))
    assert len(cases) > 50
    for case in cases:
        origin = elements(case, "origin_data", case["origin_shape"])
        device = elements(case, "data", case["shape"])
        packed = pack(origin, case["format"], case["origin_format"], case["c0"], case["groups"])
        assert packed.desc.shape == device.shape, case["id"]
        if case["padding_is_zero"]:
            assert np.asarray(packed.data).tobytes() == device.tobytes(), case["id"]
        unpacked = unpack(Tensor(device, packed.desc))
        assert np.asarray(unpacked).tobytes() == origin.tobytes(), case["id"]


def test_shapes(test_data):
    cases = list(filter(emulated, read_vectors(test_data, "layouts")["shapes"]))
    assert len(cases) > 150
    for case in cases:
        keys = ("origin_shape", "dtype", "origin_format", "format", "groups")
        assert TensorDesc(**{key: case[key] for key in keys}).shape == tuple(case["shape"]), case


def test_low_rank_expansion(test_data):
    cases = read_vectors(test_data, "layouts")["expand_dims"]
    cases = [c for c in cases if c["format"].endswith("C0") and c["origin_format"] != "ND"]
    assert len(cases) > 300
    for case in cases:
        arguments = "float16", case["origin_format"], case["origin_format"]
        if len(case["expanded"]) == len(case["origin_format"]):
            desc = TensorDesc(case["origin_shape"], *arguments, reshape_type=case["reshape_type"])
            assert desc.shape == tuple(case["expanded"]), case
        else:
            with pytest.raises(NpuEmuError):
                TensorDesc(case["origin_shape"], *arguments, reshape_type=case["reshape_type"])

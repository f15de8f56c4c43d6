"""ONNX's node cases that are in the default domain and use only numeric tensors."""

import itertools
import tomllib
import warnings
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from npu_emu import NpuEmuError, backend
from npu_emu.target.numerics.dtypes import BFLOAT16, is_float

# The cases are in opsets that are newer than some of ATC's parsers.
pytestmark = [pytest.mark.conformance, pytest.mark.filterwarnings("ignore:ATC has no parser")]


def is_in_scope(case):
    graph = case.model.graph
    return all(node.domain in ("", "ai.onnx") for node in graph.node) and all(
        value.type.HasField("tensor_type")
        and value.type.tensor_type.elem_type != onnx.TensorProto.STRING
        for value in (*graph.input, *graph.output)
    )


with warnings.catch_warnings(action="ignore"):
    CASES = {case.name: case for case in load_model_tests(kind="node") if is_in_scope(case)}
KNOWN = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())
REASONS = {name: kind["reason"] for kind in KNOWN.values() for name in kind["cases"]}
STARTED = itertools.count(1)


def marks(name):
    if name not in REASONS:
        return ()
    return pytest.mark.xfail(
        reason=REASONS[name], raises=(AssertionError, NpuEmuError), strict=True
    )


def assert_same(actual, expected, case):
    """With the tolerances of onnx's own runner, which allows bfloat16 two steps."""
    is_proto = isinstance(expected, onnx.TensorProto)
    expected = numpy_helper.to_array(expected) if is_proto else np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if is_float(expected.dtype):
        rtol = max(case.rtol, 2**-6) if expected.dtype == BFLOAT16 else case.rtol
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, case.atol)
    else:
        assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks(name)) for name in CASES])
def test_case(name):
    if next(STARTED) % 300 == 0:  # A process may map only so many executables.
        jax.clear_caches()
    case = CASES[name]
    prepared = backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        for actual, expected in zip(prepared.run(list(inputs)), outputs, strict=True):
            assert_same(actual, expected, case)


def test_every_known_failure_is_a_case():
    assert REASONS.keys() <= CASES.keys()

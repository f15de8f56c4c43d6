"""Whole networks, and each operator of ONNX's node cases, in tiles and in shards."""

import warnings
from collections import Counter

import jax
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import npu_emu as npu
from npu_emu import demo
from npu_emu.checks.tiling import check_tiling
from npu_emu.ops import Op
from npu_emu.tiling import make_plan
from npu_emu.tiling.search import cuttable_axes
from tests.support.data import minilm
from tests.support.networks import image_input, light_network, token_inputs

pytestmark = pytest.mark.slow

WAYS = {"tiles": {"tiles": 3}, "devices": {"devices": 4}, "planner": {"budget": "Ascend910B1"}}


# Every network is cut in every way, and meets both precisions, as every way does.
CASES = [
    (name, ["force_fp16", "reference"][(row + column) % 2], way)
    for row, name in enumerate(["demo", "ultraface", "minilm", "resnet50"])
    for column, way in enumerate(WAYS)
]


@pytest.fixture(scope="module")
def network(request):
    match request.param:
        case "demo":
            return demo.detector(), demo.inputs()
        case "ultraface":
            folder = request.getfixturevalue("test_data") / "models/ultraface"
            return folder / "version-RFB-320.onnx", [np.load(folder / "astronaut.npy")]
        case "minilm":
            return minilm(), token_inputs(1, 40)
    model = light_network("resnet50")
    return model, image_input(model)


@pytest.fixture(autouse=True)
def _release_compiled_code():
    """A process may map only so many executables."""
    yield
    jax.clear_caches()


@pytest.mark.parametrize(("network", "precision", "way"), CASES, indirect=["network"])
def test_a_network_in_tiles_equals_the_whole_one(network, precision, way):
    source, inputs = network
    report = check_tiling(
        npu.load(source, precision=precision), inputs, must_fit=False, **WAYS[way]
    )
    assert report.ok, report
    assert not any(output.note for output in report.end_to_end)
    cube = [node for node in report.plan.nodes if node.node.op.unit == "cube"]
    assert all(node.splits for node in cube)
    axes = [split.axis for node in report.plan.nodes for split in node.splits]
    assert any(axis.reduction for axis in axes)
    assert any(axis.has_halo for axis in axes) == any(n.node.op_type == "Conv2D" for n in cube)
    if way == "planner":
        assert all(node.figures.fits for node in cube)


def test_every_cut_of_every_operator_in_onnxs_node_cases():
    from tests.conformance.test_node_cases import CASES as NODE_CASES
    from tests.conformance.test_node_cases import REASONS

    checked, failures = Counter(), []
    for name, case in NODE_CASES.items():
        inputs = list(case.data_sets[0][0])
        if name in REASONS or len(case.model.graph.node) > 1:
            continue
        if checked[case.model.graph.node[0].op_type] >= 4:
            continue
        checked[case.model.graph.node[0].op_type] += 1
        inputs = [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in inputs]
        with warnings.catch_warnings(action="ignore"):
            model = npu.load(case.model, precision="reference")
        for node in make_plan(model, inputs, tiles=1).nodes:
            if not isinstance(node.node.op, Op) or node.node.inserted:
                continue
            for axis in cuttable_axes(node.whole):
                if checked[node.node.op_type, axis.name] < 1 + 3 * axis.has_halo:
                    checked[node.node.op_type, axis.name] += 1
                    report = check_tiling(model, inputs, {axis.name: 2}, nodes=[node.name])
                    failures += [] if report.ok else [(name, report)]
        if checked.total() % 50 == 0:
            jax.clear_caches()
    assert not failures
    assert sum(isinstance(key, tuple) for key in checked) > 200

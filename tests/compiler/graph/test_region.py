import numpy as np
import pytest
from onnx.helper import make_node

import npu_emu as npu
from npu_emu.compiler.graph import OnnxOutput
from npu_emu.compiler.graph.region import as_region
from npu_emu.compiler.graph.rewrite import replace_nodes
from npu_emu.compiler.graph.verify import verify
from npu_emu.runtime.program import Program
from tests.support.oracle import make_model

X = np.float16([1.001, 3.3, 300])
MODEL = make_model(
    [make_node("Mul", ["x", "x"], ["s"], "square"), make_node("Div", ["s", "x"], ["y"], "back")],
    {"x": X},
)


@pytest.mark.parametrize("rounds_each_node", [True, False])
def test_a_region_rounds_after_each_node_or_only_at_its_end(rounds_each_node):
    model = npu.load(MODEL)
    graph = model.lower([X])
    region = as_region("both", graph.nodes, graph.outputs, rounds_each_node=rounds_each_node)
    assert region.op_type == "Mul+RealDiv"
    assert (region.origins, region.onnx_outputs) == (("square", "back"), (OnnxOutput("back", 0),))

    fused, env = replace_nodes(graph, {"square": (), "back": [region]}), {"x": X}
    verify(fused, converted=True)
    Program(fused, model.numerics).run(env)
    with np.errstate(over="ignore"):
        expected = X * X / X if rounds_each_node else X
    np.testing.assert_array_equal(env[graph.outputs[0].name], expected)
    assert np.isinf(expected[2]) == rounds_each_node

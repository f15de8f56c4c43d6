import numpy as np
from onnx import helper

import npu_emu as npu
from npu_emu.plots import plot_errors
from tests.support.oracle import make_model


def test_the_overflowing_node_is_marked_under_its_own_name():
    name, inputs = r"$\area$", {"x": np.float32([300, 512])}
    nodes = [
        helper.make_node("Mul", ["x", "x"], ["area"], name),
        helper.make_node("Sqrt", ["area"], ["y"], "side"),
    ]
    figure = plot_errors(npu.compare(npu.load(make_model(nodes, inputs)), inputs))
    errors, headroom = figure.axes
    assert any(text.get_text().startswith("cause: ") for text in errors.get_legend().texts)
    np.testing.assert_allclose(headroom.lines[1].get_xydata()[0], [0, 65504 / 512**2], rtol=1e-6)
    # Read as mathematics, the name would not render.
    assert figure._repr_png_().startswith(b"\x89PNG")

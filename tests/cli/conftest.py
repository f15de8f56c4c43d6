import numpy as np
import onnx
import pytest

from npu_emu.cli import main
from tests.support import faults


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in a temporary folder; gives the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        return main([*line.split(), *map(str, more)]), *capsys.readouterr()

    return run


@pytest.fixture
def faulty(tmp_path):
    """m.onnx, whose node "exp" overflows on x.npy but not on mild.npy."""
    network, inputs, _ = faults.exp_before_division()
    network.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(network, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", inputs["x"])
    np.save(tmp_path / "mild.npy", inputs["x"] - 12)
    return network, inputs

"""The models whose lowered graphs and outputs are recorded.

`python -m tests.snapshots.cases` records them anew, after a change that is meant to alter them.
"""

import hashlib
import json
from collections import Counter
from pathlib import Path

import numpy as np
from onnx import parser

import npu_emu as npu
from npu_emu import demo
from tests.support.data import data_path
from tests.support.networks import download_minilm, image_input, light_network, token_inputs
from tests.support.oracle import normal

RECORD = Path(__file__).with_name("recorded.json")
SAMPLED_VALUES = 24

CONTROL_FLOW = """
    <ir_version: 9, opset_import: ["": 17]>
    control (float[1, 3, 6, 6] x, bool flag) => (float[] y, float[] picked)
    <float[3, 3, 1, 1] w = {1, 0.5, 0, -1, 0.25, 2, 0, 1, 1}, int64 trips = {3}, bool on = {1},
     float zero = {0}>
    {
        c = Conv(x, w)
        b = If(flag) <then_branch = yes () => (float[] t) { t = Relu(c) },
                      else_branch = no () => (float[] e) { e = Identity(c) }>
        y = Loop(trips, on, b) <body = trip (int64 i, bool go, float[] s) => (bool more, float[] n)
            { more = Identity(go)  m = Conv(s, w)  n = Add(m, c) }>
        positive = Greater(y, zero)
        at = NonZero(positive)
        rows = Transpose(at)
        picked = GatherND(c, rows)
    }
"""


def _control_flow():
    return parser.parse_model(CONTROL_FLOW), {"x": normal(1, 3, 6, 6), "flag": np.array(True)}


def _light(name):
    network = light_network(name)
    return network, image_input(network)


def _face_detector(folder, file):
    image = np.load(data_path("models", folder, "astronaut.npy"))
    return data_path("models", folder, file), [image]


def _cct2():
    folder = data_path("models", "cct2_opset20")
    return folder / "network.onnx", list(np.load(folder / "inputs.npz").values())


OWN = {
    "control_flow": _control_flow,
    "detector": lambda: (demo.detector(), demo.inputs()),
    "sizing_detector": lambda: (demo.sizing_detector(), demo.inputs()),
}
LARGE = {
    "resnet50": lambda: _light("resnet50"),
    "shufflenet": lambda: _light("shufflenet"),
    "minilm": lambda: (download_minilm(), token_inputs(1, 16)),
    "ultraface": lambda: _face_detector("ultraface", "version-RFB-320.onnx"),
    "yunet": lambda: _face_detector("yunet", "yunet_n_320_320.onnx"),
    "cct2": _cct2,
}
MODELS = OWN | LARGE
MODES = {
    "force_fp16": {"soc": "Ascend910B1", "precision": "force_fp16"},
    "force_fp32": {"soc": "Ascend910B1", "precision": "force_fp32"},
    "mixed": {"soc": "Ascend310P3", "precision": "allow_mix_precision"},
    "reference": {"precision": "reference"},
}
MODES = {name: {**options, "fusion": False} for name, options in MODES.items()}


def graph_snapshot(graph):
    """The op types by count, and a digest of every name, layout and dtype."""
    listing = json.dumps([graph.to_dict()["tensors"], list(map(repr, graph.nodes))])
    return {
        "op_types": dict(sorted(Counter(node.op_type for node in graph.nodes).items())),
        "digest": hashlib.sha256(listing.encode()).hexdigest()[:16],
    }


def sampled(array):
    """Evenly spaced elements. Bits depend on the CPU, so a digest would not hold."""
    flat = np.asarray(array, np.float64).ravel()
    return flat[:: max(flat.size // SAMPLED_VALUES, 1)][:SAMPLED_VALUES]


def _record(name):
    network, inputs = MODELS[name]()
    models = {mode: npu.load(network, **options) for mode, options in MODES.items()}
    outputs = {
        key: {"shape": list(y.shape), "values": [f"{value:.6g}" for value in sampled(y)]}
        for key, y in models["force_fp16"](
            inputs if isinstance(inputs, dict) else inputs[0]
        ).items()
    }
    graphs = {mode: graph_snapshot(model.lower(inputs)) for mode, model in models.items()}
    return {"graphs": graphs, "outputs": outputs}


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(_record(name))}" for name in MODELS)
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")

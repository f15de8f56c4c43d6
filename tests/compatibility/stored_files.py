"""What the files under `stored/` were made from.

`python -m tests.compatibility.stored_files FOLDER` writes them for a new format version.
"""

import sys
from pathlib import Path

import numpy as np
import onnx.parser

import npu_emu as npu
from npu_emu import demo, ops, tiling
from tests.support.oracle import normal

CONV = ops.Conv2D(pads=(1, 1, 1, 1))
CONV_INPUTS = [normal(1, 40, 22, 12, dtype=np.float16), normal(24, 40, 3, 3, dtype=np.float16)]
VECTORS = [normal(1000, dtype=np.float16), normal(1000, seed=1, dtype=np.float16)]
SQUARES = [normal(256, 256, dtype=np.float16)] * 2
LEVELS = {"L1": {"M": 128, "N": 128, "K": 128}, "L0": {"K": 64}}
ROWS = normal(2, 2)
SWISH = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 24]>
    gate (float[2, 2] x) => (float[2, 2] y) { y = Swish(x) }""")
DENSE = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
    dense (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}>
    { [layer] y = MatMul(x, w) }""")


def _chain():
    model = npu.load(demo.detector())
    first, _, last = [node.name for node in model.lower(demo.inputs()).nodes if not node.inserted][
        :3
    ]
    return model, demo.inputs(), {"chains": [(first, last)], "tiles": 3}


PLANS = {
    "axes": lambda: (CONV, CONV_INPUTS, {"sizes": {"H": 8}, "ranges": {"K": [(0, 15), (16, 39)]}}),
    "planned": lambda: (CONV, CONV_INPUTS, {"budget": tiling.Budget("Ascend310P3", scratch=1)}),
    "flat": lambda: (ops.Add(), VECTORS, {"flat": tiling.Flat(cores=3, tile_length=128)}),
    "sharded": lambda: (CONV, CONV_INPUTS, {"devices": 4}),
    "chain": _chain,
    "levels": lambda: (ops.MatMulV2(), SQUARES, {"levels": LEVELS}),
}
REPORTS = {
    "comparison": lambda: npu.compare(npu.load(demo.sizing_detector()), demo.inputs()),
    "gradients": lambda: npu.check_gradients(ops.Relu(), [normal(2, 5)]),
    "graph": lambda: npu.load(demo.detector()).lower(demo.inputs()),
    "tiling": lambda: npu.check_tiling(CONV, CONV_INPUTS, tiles=3),
    "conversion": lambda: npu.check_conversion(SWISH, "Ascend310P3"),
    "estimate": lambda: npu.estimate(npu.load(DENSE), ROWS),
    "adaptation": lambda: npu.adapt(SWISH, ROWS, "adapted.onnx"),
    "quantisation": lambda: npu.quantise(DENSE, ROWS, "deploy.onnx"),
}


def make_plan(name):
    subject, inputs, cutting = PLANS[name]()
    return tiling.make_plan(subject, inputs, **cutting)


if __name__ == "__main__":
    npu.use_cpu_devices(4)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in PLANS:
        make_plan(name).save(folder / f"plan_{name}.json")
    for name, report in REPORTS.items():
        report().save(folder / f"report_{name}.json")
    npu.write_golden(ops.Mul(), [normal(2, 5), normal(2, 5, seed=1)], folder / "golden")

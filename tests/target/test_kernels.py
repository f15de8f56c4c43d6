import csv

import numpy as np
import pytest
from onnx import parser

import npu_emu as npu
from npu_emu.target.chips import find_chip

CHIPS = {
    "310": "310",
    "310P": "310P3",
    "310B": "310B1",
    "910": "910A",
    "910B": "910B1",
    "910_93": "910_9391",
}
FLOATS = {"f16": "float16", "f32": "float32", "bf16": "bfloat16"}
# Our operators of these names are not the ones that the table means.
NAMESAKES = {"GemmV2", "QuantBatchMatmul", "QuantConv2D", "RNN", "ResizeD", "ThresholdedRelu"}
LATER = {
    "BoundingBoxEncode",
    "DynamicQuant",
    "RotaryPositionEmbedding",
    "RotaryPositionEmbeddingGrad",
}


def test_the_table_is_the_toolkits(test_data):
    lines = (test_data / "spec/chip_operators.tsv").read_text().splitlines()
    rows = list(csv.DictReader((line for line in lines if line[0] != "#"), delimiter="\t"))
    assert len(rows) > 300
    for row in (row for row in rows if row["device_op"] not in NAMESAKES | LATER):
        op, cell = row["device_op"], ""
        is_anywhere = any(row[column] not in ("none", "=") for column in CHIPS)
        for (column, name), colour in zip(CHIPS.items(), row["mix"], strict=True):
            chip, cell = find_chip(name), cell if row[column] == "=" else row[column]
            is_nowhere = cell == row["ai_cpu"] == "none" and not row["instead"]
            assert chip.lacks(op) == (is_nowhere and is_anywhere), (op, name)
            listed = {FLOATS[word] for word in cell.split(",") if word in FLOATS}
            if listed and row["instead"] != "free":
                own = {dtype.name for dtype in chip.kernel_dtypes(op, "vector")}
                assert own == listed & {d.name for d in chip.architecture.vector_dtypes}, (op, name)
                assert chip.kernels(op).colour[0] == colour


def pooled(op_type, soc, precision):
    network = parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[1, 1, 2, 2] x) => (float[1, 1, 2, 1] y)
        {{ y = {op_type} <kernel_shape = [1, 2]> (x) }}""")
    return npu.load(network, soc, precision)(np.full((1, 1, 2, 2), 1e5, "f"))["y"].max()


def test_a_mode_narrows_what_has_no_float32_kernel_and_origin_falls_to_the_ai_cpu():
    assert pooled("MaxPool", "310P3", "allow_fp32_to_fp16") == 65504
    assert pooled("MaxPool", "910B1", "allow_fp32_to_fp16") == 1e5
    assert pooled("MaxPool", "910B1", "allow_mix_precision") == np.inf
    assert pooled("AveragePool", "310P3", "origin") == 1e5
    with pytest.raises(npu.NpuEmuError, match="no float32 kernel for MaxPoolV3"):
        pooled("MaxPool", "310P3", "origin")


def test_what_a_later_toolkit_or_an_add_on_has_is_not_lacking():
    assert not any(map(find_chip("310P3").lacks, ["DynamicQuant", "RoiAlignRotatedV2", "Invented"]))

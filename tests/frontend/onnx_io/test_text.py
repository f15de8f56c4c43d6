import numpy as np
import onnx
import pytest

import npu_emu as npu

TEXT = """
    <ir_version: 10, opset_import: ["" : 18]>
    GRAP (float[ROWS] INPT) => (float[ROWS] OUTP) <float[1] WGHT = {1}> {
        [NODE] INNR = Add(INPT, WGHT)
        OUTP = Sqrt(INNR)
    }"""
GBK, ESCAPED = "\u5377\u79ef".encode("gbk"), r"\xbe\xed\xbb\xfd"


def renamed(folder, name):
    data = onnx.parser.parse_model(TEXT).SerializeToString()
    (folder / "m.onnx").write_bytes(data.replace(name.encode(), GBK))
    return folder / "m.onnx"


@pytest.mark.parametrize("name", ["GRAP", "ROWS", "INPT", "OUTP", "WGHT", "NODE", "INNR"])
def test_a_name_in_another_encoding_is_escaped(tmp_path, name):
    def shown(other):
        return ESCAPED if other == name else other

    model = npu.load(renamed(tmp_path, name), keep_dtype=shown("NODE"))
    outputs = model({shown("INPT"): np.float32([3, 8])})
    assert outputs[shown("OUTP")].tolist() == [2, 3]
    assert list(model.params) == [shown("WGHT")]


def test_such_an_op_type_is_unsupported(tmp_path):
    with pytest.raises(npu.NpuEmuError, match="not supported"):
        npu.load(renamed(tmp_path, "Sqrt"))

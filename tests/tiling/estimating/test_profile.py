"""A user's op_summary.csv, beside the estimate."""

import csv
import io
import json

import pytest
from onnx import parser

import npu_emu as npu
from npu_emu import ops
from npu_emu.layout import TensorDesc
from npu_emu.tiling.estimating.op_summary import read_op_summary

HEADER = ["Op Name", "OP Type", "Task Type", "Task Duration(us)", "Input Shapes"]
HEADER += ["Input Data Types", "Output Shapes", "Output Formats", "aiv_time(us)"]
ROWS = "256,512"


@pytest.fixture(scope="module")
def model():
    text = """<ir_version: 8, opset_import: ["": 17]>
    g (float16[256, 512] x, float16[512, 512] w) => (float16[256, 512] y) {
        [fc_1] a = MatMul(x, w)
        [act] b = Relu(a)
        [fc_12] c = MatMul(b, w)
        [norm] y = Softmax(c)
    }"""
    return npu.load(parser.parse_model(text), soc="Ascend910B1", fusion=True)


def kernel(name, op_type, time, output=ROWS, format="ND", core="AI_CORE", dtype="FLOAT16"):
    inputs = f"{output};512,512" if "MatMul" in op_type else output
    return [name, op_type, core, time, f'"{inputs}"', dtype, f'"{output}"', format, "N/A"]


def as_text(*rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "op_summary.csv").write_bytes(text.encode())
        return tmp_path / "op_summary.csv"

    return save


@pytest.fixture
def profiled(model, saved):
    return lambda *rows: npu.estimate(model, profile=saved(as_text(HEADER, *rows)))


def times(found):
    return {each.node or each.name: (each.microseconds, each.slow) for each in found.profile}


def test_the_slow_kernel_leads_and_right_ones_are_not_flagged(profiled):
    found = profiled(
        *(kernel("fc_1act", "MatMulV2", time) for time in (900, 11, 12)),
        kernel("fc_12", "MatMulV2", 13, "32,16,16,16", "FRACTAL_NZ"),
        kernel("norm", "SoftmaxV2", 400, core="AI_CPU"),
        kernel("own", "Custom", 5000),
    )
    expected = {"norm": (400, True), "fc_1": (12, False), "fc_12": (13, False)}
    assert times(found) == expected | {"own": (5000, False)}
    first, [row] = found.profile[0], (row for row in found.rows if row.name == "norm")
    assert (first.node, first.estimate) == ("norm", row.microseconds)
    lines = str(found).splitlines()
    assert "1 of the 3 measured" in lines[0]
    assert lines[5].split()[0] == "norm"
    assert "ran on the AI CPU" in lines[5]
    assert json.loads(json.dumps(found.to_dict()))["profile"][0]["slow"] is True


def test_a_frameworks_kernels_match_by_shape_and_equal_layers_by_their_turn(profiled):
    call = "aclnnMatmul_MatMulV3Common_MatMulV3"
    found = profiled(*(kernel(call, "MatMulV3", time) for time in (10, 300, 12, 302)))
    assert times(found) == {"fc_1": (11, False), "fc_12": (301, True)}
    assert "Not in the profile: 1 of" in str(found)


def test_a_conversion_is_not_taken_for_the_node_that_it_serves(profiled):
    found = profiled(kernel("norm", "SoftmaxV2", 12), kernel("fc_1", "Cast", 3))
    assert [each.node for each in found.profile if each.op_type == "Cast"] == [None]


def test_another_dtype_is_remarked_on(profiled):
    [found] = profiled(kernel("fc_12", "MatMulV2", 40, dtype="FLOAT")).profile
    assert found.remark == "ran in float32, estimated in float16"


@pytest.mark.parametrize(("output", "format"), [("2048,512", "ND"), ("32,128,16,16", "FRACTAL_NZ")])
def test_a_profile_of_another_batch_is_refused(profiled, output, format):
    with pytest.raises(npu.NpuEmuError, match="shapes are not those of node 'norm'"):
        profiled(kernel("norm", "SoftmaxV2", 90, output, format))


def two(first, second):
    return HEADER, kernel("a", "Add", first), kernel("b", "Add", second)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + as_text(*two("1234.500", "2.250")),
        "sep=;\n" + as_text(*two("1234,5", "2,25"), delimiter=";"),
        as_text(["Profile"], [], *two("1.234,500", "2,250"), [""] * 9, delimiter=";"),
        as_text(*two("1,234.50", "2.25"), delimiter="\t", lineterminator="\r"),
        as_text(*two("1.2345E+03", " 2.25\t")).replace("Op Name,OP Type", "name, TYPE"),
        as_text(*two("1234.5", "2.25")[:2], *two("", "2.25")[::2]),
    ],
    ids=["BOM", "semicolons", "title", "tabs", "other names", "joined"],
)
def test_a_file_as_a_spreadsheet_saves_it(saved, text):
    runs = read_op_summary(saved(text))
    assert [(run.name, run.microseconds) for run in runs] == [("a", 1234.5), ("b", 2.25)]
    assert runs[0].inputs == ((256, 512),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column is 'Op Name'"),
        ("Op Name,OP Type\na,Add", r"no column is 'Task Duration\(us\)'"),
        (as_text(HEADER), "no kernels"),
        (as_text(*two("1", "N/A")), "line 3: the duration 'N/A'"),
        (as_text(*two("1", "-2")), "line 3: the duration '-2'"),
        (as_text(*two("1,234", "2")), "line 2: the comma in '1,234' may mark decimals"),
        (as_text(*two("1", "2")) + "c,Add,AI_CORE,3", "line 4: it has 4 cells"),
        (as_text(HEADER, kernel("a", "Add", 1, "4x8")), "line 2: .* is no list of shapes"),
    ],
    ids=range(8),
)
def test_a_bad_file_names_its_fault(saved, text, message):
    with pytest.raises(npu.NpuEmuError, match=message):
        read_op_summary(saved(text))


def test_huaweis_own_file(test_data):
    a, path = TensorDesc((4096, 4096), "float32"), test_data / "vectors/op_summary_sample.csv"
    found = npu.estimate(ops.MatMulV2(), [a, a], profile=path)
    [matched] = (each for each in found.profile if each.node)
    assert (matched.runs, matched.microseconds) == (4, pytest.approx(837.05))
    assert sum(each.runs for each in found.profile) == 39

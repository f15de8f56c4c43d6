import numpy as np
import pytest

import npu_emu as npu
from tests.support.dumps import nc1hwc0, tensor, write_dump
from tests.support.faults import step
from tests.support.oracle import make_model, normal, run_onnxruntime

INPUTS = {"x": normal(1, 3, 4, 5)}
NAMES = ["stem/conv.1", "relu", "tanh"]
NETWORK = make_model(
    [
        step("Conv", "x w", NAMES[0]),
        step("Relu", f"@{NAMES[0]}", "relu"),
        step("Tanh", "@relu", "tanh"),
    ],
    INPUTS,
    [f"{name}_out" for name in NAMES],
    {"w": normal(18, 3, 1, 1)},
)
CONV, RELU, TANH = (x.astype(np.float16) for x in run_onnxruntime(NETWORK, INPUTS).values())


def compare(folder):
    return npu.compare(npu.load(NETWORK), INPUTS, dump=folder)


def matches(report):
    return [(entry.node, entry.metrics.agree) for entry in report.device]


def test_dumps_are_matched_by_header_file_name_or_mapping(tmp_path):
    folder = tmp_path / "net/1/0"
    blocked = tensor(nc1hwc0(CONV), "NC1HWC0")
    write_dump(folder / "Conv2D.stem_conv_1.3.7.170", "", [blocked], [tensor(INPUTS["x"])])
    write_dump(folder / "Relu.x.4.170", "fused", [tensor(RELU, "NCHW", original="relu")])
    write_dump(folder / "8213", "", [tensor(TANH.astype("bfloat16"))])
    (folder / "mapping.csv").write_bytes(b"8213,Tanh.tanh.5.7.170\r\n")
    write_dump(folder / "TransData.trans_1.2.7.170", "trans_1", [blocked])
    write_dump(tmp_path / "net/1/10/Relu.relu.4.7.180", "relu", [tensor(-RELU)])
    report = compare(tmp_path)
    assert report.ok
    assert matches(report) == [(name, True) for name in NAMES]
    assert [name.split(".")[1] for name in report.unmatched_dumps] == ["trans_1", "relu"]


def test_a_fused_op_stands_for_its_last_node(tmp_path):
    write_dump(tmp_path / "Conv2D.a.1.1", "stem/conv.1relu", [tensor(nc1hwc0(RELU), "NC1HWC0")])
    assert matches(compare(tmp_path)) == [("relu", True)]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_dump_with_gears_is_matched_and_judged(tmp_path, sign):
    gear = "_ascend_mbatch_batch_1"
    write_dump(tmp_path / f"Conv2D.stem_conv_1{gear}.1.1.7", "", [tensor(CONV)])
    write_dump(tmp_path / "Relu.a.2.1.8", "a", [tensor(sign * RELU, original=f"relu{gear}")])
    write_dump(tmp_path / "Tanh.b.3.1.9", f"tanh{gear}", [tensor(TANH)])
    report = compare(tmp_path)
    assert matches(report) == list(zip(NAMES, [True, sign == 1, True]))
    assert report.ok == (sign == 1)


def write_run(folder, *ops):
    """Each op is a type, a name and its output. Their names do not sort in the order of the run."""
    for task, (op_type, name, output) in enumerate(ops):
        file = f"{op_type}.{name.replace('/', '_').replace('.', '_')}.{task}.1.{998 + task}"
        write_dump(folder / file, name, [output])
    return compare(folder)


def compared(report):
    return [(entry.file.split(".")[0], entry.node, entry.metrics.agree) for entry in report.device]


@pytest.mark.parametrize("faulty", [None, "Tanh", "TransData"])
def test_conversions_that_share_an_origin_count_only_after_its_op(tmp_path, faulty):
    result = -TANH if faulty == "Tanh" else TANH
    converted = -TANH if faulty else TANH
    report = write_run(
        tmp_path,
        ("TransData", "trans_TransData_1", tensor(nc1hwc0(-RELU), "NC1HWC0", original="tanh")),
        ("Tanh", "PartitionedCall_tanh_Tanh_7", tensor(nc1hwc0(result), "NC1HWC0")),
        ("TransData", "trans_TransData_2", tensor(converted, "NCHW", original="tanh")),
    )
    assert compared(report) == [
        ("Tanh", "tanh", faulty != "Tanh"),
        ("TransData", "tanh", not faulty),
    ]
    assert report.ok == (faulty is None)
    assert [name.split(".")[1] for name in report.unmatched_dumps] == ["trans_TransData_1"]


def test_the_conversion_before_a_fused_op_is_not_its_first_nodes_result(tmp_path):
    report = write_run(
        tmp_path,
        ("Cast", "trans_Cast_0", tensor(-CONV, original=NAMES[0])),
        ("Conv2D", "PartitionedCall_stem/conv.1_Conv2D_3relu", tensor(RELU)),
    )
    assert compared(report) == [("Conv2D", "relu", True)]


def test_of_conversions_alone_the_last_is_the_result(tmp_path):
    report = write_run(
        tmp_path,
        ("Cast", "trans_Cast_0", tensor(-RELU, original="tanh")),
        ("TransData", "trans_TransData_1", tensor(TANH, original="tanh")),
    )
    assert compared(report) == [("TransData", "tanh", True)]


@pytest.mark.parametrize(("last", "node", "right"), [("", NAMES[0], CONV), ("relu", "relu", RELU)])
@pytest.mark.parametrize("sign", [1, -1])
def test_of_the_ops_that_a_node_became_the_last_is_the_result(tmp_path, last, node, right, sign):
    report = write_run(
        tmp_path,
        ("Conv2D", "stem/conv.1_Conv2D", tensor(CONV - 1)),
        ("Add", f"stem/conv.1_add{last}", tensor(sign * right)),
    )
    assert compared(report) == [("Add", node, sign == 1)]


def test_integers_from_an_expansion_are_not_a_float_result(tmp_path):
    indices = tensor(np.zeros(TANH.shape, np.int32))
    report = write_run(tmp_path, ("Cast", "PartitionedCall_tanh_Cast_2", indices))
    assert (report.verdict, len(report.unmatched_dumps)) == ("inconclusive", 1)


def test_a_later_step_in_the_same_folder_is_left_out(tmp_path):
    report = write_run(tmp_path, ("Relu", "relu", tensor(RELU)), ("Relu", "relu", tensor(-RELU)))
    assert compared(report) == [("Relu", "relu", True)]


def test_a_device_that_differs_is_the_suspect(tmp_path):
    write_dump(tmp_path / "Relu.relu.1.1", "relu", [tensor(RELU)])
    write_dump(tmp_path / "Tanh.tanh.2.1", "tanh", [tensor(TANH[:, ::-1].copy())])
    report = compare(tmp_path)
    assert (report.ok, report.first_bad) == (False, None)
    assert "first differs at node 'tanh'" in str(report)
    assert "the compiler or the kernel is the suspect" in str(report)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-100],
        lambda data: data[:20],
        lambda data: b"",
        lambda data: b"\x93NUMPY" + data,
        lambda data: data[:8] + b"\xff" * (len(data) - 8),
        lambda data: data.replace(bytes([1, 18, 4, 5]), bytes([1, 99, 4, 5])),
        lambda data: data.replace(bytes([1, 18, 4, 5]), bytes([1, 17, 4, 5])),
    ],
)
def test_a_bad_file_is_named_and_the_others_are_still_compared(tmp_path, damage):
    write_dump(tmp_path / "Relu.relu.1.1", "relu", [tensor(RELU)])
    bad = write_dump(tmp_path / "Tanh.tanh.2.1", "tanh", [tensor(TANH)])
    bad.write_bytes(damage(bad.read_bytes()))
    report = compare(tmp_path)
    assert matches(report) == [("relu", True)]
    assert f"error: {bad}" in str(report)


def test_a_dump_of_another_model_is_inconclusive(tmp_path):
    write_dump(tmp_path / "Add.other.1.1", "other", [tensor(RELU)])
    assert compare(tmp_path).verdict == "inconclusive"

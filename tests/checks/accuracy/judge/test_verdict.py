"""Broken models that must not pass, each beside a healthy one that must."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import npu_emu as npu
from tests.support.data import cases
from tests.support.faults import step
from tests.support.oracle import make_model, normal

CULPRITS = {
    "float16_file_overflows": ("sq_node", "off by"),
    "order_is_the_result": ("s_node", "confuses keys"),
    "scores_beside_boxes": ("sq_node", "[:, :, 4] is off"),
}


def compared(nodes, x, weights=None, outputs=None, **options):
    inputs = {"x": x}
    return npu.compare(npu.load(make_model(nodes, inputs, outputs, weights), **options), inputs)


@pytest.mark.parametrize(
    "folder", cases(lambda root: [root / "verdict_cases" / n for n in CULPRITS], lambda p: p.name)
)
def test_the_shared_cases_fail_for_the_right_reason(folder):
    report = npu.compare(npu.load(folder / "model.onnx"), folder / "input_0.npz")
    node, reason = CULPRITS[folder.name]
    assert (report.verdict, report.first_bad) == ("fail", node)
    assert reason in report.outputs[0].remark


@pytest.mark.parametrize(("offset", "first_bad"), [(0, None), (3000, "shift")])
def test_a_single_score_beside_a_box_is_judged_as_its_own_part(offset, first_bad):
    nodes = [
        step("Add", "x offset", "shift"),
        step("Sub", "@shift offset", "score"),
        step("Mul", "x size", "box"),
        step("Concat", "@box @score", "join", axis=1),
        step("Transpose", "@join", "turn"),
    ]
    weights = {"offset": np.float32(offset), "size": np.float32([[500, 600, 700, 800]])}
    assert compared(nodes, np.float32([[0.4]]), weights).first_bad == first_bad


NORM = [
    step("Mul", "x x", "square"),
    step("ReduceMean", "@square", "mean", axes=[1]),
    step("Sqrt", "@mean", "root"),
    step("Div", "x @root", "norm"),
]


@pytest.mark.parametrize(
    ("dtype", "large", "options"),
    [
        (np.float16, 300, {}),
        (np.float16, 300, {"soc": "Ascend310P3"}),
        (np.float16, 300, {"precision": "reference"}),
        (ml_dtypes.bfloat16, 1e20, {"precision": "must_keep_origin_dtype"}),
    ],
)
def test_a_narrow_file_is_judged_by_a_wide_reference(dtype, large, options):
    x = normal(4, 16)
    assert compared(NORM, x.astype(dtype), **options).ok
    x[2] *= large
    assert compared(NORM, x.astype(dtype), **options).first_bad == "square"


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B1"])
def test_an_overflow_that_moves_an_output_only_a_little_still_fails(soc):
    x = normal(4, 16)
    x[2] *= 1000
    nodes = [*NORM, step("Mul", "@norm gain", "branch"), step("Add", "@branch level", "sum")]
    report = compared(nodes, x, {"gain": np.float32(0.01), "level": normal(4, 16, seed=1)}, soc=soc)
    assert report.outputs[0].metrics.distance < 0.02
    assert report.first_bad == "square"
    assert "an overflow reaches it" in report.outputs[0].remark


def test_rounding_in_a_node_whose_overflow_is_harmless_is_not_laid_to_that_overflow():
    nodes = [
        step("Add", "x mask", "masked"),
        step("Softmax", "@masked", "softmax"),
        step("Mul", "@softmax gain", "gain"),
    ]
    weights = {"mask": np.float32([0] * 14 + [-65500] * 2), "gain": np.float32(50)}
    report = compared(nodes, normal(4, 16) - 50, weights)
    assert (report.ok, report.outputs[0].severity > 0.1) == (True, True)
    assert "does not reach the outputs" in str(report)


def test_an_overflow_in_the_last_node_of_a_narrow_file_fails():
    assert compared(NORM[:1], np.float16([1, 300])).first_bad == "square"


def test_the_states_of_a_loop_in_a_narrow_file_are_widened_too():
    def declare(name, dtype=TensorProto.FLOAT16):
        return helper.make_tensor_value_info(name, dtype, None)

    counters = declare("i", TensorProto.INT64), declare("go", TensorProto.BOOL)
    body = helper.make_graph(
        [step("Mul", "s s", "square")],
        "body",
        [*counters, declare("s")],
        [counters[1], declare("square_out")],
    )
    nodes = [
        helper.make_node("Loop", ["n", "", "x"], ["y"], "loop", body=body),
        step("Log", "y", "log"),
    ]
    assert compared(nodes, np.float16([2, 3]), {"n": np.array(3)}).ok
    assert compared(nodes, np.float16([2, 30]), {"n": np.array(3)}).verdict == "fail"


def test_an_inf_that_the_reference_has_too_is_inconclusive_unless_the_model_was_given_it():
    report = compared([step("Log", "x", "log")], np.float32([0, 2, 3]))
    assert report.verdict == "inconclusive"
    assert "'log' gives inf or NaN in the reference too" in str(report)
    assert compared([step("Neg", "x", "neg")], np.float32([np.inf, 2, 3])).ok


def ranked(keys, k, outputs=("order",), tail=(), **weights):
    top = helper.make_node("TopK", ["x", "k"], ["best", "order"], "top")
    return compared([top, *tail], np.float32(keys), {"k": np.array([k]), **weights}, list(outputs))


NEAR_TIES = np.r_[1, 1.0001, np.linspace(-3, 0.5, 28)]


def test_an_order_that_is_the_result_fails_though_the_same_items_are_picked():
    keys = 30000 + np.r_[np.arange(5) + 40, np.zeros(25)]
    report = ranked(keys, 5)
    assert (report.verdict, report.first_bad) == ("fail", "top")
    rows = {"tail": [step("Gather", "table order", "rows")], "table": normal(30, 8)}
    assert ranked(keys, 5, ["rows_out"], **rows).verdict == "fail"
    assert ranked(keys, 5, ["best"]).verdict == "fail"
    assert ranked(keys - 30000, 5).ok


def test_swapped_near_ties_pass_with_the_reason():
    report = ranked(NEAR_TIES, 5)
    assert report.ok
    assert "swaps only near ties" in str(report)
    assert ranked(NEAR_TIES, 30).ok


def test_one_wrong_argmax_in_hundreds_fails_unless_it_is_a_near_tie():
    nodes, logits = [step("ArgMax", "x", "token", axis=1, keepdims=0)], normal(300, 30)
    logits[7] = NEAR_TIES
    assert compared(nodes, logits).ok
    assert compared(nodes, logits[7:8]).verdict == "inconclusive"
    logits[7] = 30000 + np.linspace(0, 6, 30)
    assert compared(nodes, logits).first_bad == "token"


@pytest.mark.parametrize(("offset", "first_bad"), [(-100, None), (-3000, "shift")])
def test_logits_under_an_offset(offset, first_bad):
    nodes = [step("MatMul", "x w", "head"), step("Add", "@head offset", "shift")]
    weights = {"w": normal(16, 200), "offset": np.float32(offset)}
    report = compared(nodes, normal(1, 3, 16), weights)
    assert report.outputs[0].metrics.cosine > 0.9999
    assert report.first_bad == first_bad


@pytest.mark.parametrize(("offset", "first_bad"), [(0, None), (3000, "shift")])
def test_a_score_that_a_constant_leaves_small_is_its_own_part(offset, first_bad):
    nodes = [
        step("Add", "x offset", "shift"),
        step("Sub", "@shift offset", "back"),
        step("Mul", "@back size", "scale"),
    ]
    weights = {"offset": np.float32([0, 0, 0, 0, offset]), "size": np.float32([640] * 4 + [1])}
    assert compared(nodes, np.float32([0.2, 0.3, 0.6, 0.7, 0.4]), weights).first_bad == first_bad


ARGMAX = [step("ArgMax", "x", "token", axis=1, keepdims=0)]


def test_two_classes_may_tie_but_not_under_an_offset():
    logits = normal(500, 2)
    logits[7] = 0.7, 0.7001
    assert compared(ARGMAX, logits).ok
    assert compared(ARGMAX, logits[7:8]).verdict == "inconclusive"
    logits[7] = 30000, 30004
    assert compared(ARGMAX, logits).verdict != "pass"


def test_a_swap_that_an_inner_rounding_causes_is_no_tie():
    nodes = [
        step("Add", "x offset", "shift"),
        step("Sub", "@shift offset", "back"),
        step("ArgMax", "@back", "token", axis=1, keepdims=0),
    ]
    logits = np.tile(np.linspace(-15, 12, 30, dtype="f"), (300, 1))
    logits[7, :2] = 14.8, 15.2
    report = compared(nodes, logits, {"offset": np.float32(1500)})
    assert (report.verdict, report.first_bad) == ("fail", "shift")


def test_class_0_is_an_answer_and_a_wrong_one_is_not_dropped_among_other_samples():
    zero, other = np.float32([[5, 1, 2]]), np.float32([[1, 5, 2]])
    assert compared(ARGMAX, zero).ok
    nodes = [step("GreaterOrEqual", "x limit", "above")]
    model = npu.load(make_model(nodes, {"x": zero}, weights={"limit": np.float32(3001.5)}))
    report = npu.compare(model, [other * 1000, zero])
    assert report.ok
    assert "The reference gives something on only 1 of the samples." in report.notes
    assert npu.compare(model, [other * 1000, np.float32([[3001.4] * 3])]).verdict == "fail"


def suppressed(scores, offsets=0.0, threshold=0.3001):
    """Boxes that do not overlap, whose scores pass through `offsets`."""
    corners = 20 * np.arange(len(scores), dtype="f")[:, None] + np.float32([1, 1, 11, 11])
    nodes = [
        step("Add", "x offsets", "shift"),
        step("Sub", "@shift offsets", "back"),
        step("NonMaxSuppression", "boxes @back most overlap threshold", "nms"),
        step("Gather", "@nms column", "indices", axis=1),
        step("Gather", "corners @indices", "kept"),
    ]
    weights = {"boxes": corners[None], "corners": corners, "column": np.array(2)}
    weights |= {"most": np.array([100]), "overlap": np.float32([0.5])}
    weights |= {"offsets": np.float32(offsets), "threshold": np.float32([threshold])}
    return compared(nodes, np.float32(scores)[None, None], weights)


@pytest.mark.slow
def test_a_box_may_fall_at_the_threshold_but_the_best_one_may_not_be_lost():
    scores = np.r_[0.95, np.linspace(0.8, 0.5, 18), 0.30012]
    assert suppressed(scores).ok
    assert suppressed(scores[-2:]).verdict == "inconclusive"
    report = suppressed(scores, offsets=[4096] + [0] * 19)
    assert (report.verdict, report.first_bad) == ("fail", "shift")


def test_values_that_a_scatter_puts_back_are_no_set_of_candidates():
    """fp16 shifts the signal by one place, which leaves the same values in another order."""
    nodes = [
        step("NonZero", "x", "found"),
        step("Transpose", "@found", "places"),
        step("GatherND", "x @places", "picked"),
        step("ScatterND", "x @places @picked", "signal"),
        step("ReduceMax", "@signal", "peak"),
        step("Add", "@peak offset", "shift"),
        step("Sub", "@shift offset", "back"),
        step("Floor", "@back", "whole"),
        step("Cast", "@whole", "lag", to=TensorProto.INT64),
        step("Sub", "ramp @lag", "indices"),
        step("Gather", "@signal @indices", "delayed"),
    ]
    x = np.r_[np.tanh(normal(199)), np.float32(1.9)]
    assert compared(nodes, x, {"offset": np.float32(0), "ramp": np.arange(200)}).ok
    weights = {"offset": np.float32(1000), "ramp": np.arange(200)}
    assert compared(nodes, x, weights).verdict == "fail"


@pytest.mark.parametrize(("offset", "verdict"), [(0, "inconclusive"), (60000, "fail")])
def test_a_length_that_is_rounded_the_other_way_is_a_doubt(offset, verdict):
    nodes = [
        step("Add", "x offset", "shift"),
        step("Sub", "@shift offset", "back"),
        step("Ceil", "@back", "frames"),
        step("Cast", "@frames", "length", to=TensorProto.INT64),
        step("Slice", "wave start @length", "speech"),
    ]
    weights = {"offset": np.float32(offset), "wave": normal(80), "start": np.array([0])}
    assert compared(nodes, np.float32([44.01]), weights).verdict == verdict

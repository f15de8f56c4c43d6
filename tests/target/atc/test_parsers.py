from collections import Counter

from npu_emu.target.atc.limits import LEFT_OUT, LIMITS
from npu_emu.target.atc.parsers import parser_table


def test_every_limit_of_the_table_is_checked_or_left_out_on_purpose():
    stated = {row.op_type: Counter(row.limit_kinds) for row in parser_table().values()}
    accounted = {op_type: Counter() for op_type in stated}
    for limit in (*LIMITS, *LEFT_OUT):
        for op_type in limit.op_types.split():
            accounted[op_type][limit.kind] += 1
    assert accounted == stated


def test_opsets_may_have_gaps():
    row = parser_table()["ai.onnx", "GridSample"]
    assert [opset for opset in range(30) if row.takes(opset)] == [11, 16, 17, 18]

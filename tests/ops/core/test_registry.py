from collections import Counter

import npu_emu.frontend  # noqa: F401  (Its parsers import every operator.)
from npu_emu import ops
from npu_emu.ops.core.registry import op_classes


def test_no_operator_inherits_from_another():
    ours = {cls for cls in op_classes().values() if cls.__module__.startswith("npu_emu.")}
    assert len(ours) > 170
    assert [cls for cls in ours if ours.intersection(cls.__mro__[1:])] == []


def test_each_name_has_one_operator():
    classes = ops.Op.__subclasses__()
    for cls in classes:
        classes += cls.__subclasses__()
    ours = {cls for cls in classes if cls.__module__.startswith("npu_emu.")}
    assert [name for name, count in Counter(c.__name__ for c in ours).items() if count > 1] == []

from dataclasses import dataclass

import numpy as np
import pytest

from npu_emu import NpuEmuError, tiling
from npu_emu.ops.core.calling import grouped
from npu_emu.ops.core.cuts import free_cuts
from npu_emu.ops.core.mixins import WithLists, WithUnusedOutputs

X = np.float32([1, 2, 3, 4])


@dataclass(frozen=True)
class Affine(WithUnusedOutputs):
    """Gives y, an unused output, and x again."""

    def compute(self, x, scale=None, shift=None):
        return x * (1 if scale is None else scale) + (0 if shift is None else shift), x

    def unused_outputs(self, *inputs):
        return (1,)

    def cuts(self, *inputs):
        return free_cuts([0], [at for at, x in enumerate(inputs) if x], (0, 1))


@dataclass(frozen=True)
class SumOfLists(WithLists):
    list_lengths: tuple[int, ...] = ()

    input_names = ("added", "factor", "taken")
    list_inputs = (0, 2)

    def compute(self, *row):
        added, factor, taken = [*grouped(row, self.list_lengths, self.list_inputs), None, None][:3]
        return sum(added) * (1 if factor is None else factor) - sum(taken or ())


def test_an_input_is_given_by_its_name_and_an_unused_output_is_none():
    y, unused, x = Affine()(X, shift=X * 10)
    assert (y.data.tolist(), unused, x.data.tolist()) == ([11, 22, 33, 44], None, [1, 2, 3, 4])


def test_a_plan_takes_and_gives_what_a_call_does():
    inputs = {"x": X, "shift": X * 10}
    y, unused, _ = tiling.make_plan(Affine(), inputs, tiles=2).run(inputs)
    assert (y.data.tolist(), unused) == ([11, 22, 33, 44], None)


@pytest.mark.parametrize(
    ("named", "message"),
    [({"offset": X}, "unknown input 'offset'; choose from x, scale, shift"), ({"x": X}, "twice")],
)
def test_a_wrong_name_is_refused(named, message):
    with pytest.raises(NpuEmuError, match=message):
        Affine()(X, **named)


@pytest.mark.parametrize(
    ("inputs", "named", "times"),
    [
        ([X], {}, 1),
        ([[X]], {}, 1),
        ([[X, X, X], np.float32(2)], {}, 6),
        ([[X, X, X]], {"taken": [X, X]}, 1),
        ([X, None, []], {}, 1),
    ],
)
def test_a_list_input_takes_a_list_or_one_tensor(inputs, named, times):
    assert SumOfLists()(*inputs, **named).data.tolist() == (times * X).tolist()

import numpy as np
import pytest

from npu_emu._jax import jit


def test_this_xla_takes_every_option():
    assert jit.accepted_options(jit.CPU_OPTIONS) == jit.CPU_OPTIONS


@pytest.mark.parametrize("refused", [{"xla_no_such_option": 1}, {"xla_cpu_use_acl": "a word"}])
def test_an_option_that_xla_refuses_is_dropped_and_the_rest_stay(refused, monkeypatch):
    known = dict(jit.CPU_OPTIONS)
    monkeypatch.setattr(jit, "CPU_OPTIONS", known | refused)
    assert jit.accepted_options(jit.CPU_OPTIONS) == known
    assert jit.tuned_jit(lambda x: x + 1)(np.float32(1)) == 2

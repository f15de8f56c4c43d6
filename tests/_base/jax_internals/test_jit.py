import gc
import weakref

import jax
import numpy as np
import pytest

from npu_emu._base.jax_internals import jit


def test_this_xla_takes_every_option():
    assert jit.accepted_options(jit.CPU_OPTIONS) == jit.CPU_OPTIONS


@pytest.mark.parametrize("refused", [{"xla_no_such_option": 1}, {"xla_cpu_use_acl": "a word"}])
def test_an_option_that_xla_refuses_is_dropped_and_the_rest_stay(refused, monkeypatch):
    known = dict(jit.CPU_OPTIONS)
    monkeypatch.setattr(jit, "CPU_OPTIONS", known | refused)
    assert jit.accepted_options(jit.CPU_OPTIONS) == known
    assert jit.tuned_jit(lambda x: x + 1)(np.float32(1)) == 2


@pytest.mark.parametrize("transform", [lambda f: f, jax.make_jaxpr], ids=["called", "traced"])
def test_old_traces_are_freed_and_recent_ones_reused(transform, monkeypatch):
    def function(size, x):
        table = np.ones(size, np.float32)
        tables.append(weakref.ref(table))
        return x + table

    monkeypatch.setattr(jit, "TRACES_KEPT", 4)
    tables, tuned = [], jit.tuned_jit(function, (0,))
    for size in [*range(20, 30), 28, 29]:
        transform(lambda x, size=size: tuned(size, x))(np.float32(1))
    gc.collect()
    assert [table() is not None for table in tables] == [False] * 8 + [True] * 2

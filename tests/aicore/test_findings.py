"""A planted fault of each kind is found, and its mended twin is clean."""

import numpy as np
import pytest

from npu_emu import NpuEmuError, aicore
from npu_emu._base import limits
from npu_emu.aicore import language as asc
from npu_emu.layout import TensorDesc

X, Y = np.arange(256, dtype="f4"), TensorDesc([256], "f4")


def sync(event):
    asc.set_flag(event)
    asc.wait_flag(event)


def tile(count=64, at=0):
    return asc.local_tensor("VECCALC", at, count, "f4")


def loaded(x, count=64, size=64):
    asc.data_copy(local := tile(size), x, count)
    sync("MTE2_V")
    return local


def store(y, local, count=64):
    sync("V_MTE3")
    asc.data_copy(y, local, count)


def compute_before_the_load(x, y, fault):
    asc.data_copy(local := tile(), x, 64)
    sync("MTE2_MTE3" if fault else "MTE2_V")
    asc.exp(local, local, 64)


def load_over_a_store(x, y, fault):
    store(y, local := loaded(x))
    sync("V_MTE2" if fault else "MTE3_MTE2")
    asc.data_copy(local, x, 64)


def cores_write_one_place(x, y, fault):
    store(y[asc.get_block_idx() * (32 if fault else 64)], loaded(x))


def core_reads_what_another_writes(x, y, fault):
    own = asc.get_block_idx()
    store(y[64 * own], loaded(x))
    asc.pipe_barrier() if fault else asc.sync_all()
    if own:
        asc.data_copy(tile(at=256), y, 64)


def cores_share_a_cache_line(x, y, fault):
    y.set_value(asc.get_block_idx() * (1 if fault else 32), 1)


def sum_of_a_tail(x, y, fault):
    local, out = loaded(x, 56), tile(8, 512)
    asc.duplicate(out, 0, 8)
    asc.reduce_sum(out, local, tile(64, 1024), 64 if fault else 56)
    store(y, out, 8)


def branch_on_unwritten(x, y, fault):
    loaded(x, 56).get_value(56 if fault else 55)


def atomics_into_unwritten(x, y, fault):
    asc.set_atomic_add()
    local = loaded(x)
    store(y if fault else x[64], local)
    asc.set_atomic_none()


def past_global_memory(x, y, fault):
    loaded(x[200 if fault else 192])


def past_a_buffer(x, y, fault):
    loaded(x, 64, 56 if fault else 64)


def off_a_block(x, y, fault):
    local = loaded(x)
    asc.exp(tile(at=512), local[4 if fault else 8], 8)


def twice_the_ub(x, y, fault):
    asc.TPipe().queue("VECIN", 2, (192 if fault else 96) << 10)


def too_many_events(x, y, fault):
    asc.TPipe().queue("VECIN", 9 if fault else 8, 32)


def wait_for_nothing(x, y, fault):
    asc.set_flag("MTE2_V", 0)
    asc.wait_flag("MTE2_V", 0)
    if fault:
        asc.wait_flag("MTE2_V", 1)


def no_free_tensor(x, y, fault):
    queue = asc.TPipe().queue("VECIN", 2, 256)
    for _ in range(3):
        local = queue.alloc_tensor("f4")
        if not fault:
            queue.free_tensor(local)


def one_core_skips_the_meeting(x, y, fault):
    if not (fault and asc.get_block_idx()):
        asc.sync_all()


def flag_set_twice(x, y, fault):
    for call in asc.set_flag, asc.wait_flag:
        call("MTE2_V", 0)
        call("MTE2_V", 0 if fault else 1)


def flag_left_raised(x, y, fault):
    asc.set_flag("MTE2_V")
    if not fault:
        asc.wait_flag("MTE2_V")


def too_many_repeats(x, y, fault):
    asc.duplicate(tile(64 * 256), 0, 64, 256 if fault else 255, 1, 8)


def cast_with_no_such_mode(x, y, fault):
    asc.cast(tile(at=512).reinterpret_cast("i4"), loaded(x), "none" if fault else "rint", 64)


def into_nz_within_ub(x, y, fault):
    how = asc.Nd2NzParams(1, 8, 8, 0, 8, 8)
    asc.data_copy(tile(at=512), loaded(x) if fault else x, how)


FAULTS = {
    compute_before_the_load: ("race", 1, "no MTE2_V event between lines"),
    load_over_a_store: ("race", 1, "no MTE3_MTE2 event between lines"),
    cores_write_one_place: ("race", 2, "bytes 128 to 256 of argument 1"),
    core_reads_what_another_writes: ("race", 2, "nothing orders it"),
    cores_share_a_cache_line: ("race", 2, "cache line"),
    sum_of_a_tail: ("uninitialised", 1, "32 bytes"),
    branch_on_unwritten: ("uninitialised", 1, "the scalar unit"),
    atomics_into_unwritten: ("uninitialised", 1, "clear them first"),
    past_global_memory: ("bounds", 1, "bytes 800 to 1,056 of argument 0, which has 1,024"),
    past_a_buffer: ("bounds", 1, "which has 224"),
    off_a_block: ("alignment", 1, "off a multiple of 32"),
    twice_the_ub: ("capacity", 1, "which has 196,608"),
    too_many_events: ("capacity", 1, "8 events"),
    wait_for_nothing: ("hang", 1, "no SetFlag raises MTE2_V 1"),
    no_free_tensor: ("hang", 1, "a FreeTensor is missing"),
    one_core_skips_the_meeting: ("hang", 2, "never all set"),
    flag_set_twice: ("misuse", 1, "still raised"),
    flag_left_raised: ("misuse", 1, "no WaitFlag lowers"),
    too_many_repeats: ("misuse", 1, "8 bits"),
    cast_with_no_such_mode: ("misuse", 1, "only the modes"),
    into_nz_within_ub: ("unsupported", 1, "only from global memory"),
}


@pytest.mark.parametrize("kernel", FAULTS, ids=lambda kernel: kernel.__name__)
def test_a_planted_fault_is_found_and_its_twin_is_clean(kernel):
    kind, blocks, words = FAULTS[kernel]
    assert aicore.run(kernel, X, Y, False, blocks=blocks).findings == []
    run = aicore.run(kernel, X, Y, True, blocks=blocks)
    assert not run.ok
    assert {(finding.kind, finding.file) for finding in run.findings} == {(kind, __file__)}
    assert words in run.findings[0].message


def test_repeats_fold_into_one_finding():
    [finding] = aicore.run(compute_before_the_load, X, Y, True, blocks=5).findings
    first = compute_before_the_load.__code__.co_firstlineno
    assert (finding.other.line, finding.line, finding.count) == (first + 1, first + 3, 5)


def test_unwritten_lanes_that_reach_no_result_are_no_fault():
    def kernel(x, y):
        asc.exp(local := tile(at=512), loaded(x, 56), 64)
        store(y, local, 56)

    run = aicore.run(kernel, X / 256, Y)
    assert run.ok
    assert run.unwritten == [0, 200]


def test_without_auto_sync_the_vector_unit_needs_barriers():
    def kernel(x, has_barrier):
        asc.exp(local := loaded(x), local, 64)
        if has_barrier:
            asc.pipe_barrier("V")
        asc.ln(local, local, 64)

    assert aicore.run(kernel, X, False).ok
    assert aicore.run(kernel, X, True, auto_sync=False).ok
    [finding] = aicore.run(kernel, X, False, auto_sync=False).findings
    assert "no PipeBarrier<PIPE_V>" in finding.message


def test_an_endless_kernel_is_refused(monkeypatch):
    def kernel():
        while True:
            sync("MTE2_V")

    monkeypatch.setattr(limits, "KERNEL_INSTRUCTIONS", 1000)
    with pytest.raises(NpuEmuError, match="more than 1,000 calls"):
        aicore.run(kernel)


def test_the_callers_arrays_stay_as_they_are():
    x = X.copy()
    run = aicore.run(atomics_into_unwritten, x, Y, False)
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(run.arrays[0][64:128], X[:64] + X[64:128])

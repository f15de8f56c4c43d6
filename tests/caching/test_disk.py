import os

import jax
import pytest

from npu_emu.caching import DiskCache


@pytest.fixture
def calls():
    return []


@pytest.fixture
def double(folder, calls):
    return DiskCache("doubles", limit=40)(lambda x: calls.append(x) or 2 * x)


def test_a_result_is_computed_once(double, calls):
    assert [double(1), double(2), double(1)] == [2, 4, 2]
    assert calls == [1, 2]


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-3], lambda b: b[:9] + bytes([b[9] ^ 1]) + b[10:]]
)
def test_a_damaged_entry_is_replaced(double, calls, folder, damage):
    double(21)
    [entry] = (folder / "doubles").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [double(21), double(21)] == [42, 42]
    assert calls == [21, 21]


def test_a_folder_that_cannot_be_written_is_only_a_miss(double, calls, folder):
    folder.touch()
    assert [double(1), double(1)] == [2, 2]
    assert calls == [1, 1]


def test_a_result_that_cannot_be_pickled_leaves_no_file(folder):
    assert DiskCache("closures", limit=1)(lambda x: lambda: x)(3)() == 3
    assert not folder.exists()


def test_the_oldest_entries_go(double, calls, folder):
    double(0)
    [oldest] = (folder / "doubles").iterdir()
    os.utime(oldest, (0, 0))
    for x in range(1, 300):
        double(x)
    assert not oldest.exists()
    assert len(list(oldest.parent.iterdir())) <= 40 + 64
    assert (double(299), len(calls)) == (598, 300)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("jax_compilation_cache_dir", None),
        ("jax_compilation_cache_dir", "gs://bucket/cache"),
        ("jax_enable_compilation_cache", False),
        ("jax_debug_nans", True),
    ],
)
def test_it_follows_the_settings_of_jax(double, folder, setting, value):
    before = jax.config.values[setting]
    jax.config.update(setting, value)
    try:
        assert double(1) == 2
    finally:
        jax.config.update(setting, before)
    assert not folder.exists()

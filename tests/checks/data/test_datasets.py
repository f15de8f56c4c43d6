import numpy as np
import pytest

import npu_emu as npu
from npu_emu.checks.data.datasets import Dataset, Unusable
from npu_emu.frontend.onnx_io.tensors import Declared

A, B = (Declared(name, np.dtype("float32"), (2,)) for name in "ab")
ONES, TWOS = np.ones(2, "f"), np.full(2, 2, "f")


def contents(declared, inputs):
    return [
        sample.cause if isinstance(sample, Unusable) else [x[0] for x in sample.feeds.values()]
        for sample in Dataset(declared, inputs)
    ]


@pytest.mark.parametrize(
    ("declared", "inputs", "expected"),
    [
        ([A], ONES, [[1]]),
        ([A], [ONES], [[1]]),
        ([A], [ONES, TWOS], [[1], [2]]),
        ([A], iter([{"a": ONES}, (TWOS,)]), [[1], [2]]),
        ([A, B], [ONES, TWOS], [[1, 2]]),
        ([A, B], [[1.0, 1.0], [2.0, 2.0]], [[1, 2]]),
        ([A, B], [(ONES, TWOS), (TWOS, ONES)], [[1, 2], [2, 1]]),
        ([], [], [[]]),
    ],
)
def test_one_sample_is_told_from_many(declared, inputs, expected):
    assert contents(declared, inputs) == expected


def test_a_folder_is_read_in_natural_order_without_what_is_no_sample(tmp_path):
    (tmp_path / "类别").mkdir()
    np.savez(tmp_path / "类别/10.npz", a=3 * ONES)
    TWOS.tofile(tmp_path / "10.BIN")
    np.save(tmp_path / "9.npy", ONES)
    for stray in ("labels.txt", "._9.npy"):
        (tmp_path / stray).write_text("no array")
    assert contents([A], str(tmp_path)) == [[1], [2], [3]]


def test_each_input_may_have_a_folder_whose_files_pair_by_name(tmp_path):
    for name, array in {"a/1": ONES, "a/2": ONES, "a/3": TWOS, "b/1": TWOS, "b/3": ONES}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name, array)
    first, missing, last = contents([A, B], tmp_path)
    assert (first, last) == ([1, 2], [2, 1])
    assert "also needs the input 'b'" in missing
    assert contents([A, B], {"a": tmp_path / "b", "b": ONES}) == [[2, 1], [1, 1]]


def test_linked_folders_are_walked_and_a_loop_ends(tmp_path):
    for name, array in {"set/1": ONES, "elsewhere/2": TWOS}.items():
        (tmp_path / name).parent.mkdir()
        np.save(tmp_path / name, array)
    (tmp_path / "set/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "set")
    assert contents([A], tmp_path / "set") == [[1], [2]]


@pytest.mark.parametrize("name", ["2.heic", "2.pt", "2.npy.gz", "2"])
def test_a_sample_of_an_unknown_kind_is_not_passed_over(tmp_path, name):
    np.save(tmp_path / "1.npy", ONES)
    for file in name, "README", "labels.json", "model.onnx":
        (tmp_path / file).write_bytes(bytes(8))
    first, cause = contents([A], tmp_path)
    assert (first, f"{name} is not a .npy" in cause) == ([1], True)


def test_a_sample_beside_the_folders_of_the_inputs_is_refused(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "1.npy", ONES)
    np.savez(tmp_path / "2.npz", a=ONES, b=ONES)
    with pytest.raises(npu.NpuEmuError, match=r"2\.npz lies outside"):
        Dataset([A, B], tmp_path)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(npu.NpuEmuError, match=r"holds no \.npy"):
        Dataset([A], tmp_path)


def test_a_generator_can_be_passed_over_twice():
    with Dataset([A], iter([ONES, TWOS])).repeatable() as samples:
        assert [[s.feeds["a"][0] for s in samples] for _ in range(2)] == [[1, 2]] * 2

import shlex

import ml_dtypes
import numpy as np
import pytest

from npu_emu import NpuEmuError, NpuEmuWarning
from npu_emu.checks.data.inputs import read_samples
from npu_emu.frontend.onnx_io.tensors import Declared

X = Declared("x", np.dtype(np.float32), ("batch", 2))


def test_further_members_are_announced_for_inputs_and_refused_for_outputs(tmp_path):
    np.savez(tmp_path / "s.npz", x=[[1.0, 2.0]], source="cat.jpg")
    with pytest.warns(NpuEmuWarning, match="also holds 'source'"):
        [sample] = read_samples([X], [str(tmp_path / "s.npz")])
    assert {name: array.tolist() for name, array in sample.items()} == {"x": [[1, 2]]}
    with pytest.raises(NpuEmuError, match=r"unknown output in .* 'source'"):
        read_samples([X], [str(tmp_path / "s.npz")], role="output")


def test_a_misspelt_member_does_not_leave_a_default_in_its_place(tmp_path):
    np.savez(tmp_path / "s.npz", x=[[1.0, 2.0]], gian=[3.0])
    gain = Declared("gain", X.dtype, (1,), has_default=True)
    with pytest.raises(NpuEmuError, match=r"holds 'gian'.* name it 'gain'"):
        read_samples([X, gain], [str(tmp_path / "s.npz")])


def test_an_empty_archive_is_refused(tmp_path):
    np.savez(tmp_path / "s.npz")
    with pytest.raises(NpuEmuError, match="holds no arrays"):
        read_samples([X], [str(tmp_path / "s.npz")], role="output")


def test_the_batch_of_packed_raw_data(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes([0x21, 0x43]))
    packed = Declared("x", np.dtype(ml_dtypes.int4), ("batch", 2))
    with pytest.raises(NpuEmuError, match="--input_shape x:2,2"):
        read_samples([packed], [str(tmp_path / "x.bin")])
    [sample] = read_samples([Declared("x", packed.dtype, (2, 2))], [str(tmp_path / "x.bin")])
    assert sample["x"].tolist() == [[1, 2], [3, 4]]


def test_the_flag_that_is_advised_can_be_pasted():
    with pytest.raises(NpuEmuError) as caught:
        read_samples([Declared("it's $x", None, None)], [])
    assert shlex.split(str(caught.value).partition("; add ")[2]) == ["--input", "it's $x=FILE"]

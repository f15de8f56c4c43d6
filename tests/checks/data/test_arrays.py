import resource
import zipfile

import numpy as np
import pytest

from npu_emu import NpuEmuError, read_tensor
from npu_emu.checks.data.arrays import read_array, write_arrays

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("size", [500, 500_000])
def test_a_disk_that_fills_leaves_the_old_file(tmp_path, size):
    np.save(tmp_path / "y.npy", X)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 * size, limits[1]))
    try:
        with pytest.raises(NpuEmuError, match="cannot write"):
            write_arrays(tmp_path, {"y": np.ones(size, np.float32)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [np.load(path).tolist() for path in tmp_path.iterdir()] == [X.tolist()]


@pytest.mark.parametrize("array", [X.T, X[:, ::2], X[0, 1], X[:0], X > 2, X.astype("bfloat16")])
def test_numpy_reads_what_is_written(tmp_path, array):
    assert np.load(write_arrays(tmp_path, {"y": array})["y"]).tolist() == array.tolist()


@pytest.mark.parametrize("dtype", [">f2", ">f8", ">i4", ">u8"])
def test_a_big_endian_file_gives_its_values(tmp_path, dtype):
    np.savez(tmp_path / "x.npz", x=np.asfortranarray(X, dtype))
    array = read_array(tmp_path / "x.npz")
    assert array.dtype.isnative
    assert array.tolist() == X.tolist()


@pytest.mark.parametrize("dtype", [">f4", np.dtype(">f4")])
def test_raw_data_is_not_read_in_another_byte_order_than_is_asked_for(tmp_path, dtype):
    X.astype(dtype).tofile(tmp_path / "x.bin")
    with pytest.raises(NpuEmuError, match="little-endian"):
        read_tensor(tmp_path / "x.bin", origin_shape=X.shape, dtype=dtype)


@pytest.mark.parametrize("member", ["source", "labels", "notes.txt"])
def test_a_member_that_is_no_array_of_numbers_matters_only_if_it_is_asked_for(tmp_path, member):
    path = tmp_path / "sample.npz"
    np.savez(path, x=X, source="cat.jpg", labels={"cat": 1})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "text")
    assert read_array(path, "x").tolist() == X.tolist()
    with pytest.raises(NpuEmuError, match=f"'{member}' in .*sample.npz"):
        read_array(path, member)

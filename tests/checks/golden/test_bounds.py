"""Goldens whose bounds come from the formula and the data."""

import json
import shutil
from functools import partial

import numpy as np
import pytest

import npu_emu as npu
from npu_emu.layout import TensorDesc
from tests.compatibility.test_stored_files import STORED
from tests.support import kernels
from tests.support.golden import Folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    inputs = {"gamma": TensorDesc([72], "fp16"), "x": TensorDesc((21, 72), "fp16")}
    path = tmp_path_factory.mktemp("norm")
    return Folder(path, kernels.UserRmsNorm(), inputs, gradients=False)


def verify(folder, how, **options):
    return folder.verify("output", partial(kernels.rms_norm, how), **options)


def test_a_norms_seeded_rows_reach_its_epsilon_and_overflow_their_squares(folder):
    squares = np.square(folder.read("input")[0].astype(float))
    assert squares.mean(-1).min() < 3e-6
    assert squares.sum(-1).max() > 65504
    assert verify(folder, "16-bit steps").ok
    [failure] = verify(folder, "no epsilon").failures
    assert "a missing term" in failure.cause


def test_a_tolerance_replaces_the_bounds(folder):
    report = verify(folder, "padded length", rtol=0.5)
    assert (report.ok, report.results[0].rtol) == (True, 0.5)
    with pytest.raises(npu.NpuEmuError, match="leave out rtol"):
        verify(folder, "", rtol=0.5, standard="A")


@pytest.mark.parametrize("standard", "ABC")
def test_standards(folder, standard):
    assert f"meet standard {standard}" in str(verify(folder, "", standard=standard))
    report = verify(folder, "padded length", standard=standard)
    assert f"Broken: standard {standard}: the " in str(report)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["standard"] == standard


def test_a_fault_that_a_standard_accepts_is_remarked_on(folder):
    def kernel(x, gamma):
        [y] = kernels.rms_norm("", x, gamma)
        y[3, 4] += 0.05
        return [y]

    report = folder.verify("output", kernel, standard="A")
    assert report.ok
    assert "further off than rounding explains" in str(report)


def test_float64_keeps_its_fixed_tolerance(tmp_path):
    folder = Folder(tmp_path, npu.ops.Exp(), [np.linspace(0, 1, 9)], gradients=False)
    assert folder.verify("output", lambda x: [np.exp(x)]).ok
    assert not folder.verify("output", lambda x: [np.exp(x) * (1 + 1e-8)]).ok


def test_a_standard_on_data_of_the_first_release_says_what_it_lacks():
    report = npu.verify_golden(
        STORED / "version_1/golden", STORED / "version_1/golden", standard="C"
    )
    assert report.ok
    assert "no float64 result" in str(report)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:200]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: np.savez(path, **{**np.load(path), "noise": np.ones(3)}), "does not belong"),
    ],
)
def test_damaged_bounds(folder, tmp_path, damage, message):
    copy = shutil.copytree(folder.golden, tmp_path / "copy")
    damage(copy / "bounds_output_y.npz")
    with pytest.raises(npu.NpuEmuError, match=message):
        npu.verify_golden(copy, copy)

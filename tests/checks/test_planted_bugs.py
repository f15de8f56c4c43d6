"""The bugs of `tests.support.kernels` against the checks, on the checks' own seeded data."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import npu_emu as npu
from npu_emu.layout import TensorDesc
from tests.support.golden import Folder
from tests.support.kernels import FAMILIES

pytestmark = pytest.mark.slow

DTYPES = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16}
SEEDS = range(5)
BUGS = sum(len(family.forward_bugs + family.backward_bugs) for family in FAMILIES.values())

# docs/judging.md lists these.
MAY_PASS = {
    "fp16": {"erf for tanh"},
    "bf16": {"erf for tanh", "unbiased variance"},
}


def wrong_verdicts(family, dtype, seed, path):
    """The right kernels that are flagged, and the bugs that some check passes."""
    descs = [TensorDesc(shape, dtype) for shape in family.shapes]
    folder, passes = Folder(path, family.op, descs, seed=seed), []
    for how in family.right + family.forward_bugs:
        passes.append((how, folder.verify("output", partial(family.forward, how)).ok))
    for how in family.right + family.backward_bugs:
        backward = partial(family.backward, how)
        passes.append((how, folder.verify("gradient", backward).ok))
        passes.append((how, npu.check_gradients(family.op, descs, backward, seed=seed).ok))
    return {how for how, ok in passes if ok != (how in family.right)}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FAMILIES)
def test_bugs_are_caught_and_right_kernels_pass(name, dtype, tmp_path):
    assert BUGS >= 40
    assert len(MAY_PASS[dtype]) <= 0.1 * BUGS
    for seed in SEEDS:
        found = wrong_verdicts(FAMILIES[name], DTYPES[dtype], seed, tmp_path / str(seed))
        print(f"{name}, {dtype}, seed {seed}: missed {sorted(found)} of {BUGS} in all")
        assert found <= MAY_PASS[dtype], f"seed {seed}"


@pytest.mark.parametrize("dtype", DTYPES)
def test_right_attention_passes_on_sharp_scores(dtype, tmp_path):
    family = FAMILIES["attention"]
    for seed in SEEDS:
        rng, deviation = np.random.default_rng(seed), (2, 3, 4, 6, 8)[seed]
        sizes = zip((deviation, deviation, 1), family.shapes)
        inputs = [
            (size * rng.standard_normal(shape)).astype(DTYPES[dtype]) for size, shape in sizes
        ]
        folder = Folder(tmp_path / str(seed), family.op, inputs, seed=seed)
        for how in (*family.right, "no delta"):
            backward = partial(family.backward, how)
            reports = [
                folder.verify("gradient", backward),
                npu.check_gradients(family.op, inputs, backward, seed=seed),
            ]
            assert [report.ok for report in reports] == [how in family.right] * 2, reports
            assert folder.verify("output", partial(family.forward, how)).ok

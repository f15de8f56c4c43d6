"""Files that a release wrote open whole, and today's reports still have all that those had."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import npu_emu as npu
from npu_emu import tiling
from tests.compatibility.stored_files import PLANS, REPORTS

STORED = Path(__file__).parent / "stored"


def stored(pattern):
    """One case for each such file, of every release."""
    paths = sorted(STORED.glob(f"*/{pattern}"))
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}-{p.stem}")


def assert_includes(actual, expected, place=""):
    """Every key and value of `expected` is in `actual`, which may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_includes(actual[key], value, f"{place}/{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), place
        for index, (a, b) in enumerate(zip(actual, expected)):
            assert_includes(a, b, f"{place}/{index}")
    else:
        assert actual == (pytest.approx(expected) if type(expected) is float else expected), place


def key_paths(content, place=""):
    if isinstance(content, list):
        return {path for item in content for path in key_paths(item, place)}
    if not isinstance(content, dict):
        return set()
    inner = (key_paths(value, f"{place}/{key}") for key, value in content.items())
    return {f"{place}/{key}" for key in content}.union(*inner)


@stored("plan_*.json")
def test_a_stored_plan_opens_with_the_same_tiles_and_figures(path):
    subject, inputs, _ = PLANS[path.stem.removeprefix("plan_")]()
    old, opened = json.loads(path.read_text()), tiling.load_plan(path, subject, inputs).to_dict()
    for node in old["nodes"]:
        for key in {"microseconds", "error", "units", "bound_by"} & node["derived"].keys():
            del node["derived"][key]  # The time model is free to improve, but keeps its keys.
            assert key in opened["nodes"][0]["derived"]
        if node["derived"].get("op_type") == "GatherV2":  # Its table was wrongly counted in UB.
            del node["derived"]["buffers"]["UB"]["x0"], node["derived"]["fullest"]
        if node["derived"].get("tiles") == 1:  # These depend on the request, which no file holds.
            del node["derived"]["notes"], node["derived"]["core_balance"]
    assert_includes(opened["nodes"], old["nodes"])
    assert_includes(opened["budget"], old["budget"])
    assert opened["ok"] or not old.get("must_fit")
    assert opened["must_fit"] == old.get("must_fit", False)  # Version 1 never asked for that.


@stored("report_*.json")
def test_a_report_has_every_key_of_a_stored_one(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = json.loads(path.read_text())
    new = json.loads(json.dumps(REPORTS[path.stem.removeprefix("report_")]().to_dict()))
    assert key_paths(old) - key_paths(new) == set()
    for key in ("format", "verdict", "first_bad"):
        assert new.get(key) == old.get(key)


@stored("golden")
def test_a_stored_manifest_judges_results(path, tmp_path):
    results = Path(shutil.copytree(path, tmp_path / "results"))
    assert npu.verify_golden(path, results).ok
    [output] = results.glob("output_*.bin")
    (np.fromfile(output, np.float32) * 1.01).tofile(output)
    assert not npu.verify_golden(path, results).ok

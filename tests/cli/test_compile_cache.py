import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from jax.experimental.compilation_cache import compilation_cache
from onnx.helper import make_node

from tests.support.oracle import make_model

ONES = {"x": np.ones(1, np.float32)}


@pytest.fixture
def damaged(cli, faulty, tmp_path):
    """A cache of one command's entries, cut short; gives the entries and a way to run it again."""
    before = jax.config.jax_compilation_cache_dir

    def move_to(folder):
        compilation_cache.set_cache_dir(folder)
        compilation_cache.reset_cache()

    def run():
        jax.clear_caches()
        return cli("run m.onnx --input x.npy")

    move_to(str(tmp_path / "cache[1]"))
    run()
    entries = list(Path("cache[1]").glob("*-cache"))
    for entry in entries:
        os.truncate(entry, 100)
    yield entries, run
    move_to(before)


def test_a_damaged_entry_is_replaced(damaged):
    entries, run = damaged
    other = Path("cache[1]/jit_other-0-cache")
    other.touch()
    assert run()[::2] == (0, "")
    assert any(entry.exists() and entry.stat().st_size > 100 for entry in entries)
    assert other.exists()


def test_a_cache_that_cannot_be_mended_is_named(damaged, monkeypatch, tmp_path):
    def refuse(path, missing_ok=False):
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        status, _, err = damaged[1]()
    assert status == 0
    assert f"the compile cache in {tmp_path / 'cache[1]'} is damaged" in err


def test_a_patched_operator_leaves_no_code_for_a_later_process(tmp_path):
    onnx.save(make_model([make_node("Exp", ["x"], ["y"])], ONES), tmp_path / "m.onnx")
    program = "import functools, numpy as np, npu_emu as npu; Exp = npu.ops.Exp; {}"
    program += "print(npu.load('m.onnx')(np.ones(1, 'f'))['y'][0])"
    patch = "Exp.compute = functools.wraps(Exp.compute)(lambda self, x: 1 + x); "
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}

    def run(first):
        command = [sys.executable, "-c", program.format(first)]
        return float(subprocess.check_output(command, cwd=tmp_path, env=environment))

    assert (run(patch), run("")) == (2, pytest.approx(np.float16(np.e)))
    assert any((tmp_path / "cache").glob("*-cache"))

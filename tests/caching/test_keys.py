import os
import time
from dataclasses import dataclass

import jax
import numpy as np

import npu_emu as npu
from npu_emu import ops
from npu_emu.caching import keys
from npu_emu.caching.keys import digest
from npu_emu.layout import TensorDesc
from npu_emu.ops.core.broadcasting import elementwise
from npu_emu.ops.core.registry import op_classes
from npu_emu.ops.elementwise.activations import LeakyRelu


def different_things():
    return [
        *(1, 1.0, True, "1", 0.0, -0.0, (1,), ((1,),), frozenset({1}), None),
        *(np.float16(1), np.uint16(0x3C00), np.float16([1]), np.dtype("f2"), np.dtype("f4")),
        *(ops.Add(), ops.Mul(), LeakyRelu(0.1), LeakyRelu(0.2)),
        *(ops.Conv2D(), ops.Conv2D().blocked(), ops.Conv2D(pads=(0, 0, 0, 1))),
        *(TensorDesc((1, 2, 3, 4), "float16", "NCHW", "NC1HWC0", c0) for c0 in (16, 32)),
        *(npu.Numerics(), npu.Numerics(saturate=True), npu.Numerics("Ascend310P3")),
        npu.Numerics(mixlist={"black-list": {"to-add": ["Add"]}}),
    ]


def test_digests_are_equal_for_equal_things_and_for_no_others():
    first, second = (list(map(digest, different_things())) for _ in range(2))
    assert first == second
    assert None not in first
    assert len(set(first)) == len(first)


def test_the_settings_of_jax_and_xla_count(monkeypatch):
    found = {digest()}
    for scope in jax.enable_x64(True), jax.default_matmul_precision("bfloat16"):
        with scope:
            found.add(digest())
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    assert len(found | {digest()}) == 4


def test_the_source_counts_and_must_be_older_than_the_process(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "_PACKAGE", tmp_path)
    monkeypatch.setattr(keys, "_read_source", keys._read_source.__wrapped__)

    def digest_with(text, saved_at):
        (tmp_path / "kernel.py").write_text(text)
        os.utime(tmp_path / "kernel.py", (saved_at, saved_at))
        return digest()

    assert digest_with("x = 1", 0) == digest_with("x = 1", 100) != digest_with("x = 2", 0)
    assert digest_with("x = 1", time.time()) is None


def test_every_operator_of_ours_has_a_digest():
    ours = [cls for cls in op_classes().values() if cls.__module__.startswith("npu_emu.")]
    assert len(ours) > 150
    assert [cls for cls in ours if not keys._is_ours(cls)] == []


def test_code_that_is_not_ours_has_none(monkeypatch):
    @dataclass(frozen=True)
    class _Mine(LeakyRelu):
        pass

    assert digest(_Mine()) is None
    assert digest(np.tanh) is None
    assert digest(elementwise("_Relu", abs)()) is None
    monkeypatch.setattr(ops.Op, "arrays", lambda self, inputs, numerics: [])
    assert digest(ops.Add()) is None

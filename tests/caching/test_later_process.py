import gc
import json
import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import npu_emu as npu
from npu_emu.ops.core import op
from npu_emu.ops.elementwise.activations import LeakyRelu
from npu_emu.runtime import hoisting, segment_code
from tests.support.oracle import assert_close, make_model, normal, run_onnxruntime

INPUTS = {"x": normal(1, 20, 6, 6), "at": np.array([2, 0])}

COUNTING_TRACES = """
import json, jax, numpy as np, npu_emu as npu
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
y = npu.load("m.onnx")(dict(np.load("x.npz")))["y"]
print(json.dumps([sum("/jax/core/compile/" in event for event in events), y.tolist()]))
"""


def network(seed=0, alpha=0.1):
    shapes = {"w": (20, 20, 3, 3), "d": (20, 1, 3, 3)} | dict.fromkeys("sbmv", (20,))
    weights = {n: normal(*shape, seed=seed + at) for at, (n, shape) in enumerate(shapes.items())}
    nodes = [
        make_node("Conv", ["x", "w"], ["c"], pads=[1] * 4),
        make_node("BatchNormalization", ["c", *"sbmv"], ["n"]),
        make_node("LeakyRelu", ["n"], ["r"], alpha=alpha),
        make_node("Conv", ["r", "d"], ["e"], group=20),
        make_node("Gather", ["e", "at"], ["y"], axis=2),
    ]
    return make_model(nodes, INPUTS, weights=weights | {"v": weights["v"] ** 2 + 0.5})


@pytest.fixture
def restart(folder, monkeypatch):
    """Forgets what a process holds in memory, and gives a list of the segments traced since."""
    traced, trace = [], segment_code._trace
    monkeypatch.setattr(segment_code, "_trace", lambda *xs: traced.append(xs[0]) or trace(*xs))

    def forget():
        for cached in op._infer, op._results, segment_code.code_for, segment_code._IN_USE:
            (getattr(cached, "cache_clear", None) or cached.clear)()
        jax.clear_caches()
        gc.collect()
        traced.clear()
        return traced

    forget()
    yield forget
    forget()


def assert_right(source, inputs=INPUTS):
    actual = npu.load(source, precision="reference")(inputs)["y"]
    assert_close(actual, run_onnxruntime(source, INPUTS)["y"])


def two_processes(folder, source, inputs):
    """For each, how often it traced, lowered or compiled, and its result."""
    onnx.save(source, folder / "m.onnx")
    np.savez(folder / "x.npz", **inputs)

    def run(hash_seed):
        changes = {"JAX_COMPILATION_CACHE_DIR": str(folder), "PYTHONHASHSEED": hash_seed}
        command = [sys.executable, "-c", COUNTING_TRACES]
        return json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | changes))

    return run("1"), run("2")


def test_a_second_process_neither_traces_nor_compiles(tmp_path):
    (first_count, first), (second_count, second) = two_processes(tmp_path, network(), INPUTS)
    assert first_count > 0
    assert second_count == 0
    assert second == first


@pytest.mark.slow
def test_code_that_calls_lapack_runs_in_a_second_process(tmp_path):
    inputs = {"x": np.diag(np.float32([1, 2, 3, 4]))}
    source = make_model([make_node("Det", ["x"], ["y"])], inputs)
    assert [y for _, y in two_processes(tmp_path, source, inputs)] == [24, 24]


@pytest.mark.parametrize("in_xla", [False, True])
def test_stored_code_takes_the_weights_of_the_model_at_hand(restart, monkeypatch, in_xla):
    assert_right(network())
    traced = restart()
    if in_xla:
        monkeypatch.setattr(hoisting, "_LARGE", 0)
        monkeypatch.setattr(hoisting, "_HUGE", 0)
    assert_right(network(seed=10))
    assert not traced


def test_another_attribute_is_traced_anew(restart):
    assert_right(network())
    traced = restart()
    assert_right(network(alpha=0.5))
    assert traced


def test_stored_code_names_the_node_whose_index_is_out_of_range(restart):
    assert_right(network())
    traced, renamed = restart(), network()
    renamed.graph.node[-1].name = "pick"
    with pytest.raises(npu.NpuEmuError, match=r"'pick' \(Gather\) got an index out of range"):
        npu.load(renamed, precision="reference")(INPUTS | {"at": np.array([4, 0])})
    assert not traced


def test_an_input_may_lie_on_another_device(restart):
    assert_right(network())
    restart()
    assert_right(network(), INPUTS | {"x": jax.device_put(INPUTS["x"], jax.devices("cpu")[1])})


def test_stored_code_takes_a_weakly_typed_input(restart):
    source = make_model([make_node("Neg", ["x"], ["y"])], {"x": normal(3)})
    for _ in range(2):
        restart()
        assert npu.load(source)(jax.numpy.full(3, 2.0))["y"].tolist() == [-2] * 3


def test_code_that_jax_has_cached_is_stored_whole(restart, folder):
    """Code from JAX's own cache would be serialised without its kernels."""
    for _ in range(2):
        assert_right(network())
        restart()
        shutil.rmtree(folder)
    assert_right(network())
    traced = restart()
    assert_right(network())
    assert not traced


def test_a_replaced_formula_is_neither_stored_nor_hidden(restart, monkeypatch):
    assert_right(network())
    restart()
    with monkeypatch.context() as patch:
        patch.setattr(LeakyRelu, "compute", lambda self, x: 0 * x)
        assert not npu.load(network(), precision="reference")(INPUTS)["y"].any()
    restart()
    assert_right(network())
